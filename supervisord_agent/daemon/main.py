"""The daemon as a process: its lock, its log, and going into the background."""

import fcntl
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from supervisord_agent_client import Invalid, StorageError, SvaError, Unavailable
from supervisord_agent_client.home import Home

from ..settings import Settings, load_settings

_READY = b"\0"


def run(home: Home, *, detach: bool) -> None:
    """Serve `home`. With `detach`, do so in the background, and return once it is served."""
    settings = load_settings()
    home.create()
    os.umask(0o077)
    os.chdir("/")
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        # Before any socket is bound, because a second bind silently steals the path.
        lock = os.open(home.daemon_lock, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if detach:
            _serve_in_background(home, settings)
            return
    except BlockingIOError:
        if detach:
            return
        raise Invalid(
            f"A daemon already serves {home}. `sva shutdown` stops it and leaves its jobs running."
        ) from None
    except OSError as error:
        raise StorageError(f"Cannot start in {home}: {error}. Check its space and mode.") from None
    _serve(home, settings, on_ready=lambda: None)


def _serve(home: Home, settings: Settings, on_ready: Callable[[], None]) -> None:
    # Imported late, so that a daemon which loses the race for the lock gives up quickly.
    import uvloop

    from .serve import serve

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(serve(home, settings, on_ready))


def _serve_in_background(home: Home, settings: Settings) -> None:
    log = os.open(home.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    reports, report = os.pipe()
    if os.fork() == 0:
        os.close(reports)
        _be_background_daemon(home, settings, log, report)
    os.close(report)
    # One read, not to the end: a daemon that is serving keeps its end open.
    outcome = os.read(reports, 4096)
    if outcome != _READY:
        raise Unavailable(outcome.decode(errors="replace") or f"It died. See {home.log}.")


def _be_background_daemon(home: Home, settings: Settings, log: int, report: int) -> NoReturn:
    def tell_starter(outcome: bytes) -> None:
        with suppress(BrokenPipeError):
            os.write(report, outcome)

    os.setsid()
    for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(source, target)
    try:
        _serve(home, settings, on_ready=lambda: tell_starter(_READY))
    except SvaError as error:
        tell_starter(str(error).encode())
        raise
    sys.exit(0)
