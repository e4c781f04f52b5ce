"""Whether anything is running, with or without a daemon to ask."""

import sqlite3
from contextlib import closing, suppress

from supervisord_agent_client import Idle, StorageError
from supervisord_agent_client.home import Home

from .daemon import schema
from .evidence import look
from .keeper import messages
from .keeper.folder import JobFolder, jobs_with_folders
from .keeper.processes import BOOT_ID, is_alive

_KEEPER_PATIENCE = 1.0


def from_counts(running: int, queued: int) -> Idle:
    reasons = [
        f"{count} {'job' if count == 1 else 'jobs'} {state}"
        for state, count in (("running", running), ("queued", queued))
        if count
    ]
    return Idle(idle=not reasons, running=running, queued=queued, reasons=reasons)


def from_files(home: Home) -> Idle:
    """Read the database and the markers, and change nothing. Raises when it cannot be sure."""
    try:
        return _from_files(home)
    except (OSError, sqlite3.Error) as error:
        raise _cannot_tell(home, f"it cannot be read ({error}). Check the path and user") from None


def _cannot_tell(home: Home, why: str) -> StorageError:
    return StorageError(f"Cannot tell whether {home} is idle: {why}.")


def _from_files(home: Home) -> Idle:
    home.database.stat()
    with closing(sqlite3.connect(f"{home.database.as_uri()}?mode=ro", uri=True)) as db:
        schema.check_version(db, home)
        unfinished = db.execute(
            f"SELECT id, state, boot_id FROM jobs WHERE {schema.UNFINISHED}"
        ).fetchall()
    released = {job_id: boot for job_id, state, boot in unfinished if state == "running"}
    running = sum(_runs(home, job_id) for job_id, boot in released.items() if boot == BOOT_ID)
    for job_id in jobs_with_folders(str(home)):
        if released.get(job_id) != BOOT_ID and _marker_is_live(JobFolder(str(home), job_id)):
            raise _cannot_tell(
                home,
                f"job {job_id} has a live marker, but the database does not have it running. "
                "Ask again, and if it stays so, look at that job's process",
            )
    return from_counts(running, len(unfinished) - len(released))


def _marker_is_live(folder: JobFolder) -> bool:
    if folder.marker_is_locked():
        return True
    marker = folder.read_marker()
    if marker is None or marker["boot_id"] != BOOT_ID:
        return False
    return is_alive(marker["pid"], marker["start_ticks"])


def _keeper_says_ended(folder: JobFolder) -> bool:
    """When its folder was deleted, only the keeper knows."""
    if (connection := folder.connect()) is None:
        return False
    with closing(connection), suppress(TimeoutError):
        connection.settimeout(_KEEPER_PATIENCE)
        return (messages.receive(connection) or {}).get("type") == "ended"
    return False


def _runs(home: Home, job_id: str) -> bool:
    folder = JobFolder(str(home), job_id)
    evidence = look(folder)
    if evidence.ending is not None or evidence.withdrawn:
        return False
    if evidence.ticket or _marker_is_live(folder):
        return True
    if evidence.keeper_alive:
        return not _keeper_says_ended(folder)
    if folder.read_marker() is None:
        raise _cannot_tell(
            home,
            f"the database has job {job_id} running, but its marker is gone. "
            "Start the daemon (`sva list` does), which will settle it",
        )
    return False
