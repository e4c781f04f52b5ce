"""Whether this daemon may start the work that an earlier one accepted.

It may not if the home is a copy, because the work would run twice. Nor may it if the work would
move into a stranger's sandbox, or out of the one in which it was accepted. `sva activate` overrules
that. Every daemon that may start the work records itself in `served.json`, for the next.
"""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.store import queries
from supervisord_agent.store.writer import Transaction
from supervisord_agent.system import linux, walls
from supervisord_agent.system.walls import Confinement
from supervisord_agent_client import Invalid, whole_file
from supervisord_agent_client.home import Home


class Embargo(NamedTuple):
    cause: str
    """Completes "No queued or scheduled job starts, because ...", and gives the next step."""
    accepted_in: Confinement | None = None
    """A daemon with no more confinement than this could start the work."""


class _Served(msgspec.Struct):
    """`served.json`: where the last daemon that could start the stored work ran, and how."""

    home: str
    store_id: str
    confinement: Confinement
    folder: tuple[int, int] | None = None
    """What `_folder_identity` gave."""


def refuse_shared_database(home: Home) -> None:
    """Call this before the database is opened. A copy by `cp -al` would write to the original's."""
    is_shared = home.database.exists() and home.database.stat().st_nlink > 1
    if is_shared and is_copy(str(home)):
        raise Invalid(
            f"{home} is a copy that shares its database with another folder, by a hard link. "
            "Copy it with `cp -a`, and use that copy."
        )


def decide(tx: Transaction, own: Confinement, on_demand: bool) -> tuple[Embargo | None, bool]:
    """Store work. Returns the embargo, if there is one, and whether the home is a copy."""
    copied = is_copy(tx.home)
    if (found := _objection(tx, own, on_demand, copied)) is not None and _has_stored_work(tx):
        return found, copied
    if not copied:
        with suppress(OSError):  # A daemon must start on a full disk too, to clean it up.
            record(tx.home, tx.store_id, own)
    return None, copied


def _objection(tx: Transaction, own: Confinement, on_demand: bool, copied: bool) -> Embargo | None:
    last = _read(tx.home)
    activate = f"to run the work here, run `sva activate --home {shlex.quote(tx.home)}`"
    if last is not None and last.store_id != tx.store_id:
        return Embargo(f"the database was copied from another home. If you want {activate}")
    if copied:
        original = f" of {last.home}" if last else ""
        return Embargo(
            f"this home is a copy{original}, so its work may have run already. "
            f"If you want {activate}"
        )
    if last is None:
        return None
    if ways := [way for way in last.confinement if way in walls.ALL and way not in own]:
        return Embargo(
            f"this work was accepted by a daemon with its own {walls.describe(ways)}, and "
            f"would run outside that. If you want {activate}"
        )
    # Whoever starts a daemon by hand has chosen its confinement.
    ways = walls.beyond(own, last.confinement) if on_demand else []
    if ways and not walls.may_be_the_same(own, last.confinement):
        return Embargo(
            f"the daemon was started with its own {walls.describe(ways)}, and this work "
            f"was accepted outside that. Run `sva list` outside it or, {activate}",
            last.confinement,
        )
    return None


def _has_stored_work(tx: Transaction) -> bool:
    return queries.has_schedules(tx) or any(
        job.state == "queued"
        or job.attempt <= job.retries
        or job.restart is not None
        or JobFolder(tx.home, job.id, job.attempt).has(".start")
        for job, _ in queries.unfinished(tx)
    )


def _folder_identity(home: str) -> tuple[int, int]:
    """A rename and a new mount keep it, and no copy does. The inode's number alone is reused."""
    return os.stat(home).st_ino, linux.birth_time(home)


def _read(home: str) -> _Served | None:
    with suppress(OSError, msgspec.DecodeError), open(f"{home}/served.json", "rb") as file:
        return msgspec.json.decode(file.read(), type=_Served)
    return None


def record(home: str, store_id: str, own: Confinement) -> None:
    """Whole or not at all, through a power cut too."""
    if (served := _Served(home, store_id, own, _folder_identity(home))) != _read(home):
        whole_file.write(Path(home, "served.json"), msgspec.json.encode(served))


def is_copy(home: str) -> bool:
    """A copy that is put back at its original's path takes the original's place."""
    last = _read(home)
    if last is None:  # Most tools keep the files' times, so a copy's are older than its folder.
        born = linux.birth_time(home)
        with suppress(FileNotFoundError), os.scandir(home) as entries:
            return any(each.stat(follow_symlinks=False).st_mtime_ns < born for each in entries)
        return False
    if last.home == home:
        return False
    with suppress(OSError):  # If the original is still there, this is a snapshot or a backup.
        there = _read(last.home)
        if there and there.store_id == last.store_id and not os.path.samefile(last.home, home):
            return True
    return last.folder != _folder_identity(home)
