"""The lock that makes one daemon the only one of its home."""

import fcntl
import os
import sys
from contextlib import suppress

from supervisord_agent_client import Client, Unavailable, builds
from supervisord_agent_client.home import Home

_TIMEOUT = 3.0  # For the daemon that is being taken over to answer.


class HomeLock:
    """It is held until the process exits."""

    def __init__(self, home: Home, take_over: bool) -> None:
        """Raises `BlockingIOError` if another daemon has it, unless told to stop that daemon."""
        self._path = str(home.daemon_lock)
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        _acquire(descriptor, home, take_over)
        self._descriptor = descriptor
        self._locked = os.fstat(descriptor)
        self._build = builds.own_record()

    def record_build(self) -> None:
        """Call this once the database is ours, and before clients can connect."""
        with suppress(OSError):  # A full disk must not keep the daemon from starting.
            os.ftruncate(self._descriptor, 0)
            os.pwrite(self._descriptor, self._build, 0)

    def is_ours(self) -> bool:
        """A lock on a file that was deleted or moved away keeps no other daemon out."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return os.path.samestat(self._locked, os.stat(self._path))
        return False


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
