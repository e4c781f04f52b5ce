"""Choosing an owner for a harness, when the user has not named one.

Each directory has numbered owner slots. A harness holds a slot for as long as its process lives,
so its server and its hooks use the same owner, and two harnesses never do. Once the holder has
exited, the next harness in that directory takes over the slot, with its jobs and inbox.
"""

import fcntl
import hashlib
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path

from supervisord_agent.system.processes import BOOT_ID, Process, is_alive


def claim_owner(slots: Path, harness: Process, place: str, has_work: Callable[[str], bool]) -> str:
    """Return the owner for a harness in the directory `place`. Prefer a vacant slot with work."""
    slots.mkdir(parents=True, exist_ok=True)
    holder = f"{BOOT_ID} {harness.pid} {harness.start_ticks}"
    with open(slots.with_suffix(".lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        holders = {slot.name: slot.read_text() for slot in slots.iterdir()}
        for owner, each in holders.items():
            if each == holder:
                return owner
        names = (_slot_owner(place, number) for number in itertools.count(1))
        used = list(itertools.takewhile(holders.__contains__, names))
        vacant = [owner for owner in used if not _holder_is_alive(holders[owner])]
        if len(vacant) > 1:
            vacant.sort(key=has_work, reverse=True)
        owner = vacant[0] if vacant else _slot_owner(place, len(used) + 1)
        (slots / owner).write_text(holder)
        return owner


def _slot_owner(place: str, number: int) -> str:
    stem = re.sub(r"\W+", "-", Path(place).name, flags=re.ASCII)[:32].strip("-") or "dir"
    return f"{stem}-{hashlib.sha256(os.fsencode(place)).hexdigest()[:8]}-{number}"


def _holder_is_alive(holder: str) -> bool:
    match holder.split():
        case [boot_id, pid, start_ticks] if boot_id == BOOT_ID:
            return is_alive(int(pid), int(start_ticks))
    return False
