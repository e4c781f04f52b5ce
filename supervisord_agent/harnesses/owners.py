"""Which owner a harness is, when nobody has named one.

Each directory has numbered seats, and a seat is an owner. A harness holds one for as long as its
process lives, so its server and its hooks agree, and two harnesses never share. The next harness
in that directory takes over a seat whose holder is gone, with its jobs and inbox.
"""

import fcntl
import hashlib
import itertools
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from supervisord_agent_client.home import Home

from ..keeper.processes import BOOT_ID, Process, is_alive

_PROMPTS_KEPT = 256


def claim_seat(home: Home, harness: Process, place: str, has_work: Callable[[str], bool]) -> str:
    """The harness's owner. `place` is its directory, and vacant seats with work go first."""
    seats = _folder(home, "seats")
    holder = f"{BOOT_ID} {harness.pid} {harness.start_ticks}"
    with open(seats.with_suffix(".lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        holders = {seat.name: seat.read_text() for seat in seats.iterdir()}
        for owner, each in holders.items():
            if each == holder:
                return owner
        names = (_seat_name(place, number) for number in itertools.count(1))
        used = list(itertools.takewhile(holders.__contains__, names))
        vacant = [owner for owner in used if not _lives(holders[owner])]
        if len(vacant) > 1:
            vacant.sort(key=has_work, reverse=True)
        owner = vacant[0] if vacant else _seat_name(place, len(used) + 1)
        (seats / owner).write_text(holder)
        return owner


def _seat_name(place: str, number: int) -> str:
    stem = re.sub(r"\W+", "-", Path(place).name, flags=re.ASCII)[:32].strip("-") or "dir"
    return f"{stem}-{_digest(place)[:8]}-{number}"


def _lives(holder: str) -> bool:
    match holder.split():
        case [boot_id, pid, start_ticks] if boot_id == BOOT_ID:
            return is_alive(int(pid), int(start_ticks))
    return False


class SharedPrompts:
    """Which prompts the model has seen, on disk, so that a hook does not wake it for those."""

    def __init__(self, home: Home, owner: str) -> None:
        self._file = _folder(home, "prompts") / _digest(owner)

    def get(self, job_id: str, /) -> int | None:
        return self._load().get(job_id)

    def __setitem__(self, job_id: str, size: int, /) -> None:
        others = [each for each in self._load().items() if each[0] != job_id]
        draft = self._file.with_suffix(f".{os.getpid()}")
        with suppress(OSError):  # On a full disk, a prompt is told twice.
            draft.write_text(json.dumps(dict([*others[-_PROMPTS_KEPT:], (job_id, size)])))
            draft.replace(self._file)

    def _load(self) -> dict[str, int]:
        try:
            return dict(json.loads(self._file.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}


def hook_lock(home: Home, owner: str) -> Path:
    """Held by the one hook that waits for this owner."""
    return _folder(home, "hooks") / _digest(owner)


def _folder(home: Home, name: str) -> Path:
    home.create()
    folder = home.path / "harnesses" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
