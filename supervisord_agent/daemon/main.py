"""The daemon as a process: its lock, its log, and going into the background."""

import faulthandler
import logging
import os
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from supervisord_agent import prerequisites
from supervisord_agent.settings import Settings, load_settings
from supervisord_agent.system import linux, sd_notify
from supervisord_agent_client import Invalid, StorageError, SvaError, Unavailable
from supervisord_agent_client.home import Home

from . import pid_one
from .identity.home_lock import HomeLock

_READY = b"\0"
_LARGEST_LOG = 2 << 20
_KEPT_LOG = 256 << 10


def run(home: Home, *, detach: bool, take_over: bool, on_demand: bool = False) -> None:
    """Serve `home`. With `detach`, do so in the background, and return once it is served.

    With `take_over`, a daemon that serves it already is stopped, which leaves its jobs running.
    `on_demand` means that nobody chose the daemon's surroundings: a client happened to need one.
    """
    if (obstacle := linux.obstacle()) is not None:
        raise Invalid(obstacle)
    if os.getpid() == 1:
        if detach:
            raise Invalid("The container would end with its first process. Leave out --detach.")
        sys.exit(pid_one.run(home, take_over))
    if detach and not on_demand and os.environ.get("SVA_SERVING") != str(home):
        # Start again without the shell's secrets. Unsetting one would leave it readable in `ps e`.
        argv = [*pid_one.daemon_command(home, take_over), "--detach"]
        os.execve(argv[0], argv, home.serving_environment())
    settings = load_settings()
    home.create()
    os.umask(0o077)
    os.chdir("/")
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    prerequisites.bash().require()
    prerequisites.sqlite().require()
    try:
        # Lock before binding any socket, because a second bind silently steals the path.
        serve = partial(_serve, home, settings, HomeLock(home, take_over, on_demand), on_demand)
        if detach:
            _serve_in_background(home, serve)
            return
    except BlockingIOError:
        if detach:
            return
        raise _already_served(home) from None
    except OSError as error:
        raise StorageError(f"Cannot start in {home}: {error}. Check its space and mode.") from None
    serve(pid_one.tell_serving)


def run_with_relay(
    home: Home, options: dict[str, Any] | None, *, detach: bool, take_over: bool
) -> NoReturn:
    """Give the home this relay, or none. Then start again, with no secret for `ps` to show."""
    from . import own_relay

    is_served = pid_one.is_served_from_outside if os.getpid() == 1 else Home.daemon_listens
    if not (take_over or detach) and is_served(home):
        raise _already_served(home)
    load_settings()
    home.create()
    os.environ.pop("SVA_NATS", None)
    own_relay.remember(home, options)
    # A daemon reads the relay's settings when it starts, so one that is running must make way.
    argv = [*pid_one.daemon_command(home, take_over or detach), *(["--detach"] if detach else [])]
    os.execve(argv[0], argv, os.environ)


def _already_served(home: Home) -> Invalid:
    return Invalid(
        f"A daemon already serves {home}. `sva shutdown --home {shlex.quote(str(home))}` "
        "stops it and leaves its jobs running."
    )


def _serve(
    home: Home, settings: Settings, lock: HomeLock, on_demand: bool, on_ready: Callable[[], None]
) -> None:
    # Imported late, so that a daemon which loses the race for the lock gives up quickly.
    import uvloop

    from .serve import serve
    from .worker import start_fork_server

    handler = logging.StreamHandler()
    handler.setFormatter(sd_notify.log_format())
    handler.addFilter(lambda record: _trim(home.log))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    faulthandler.enable()  # The watchdog's ABRT then logs where the daemon was stuck.
    start_fork_server()
    uvloop.run(serve(home, settings, lock, on_demand, on_ready))


def _serve_in_background(home: Home, serve: Callable[[Callable[[], None]], None]) -> None:
    """`serve` calls its argument once clients can connect. This returns then, in the parent."""
    log = os.open(home.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    reports, report = os.pipe()
    if os.fork():
        os.close(report)
        with open(reports, "rb") as pipe:
            if (first := pipe.read(1)) == _READY:
                return
            # The pipe ends as the daemon exits. Until then, its lock would refuse the next try.
            cause = (first + pipe.read()).decode(errors="replace")
        raise Unavailable(cause or f"It died. See {home.log}.")

    def tell_starter(outcome: bytes) -> None:
        with suppress(BrokenPipeError):
            os.write(report, outcome)

    os.close(reports)
    os.setsid()
    sd_notify.take_variables()  # Any that are set were meant for the client's own service.
    for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(source, target)
    try:
        serve(partial(tell_starter, _READY))
    except SvaError as error:
        tell_starter(str(error).encode())
        raise
    sys.exit(0)


def _trim(path: Path) -> bool:
    """A log filter that passes all. It cuts the file in place, as keepers have it open too."""
    with suppress(OSError):
        if path.stat().st_size > _LARGEST_LOG:
            with path.open("a+b") as log:
                log.seek(-_KEPT_LOG, os.SEEK_END)
                newest = log.read().partition(b"\n")[2]
                log.truncate(0)
                log.write(b"[earlier lines were dropped]\n" + newest)
    return True
