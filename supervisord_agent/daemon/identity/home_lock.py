"""Being the only daemon of a home: its lock, taking it over, and noticing that it is lost."""

import asyncio
import fcntl
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from supervisord_agent.system import linux, processes, walls
from supervisord_agent_client import (
    Client,
    StorageError,
    SvaError,
    Unavailable,
    __version__,
    builds,
)
from supervisord_agent_client.home import Home

_AT_ONCE = fcntl.LOCK_EX | fcntl.LOCK_NB
_TIMEOUT = 3.0  # For the daemon that has the lock to answer.
_CHECK_INTERVAL = 5.0  # Only for when the user has used up the kernel's file watches.

log = logging.getLogger(__name__)


class HomeLock:
    """It is held until the process exits."""

    def __init__(self, home: Home, take_over: bool, on_demand: bool) -> None:
        """Raises `BlockingIOError` if another daemon has it, unless told to stop that daemon."""
        self._path = str(home.daemon_lock)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._descriptor, _AT_ONCE)
        except BlockingIOError:
            if take_over:
                _take_over(self._descriptor, home)
            elif on_demand or _answers(home):  # A client that gets no daemon tries again.
                raise
            else:  # A killed daemon's newest child shares its lock, until the child execs.
                fcntl.flock(self._descriptor, _AT_ONCE)
        self._locked = _inode(self._descriptor)
        self._build = builds.own_record()

    def record_build(self) -> None:
        """Call this once the database is ours, and before clients can connect."""
        with suppress(OSError):  # A full disk must not keep the daemon from starting.
            os.ftruncate(self._descriptor, 0)
            os.pwrite(self._descriptor, self._build, 0)

    def is_ours(self) -> bool:
        """A lock on a file that was deleted or moved away keeps no other daemon out."""
        return _inode(self._path) == self._locked


def _take_over(lock: int, home: Home) -> None:
    while True:
        print(f"Taking over from the daemon that serves {home}.", file=sys.stderr)
        try:
            with _connect(home) as client:
                client.status()  # Unlike `shutdown`, this waits for a daemon that is starting.
                client.shutdown()
        except Unavailable:
            print("It does not answer. `sva doctor` says how to end it.", file=sys.stderr)
        else:
            # A blocking lock gets ahead of the clients that will now try to start a daemon.
            return fcntl.flock(lock, fcntl.LOCK_EX)
        with suppress(BlockingIOError):
            return fcntl.flock(lock, _AT_ONCE)


def _answers(home: Home) -> bool:
    try:
        with _connect(home) as client:
            client.status()
    except SvaError as error:
        return not isinstance(error, Unavailable)  # A refusal is an answer too.
    return True


def _connect(home: Home) -> Client:
    return Client(home=home.path, host=False, autostart=False, patience=_TIMEOUT)


def may_upgrade(home: Home) -> bool:
    """Whether this process may take the home from its daemon, because it is a newer build."""
    with suppress(SvaError, psutil.Error), _connect(home) as client:
        daemon = client.status()
        # A full disk can keep a daemon from writing its record, so an empty one proves nothing.
        has_record = home.daemon_lock.stat().st_size > 0
        is_stale = daemon.version == __version__ and has_record and builds.is_outdated(home)
        if is_stale or builds.is_older(daemon.version):
            return daemon.pid_namespace in (None, processes.PID_NAMESPACE) and _may_stop(daemon.pid)
    return False


def _may_stop(pid: int) -> bool:
    """Not across a sandbox's wall, and not where the daemon's end could be that of its jobs."""
    for read in walls.ALL.values():
        if walls.look(read, pid) != walls.look(read, os.getpid()):
            return False
    process = psutil.Process(pid)
    if {"daemon", "--detach"} <= set(process.cmdline()):
        return True
    parent = process.parent()
    is_supervised = parent is None or parent.pid == 1 or parent.name() == "systemd"
    return "daemon" in process.cmdline() and not is_supervised


def watch(home: Home, on_loss: Callable[[SvaError], None]) -> None:
    """From now on, report if the lock, the database or a socket is deleted, moved or replaced."""
    loop, changes = asyncio.get_running_loop(), None
    paths = (home.daemon_lock, home.database, *map(home.socket, ("control", "events")))
    files = {path: _inode(path) for path in paths}

    def check() -> None:
        if changes is None:
            loop.call_later(_CHECK_INTERVAL, check)
        else:
            with suppress(BlockingIOError):
                os.read(changes, 4096)
        for path, ours in files.items():
            with suppress(OSError):  # A file that cannot be looked at may still be ours.
                if ours is None or _inode(path) != ours:
                    on_loss(loss(path))

    try:
        changes = linux.watch_for_removal(paths, (home.path, *home.path.parents))
        loop.add_reader(changes, check)
    except OSError as error:
        log.info("The home cannot be watched, so it is checked on a timer: %s", error)
    check()


def loss(path: Path) -> StorageError:
    return StorageError(
        f"{path} was deleted, moved or replaced, so the daemon has stopped. Running jobs continue. "
        "Try again, which starts a new daemon."
    )


def _inode(file: Path | str | int) -> tuple[int, int] | None:
    try:
        found = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino
