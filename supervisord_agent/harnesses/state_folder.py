"""A folder under `harnesses/`: small files that their users lock, and whose number is bounded."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FILES_KEPT = 256


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold this while locking, testing or removing a file, so that none of these overlap."""
    folder.mkdir(parents=True, exist_ok=True)
    with open(_open_for_locking(folder.with_suffix(".lock"))) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def lock_until_exit(file: Path, how: int) -> bool:
    """Return False if another process's lock is in the way."""
    descriptor = _open_for_locking(file)
    if not (won := _try_lock(descriptor, how)):
        os.close(descriptor)
    return won


def is_locked(file: Path) -> bool:
    with open(_open_for_locking(file)) as probe:
        return not _try_lock(probe.fileno(), fcntl.LOCK_EX)


def prune(folder: Path, in_use: Callable[[Path], bool]) -> None:
    """Remove the files that are neither in use nor among the most recently changed."""
    if len(files := list(folder.iterdir())) > FILES_KEPT:
        with suppress(OSError):  # A draft was renamed meanwhile. The next caller prunes instead.
            for file in sorted(files, key=os.path.getmtime)[:-FILES_KEPT]:
                if not in_use(file):
                    file.unlink()


def _open_for_locking(file: Path) -> int:
    # NFS gives an exclusive lock only to a writer, and a shared lock only to a reader.
    return os.open(file, os.O_CREAT | os.O_RDWR, 0o600)


def _try_lock(descriptor: int, how: int) -> bool:
    try:
        fcntl.flock(descriptor, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
