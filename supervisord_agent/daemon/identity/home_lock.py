"""Being the only daemon of a home: its lock, and noticing when the home stops being ours."""

import asyncio
import fcntl
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from supervisord_agent.system import linux
from supervisord_agent_client import Client, Unavailable, builds
from supervisord_agent_client.home import Home

_TIMEOUT = 3.0  # For the daemon that is being taken over to answer.
_CHECK_INTERVAL = 5.0  # Only for when the user has used up the kernel's file watches.

log = logging.getLogger(__name__)


class HomeLock:
    """It is held until the process exits."""

    def __init__(self, home: Home, take_over: bool) -> None:
        """Raises `BlockingIOError` if another daemon has it, unless told to stop that daemon."""
        self._path = str(home.daemon_lock)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        _acquire(self._descriptor, home, take_over)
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


class HomeWatch:
    """Reports when the lock, the database or a socket is deleted, moved or replaced."""

    def __init__(self, home: Home, on_loss: Callable[[Path], None]) -> None:
        self._on_loss = on_loss
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._changes: int | None = None
        paths = (home.daemon_lock, home.database, *map(home.socket, ("control", "events")))
        self._files = {path: _inode(path) for path in paths}
        try:
            self._changes = linux.watch_for_removal(paths, (home.path, *home.path.parents))
            self._loop.add_reader(self._changes, self._check)
        except OSError as error:
            log.info("The home cannot be watched, so it is checked on a timer: %s", error)
        self._check()

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._changes is not None:
            self._loop.remove_reader(self._changes)
            os.close(self._changes)

    def _check(self) -> None:
        if self._changes is None:
            self._timer = self._loop.call_later(_CHECK_INTERVAL, self._check)
        else:
            with suppress(BlockingIOError):
                os.read(self._changes, 4096)
        for path, ours in self._files.items():
            with suppress(OSError):  # A file that cannot be looked at may still be ours.
                if ours is None or _inode(path) != ours:
                    self._on_loss(path)


def _inode(file: Path | str | int) -> tuple[int, int] | None:
    try:
        found = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino
