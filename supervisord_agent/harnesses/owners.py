"""Choosing an owner for a harness, when the user has not named one.

If the harness says which conversation it is in, that conversation has an owner of its own. So
does each subagent that it tells apart from its parent.

Otherwise, each directory has numbered owner slots. A harness holds a slot for as long as its
process lives, so its server and its hooks use the same owner, and two harnesses never do. Once the
holder has exited, the next harness in that directory takes over the slot, with its jobs and inbox.

A slot is a file that names its holder's process. That says nothing in another PID namespace or on
another machine, so the holder's server and hooks also keep a shared lock on the file.
"""

import fcntl
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .harness_process import Harness

FILES_KEPT = 256


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def of_conversation(conversation_id: str) -> str:
    return f"chat-{digest(conversation_id)[:12]}"


def of_subagent(parent: str, agent_id: str) -> str:
    return f"{parent}.{digest(agent_id)[:8]}"


def remember(folder: Path, key: str, text: str) -> None:
    """Leave a note for the harness's server and its other hooks."""
    with locked(folder):
        prune(folder)
        (folder / digest(key)).write_text(text)


def recall(folder: Path, key: str) -> str | None:
    with locked(folder), suppress(FileNotFoundError):
        os.utime(file := folder / digest(key))  # Pruning goes by age.
        return file.read_text()
    return None


def replace_notes(folder: Path, old: str, new: str) -> None:
    with locked(folder):
        for file in folder.iterdir():
            if file.read_text() == old:
                file.write_text(new)


def claim_owner(slots: Path, harness: Harness, place: str, has_work: Callable[[str], bool]) -> str:
    """Return the owner for a harness in the directory `place`. Prefer a vacant slot with work."""
    with locked(slots):
        slot = next((each for each in slots.iterdir() if _holder(each) == harness), None)
        slot = slot or _choose_slot(slots, harness, place, has_work)
        with open(slot, "r+" if slot.exists() else "w") as record:  # A full disk must not empty it.
            record.write(" ".join(map(str, harness)))
            record.truncate()
        hold(slot, fcntl.LOCK_SH)  # Until this process exits.
        prune(slots, lambda each: _is_held(each, harness))
        return slot.name


def _choose_slot(slots: Path, us: Harness, place: str, has_work: Callable[[str], bool]) -> Path:
    prefix = _owner_prefix(place)
    used = sorted(slots.glob(f"{prefix}-*"), key=lambda slot: (len(slot.name), slot.name))
    vacant = [slot for slot in used if not _is_held(slot, us)]
    if len(vacant) > 1:
        vacant.sort(key=lambda slot: has_work(slot.name), reverse=True)
    numbered = (slots / f"{prefix}-{number}" for number in itertools.count(1))
    return vacant[0] if vacant else next(slot for slot in numbered if slot not in used)


def _owner_prefix(place: str) -> str:
    stem = re.sub(r"\W+", "-", Path(place).name, flags=re.ASCII)[:32].strip("-") or "dir"
    return f"{stem}-{hashlib.sha256(os.fsencode(place)).hexdigest()[:8]}"


def _holder(slot: Path) -> Harness | None:
    match slot.read_text(errors="replace").split():
        case [boot_id, pid, start_time, namespace, *_] if (pid + start_time).isdecimal():
            return Harness(boot_id, int(pid), int(start_time), namespace)
    return None


def _is_held(slot: Path, us: Harness) -> bool:
    holder = _holder(slot)
    if holder and (holder.boot_id, holder.namespace) == (us.boot_id, us.namespace):
        return holder.is_alive()
    return is_locked(slot)


# Each folder under `harnesses/` has small files that their users lock, and a bounded number.


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold this while locking, testing or removing a file, so that none of these overlap."""
    folder.mkdir(parents=True, exist_ok=True)
    with open(_open_for_locking(folder.with_suffix(".lock"))) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def hold(file: Path, how: int) -> int | None:
    """Return the descriptor that holds the lock, or None if another's lock is in the way."""
    descriptor = _open_for_locking(file)
    if _try_lock(descriptor, how):
        return descriptor
    os.close(descriptor)
    return None


def is_locked(file: Path) -> bool:
    with open(_open_for_locking(file)) as probe:
        return not _try_lock(probe.fileno(), fcntl.LOCK_EX)


def prune(folder: Path, in_use: Callable[[Path], bool] = is_locked) -> None:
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
