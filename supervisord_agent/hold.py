"""Keeping new jobs queued, so that none starts between an idle check and the pause.

There are two holds, and both work without a daemon. One is an exclusive `flock` on the home, which
ends with its process. The other is the link `hold`, whose target is the time at which it ends.
A daemon shares the lock from before it looks for a hold until it has committed the start. So
whoever has the lock finds every released job in the database, and there will be no more.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .keeper.folder import timestamp


@contextmanager
def locked(home: str, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = os.open(home, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def permit(home: str) -> Iterator[bool]:
    """Whether jobs may start, which stays true for as long as this is open."""
    with suppress(BlockingIOError), locked(home, fcntl.LOCK_SH | fcntl.LOCK_NB):
        yield until(home) is None
        return
    yield False


def wait_for_unlock(home: str) -> None:
    with locked(home, fcntl.LOCK_SH):
        pass


def last_end(home: str) -> str:
    """When the newest hold ended or will end, or `""` if there never was one."""
    with suppress(FileNotFoundError):
        return os.readlink(f"{home}/hold")
    return ""


def until(home: str) -> str | None:
    """When the timed hold ends, if one is in force."""
    return end if (end := last_end(home)) and end > timestamp() else None


def begin(home: str, seconds: float) -> str:
    """Start the timed hold, or extend it."""
    return _set(home, max(timestamp(seconds), until(home) or ""))


def release(home: str) -> None:
    if until(home) is not None:
        _set(home, timestamp())


def _set(home: str, end: str) -> str:
    """A link is readable by the daemon even if root made it."""
    new = f"{home}/hold.{os.urandom(4).hex()}"
    os.symlink(end, new)
    os.rename(new, f"{home}/hold")
    return end
