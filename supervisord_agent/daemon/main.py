"""The daemon as a process: its lock, its log, and going into the background."""

import faulthandler
import fcntl
import logging
import os
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from supervisord_agent.settings import Settings, load_settings
from supervisord_agent.system import sd_notify
from supervisord_agent_client import Client, Invalid, StorageError, SvaError, Unavailable
from supervisord_agent_client.home import Home

_READY = b"\0"
_TIMEOUT = 3.0  # For the daemon that is being taken over to answer.


def run(home: Home, *, detach: bool, take_over: bool) -> None:
    """Serve `home`. With `detach`, do so in the background, and return once it is served.

    With `take_over`, a daemon that serves it already is stopped, which leaves its jobs running.
    """
    settings = load_settings()
    home.create()
    os.umask(0o077)
    os.chdir("/")
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        # Lock before binding any socket, because a second bind silently steals the path.
        lock = os.open(home.daemon_lock, os.O_RDWR | os.O_CREAT, 0o600)
        _acquire(lock, home, take_over)
        if detach:
            _serve_in_background(home, settings)
            return
    except BlockingIOError:
        if detach:
            return
        raise Invalid(
            f"A daemon already serves {home}. `sva shutdown --home {shlex.quote(str(home))}` "
            "stops it and leaves its jobs running."
        ) from None
    except OSError as error:
        raise StorageError(f"Cannot start in {home}: {error}. Check its space and mode.") from None
    _serve(home, settings, on_ready=lambda: None)


def _acquire(lock: int, home: Home, take_over: bool) -> None:
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not take_over:
                raise
        print(f"Taking over from the daemon that serves {home}.", file=sys.stderr)
        try:
            with Client(home=home.path, host=False, autostart=False, patience=_TIMEOUT) as client:
                client.status()  # Unlike `shutdown`, this waits for a daemon that is starting.
                client.shutdown()
        except Unavailable:
            print("It does not answer. `sva doctor` says how to end it.", file=sys.stderr)
        else:
            # A blocking lock gets ahead of the clients that will now try to start a daemon.
            return fcntl.flock(lock, fcntl.LOCK_EX)


def _serve(home: Home, settings: Settings, on_ready: Callable[[], None]) -> None:
    # Imported late, so that a daemon which loses the race for the lock gives up quickly.
    import uvloop

    from .serve import serve

    handler = logging.StreamHandler()
    handler.setFormatter(sd_notify.log_format())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    faulthandler.enable()  # The watchdog's ABRT then logs where the daemon was stuck.
    uvloop.run(serve(home, settings, on_ready))


def _serve_in_background(home: Home, settings: Settings) -> None:
    log = os.open(home.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    reports, report = os.pipe()
    if os.fork() == 0:
        os.close(reports)
        _be_background_daemon(home, settings, log, report)
    os.close(report)
    # Read only once, because a daemon that is serving keeps the pipe open.
    outcome = os.read(reports, 4096)
    if outcome != _READY:
        raise Unavailable(outcome.decode(errors="replace") or f"It died. See {home.log}.")


def _be_background_daemon(home: Home, settings: Settings, log: int, report: int) -> NoReturn:
    def tell_starter(outcome: bytes) -> None:
        with suppress(BrokenPipeError):
            os.write(report, outcome)

    os.setsid()
    sd_notify.take_variables()  # Any that are set were meant for the client's own service.
    for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(source, target)
    try:
        _serve(home, settings, on_ready=lambda: tell_starter(_READY))
    except SvaError as error:
        tell_starter(str(error).encode())
        raise
    sys.exit(0)
