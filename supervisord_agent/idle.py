"""Whether the box can be paused, with or without a daemon to ask."""

import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from supervisord_agent_client import Idle, Job, StorageError
from supervisord_agent_client.home import Home

from . import hold
from .daemon import schema, states
from .evidence import look
from .keeper import messages
from .keeper.folder import JobFolder, folder_names, folders_with_sockets, timestamp
from .keeper.formats import Ending
from .keeper.processes import BOOT_ID, is_alive

_KEEPER_PATIENCE = 1.0


@dataclass
class Survey:
    """The counts are of tasks, but for `services` and `leftovers`."""

    running: int
    queued: int
    startable: int
    unread: int
    services: int
    leftovers: int
    grace: float
    last_activity: str
    next_due: str | None
    held_until: str | None


def judge(survey: Survey, strict: bool = False, quiet: float = 0) -> Idle:
    counted = [
        (survey.running, "job", "running"),
        (survey.startable, "job", "queued"),
        (survey.unread, "result", f"unread from the last {survey.grace:g} s"),
        (survey.services * strict, "service", "running"),
        (survey.leftovers * strict, "job", "with leftover processes"),
    ]
    reasons = [f"{n} {noun}{'s' * (n > 1)} {state}" for n, noun, state in counted if n]
    if survey.next_due is not None and survey.next_due <= timestamp():
        reasons.append("a schedule is due")
    if quiet and not reasons and survey.last_activity > timestamp(-quiet):
        since = (datetime.now(UTC) - datetime.fromisoformat(survey.last_activity)).total_seconds()
        reasons.append(f"quiet for only {max(0, since):.0f} s of {quiet:g} s")
    return Idle(
        idle=not reasons,
        running=survey.running,
        queued=survey.queued,
        reasons=reasons,
        next_due=survey.next_due,
        unread=survey.unread,
        services=survey.services,
        leftovers=survey.leftovers,
        held_until=survey.held_until,
    )


def survey(db: sqlite3.Connection, home: str, strangers: int = 0) -> Survey:
    """The box as the database has it. `strangers` are running jobs that it does not know."""

    def value(query: str, *parameters: object) -> Any:
        return db.execute(query, parameters).fetchone()[0]

    now, grace = timestamp(), value("SELECT idle_grace FROM store")
    running = f"SELECT count(*) FROM jobs WHERE {schema.UNFINISHED} AND state = 'running'"
    tasks = "SELECT count(*) FROM waiting WHERE queue > ''"
    unread = (
        "SELECT count(*) FROM endings CROSS JOIN jobs ON id = job_id "
        "WHERE finished_at > ? AND kind = 'task' AND unread_seq IS NOT NULL"
    )
    # A box that has just booted or resumed has not been quiet: its user has had no time yet.
    woke = timestamp(-hold.awake_for(home))
    last_task = value("SELECT max(finished_at) FROM endings WHERE kind = 'task'") or ""
    return Survey(
        running=value(f"{running} AND queue > ''") + strangers,
        queued=value(tasks),
        startable=value(
            f"{tasks} AND {schema.STARTABLE} AND (due_at <= ? OR "
            "(SELECT json_extract(record, '$.attempt') FROM jobs WHERE id = job_id) > 1)",
            timestamp(states.LONGEST_RETRY_PAUSE),  # A task is not done between its attempts.
            now,
        ),
        unread=value(unread, timestamp(-grace)) if grace else 0,
        services=value(f"{running} AND queue = ''"),
        leftovers=sum(folder.has_leftovers() for folder in folders_with_sockets(home)),
        grace=grace,
        last_activity=max(last_task, woke),
        next_due=schema.next_due(db, now),
        held_until=hold.until(home),
    )


def from_files(home: Home) -> Survey:
    """Read the database and the markers, and change nothing. Raises when it cannot be sure."""
    try:
        return _from_files(home)
    except (OSError, sqlite3.Error) as error:
        raise _cannot_tell(home, f"it cannot be read ({error}). Check the path and user") from None


def _cannot_tell(home: Home, why: str) -> StorageError:
    return StorageError(f"Cannot tell whether {home} is idle: {why}.")


def _from_files(home: Home) -> Survey:
    home.database.stat()
    with (
        closing(sqlite3.connect(f"{home.database.as_uri()}?mode=ro", uri=True)) as stored,
        closing(sqlite3.connect(":memory:")) as copy,
    ):
        version = schema.check_version(stored, home)
        if version == 0 and any(folder_names(str(home))):
            raise _cannot_tell(home, "its database is empty. `sva doctor` says what to do")
        if not schema.is_current(version):  # No daemon has run since an upgrade.
            stored.backup(copy)
            schema.migrate(copy, version)
        db = stored if schema.is_current(version) else copy
        db.execute("BEGIN")  # One snapshot, in case a daemon is starting.
        found = survey(db, str(home))
        released = db.execute(
            "SELECT record, boot_id, id IN (SELECT after_id FROM dependencies) FROM jobs "
            f"WHERE {schema.UNFINISHED} AND state = 'running'"
        ).fetchall()
    alive = set()
    for record, boot_id, has_dependants in released:
        job = msgspec.json.decode(record, type=Job)
        folder = JobFolder(str(home), job.id, job.attempt)
        if boot_id == BOOT_ID and _runs(home, folder):
            alive.add(folder.name)
        else:
            _discount(found, job, folder.read_exit(), has_dependants)
    # A keeper binds its socket before the spawn, and a killed one leaves it behind.
    for folder in folders_with_sockets(str(home)):
        if folder.name not in alive and _marker_is_live(folder) and not folder.read_exit():
            raise _cannot_tell(
                home,
                f"job {folder.job_id} has a live marker, but the database does not have it "
                "running. Ask again, and if it stays so, look at that job's process",
            )
    return found


def _discount(found: Survey, job: Job, ending: Ending | None, has_dependants: bool) -> None:
    """Allow for an ending that no daemon has recorded."""
    if job.kind == "service":
        found.services -= 1
        return
    found.running -= 1
    if ending is not None:
        found.last_activity = max(found.last_activity, ending["finished_at"])
        if ending["finished_at"] > timestamp(-found.grace):
            found.unread += 1
        state = states.outcome(job, ending)[0]
        if states.is_retried(job, state) or (has_dependants and state == "succeeded"):
            found.startable += 1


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


def _runs(home: Home, folder: JobFolder) -> bool:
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
            f"the database has job {folder.job_id} running, but its marker is gone. "
            "Start the daemon (`sva list` does), which will settle it",
        )
    return False
