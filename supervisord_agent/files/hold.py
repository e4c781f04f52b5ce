"""Keeping new jobs queued, so that none starts between an idle check and the pause.

There are two kinds of hold, and both work without a daemon. One is an exclusive `flock` on the
home, which ends when its process does. The other is the symbolic link `hold`, whose target is its
end time. To start a job, the daemon takes a shared lock, checks the link, and commits. So whoever
holds the exclusive lock sees every started job in the database, and no more can start.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from supervisord_agent.system import processes
from supervisord_agent.system.clock import NEVER, timestamp
from supervisord_agent.system.linux import Descriptor


@contextmanager
def locked(home: str, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    with Descriptor(os.open(home, os.O_DIRECTORY)) as folder:
        fcntl.flock(folder, how)
        yield


@contextmanager
def permit(home: str) -> Iterator[bool]:
    """Whether jobs may start. If they may, no hold can be taken until the block ends."""
    with Descriptor(os.open(home, os.O_DIRECTORY)) as folder:
        try:
            fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield until(home) is None


def wait_for_unlock(home: str) -> None:
    with locked(home, fcntl.LOCK_SH):
        pass


def until(home: str) -> str | None:
    """When the timed hold ends, if one is in force."""
    with suppress(FileNotFoundError):
        if (end := os.readlink(f"{home}/hold")) > timestamp():
            return end
    return None


def begin(home: str, seconds: float) -> str:
    """Start the timed hold, or extend it."""
    end = max(timestamp(seconds), until(home) or "")
    _link(f"{home}/hold", end)
    note_pause(home)
    return end


def release(home: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(f"{home}/hold")
        with suppress(OSError):  # The hold has ended, even if the disk is full.
            note_pause(home)  # A container's clock runs on while it is frozen.


def note_pause(home: str) -> None:
    _link(f"{home}/paused", f"{processes.BOOT_ID} {time.monotonic()}")


def awake_for(home: str) -> float:
    """Seconds since the boot, the container's start or the last pause, without time asleep."""
    first_process = processes.inspect(1)
    awake = min(time.monotonic(), first_process.age() if first_process else NEVER)
    with suppress(FileNotFoundError, ValueError):
        boot_id, then = os.readlink(f"{home}/paused").split()
        if boot_id == processes.BOOT_ID:
            return min(awake, time.monotonic() - float(then))
    return awake


def _link(path: str, content: str) -> None:
    """A symbolic link stores the text, because the daemon can read it even if root made it."""
    new = f"{path}.{os.urandom(4).hex()}"
    os.symlink(content, new)
    os.rename(new, path)
