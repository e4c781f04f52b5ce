"""How busy the box is, by the database. A plain connection will do, so no daemon is needed."""

import sqlite3
from dataclasses import dataclass
from typing import Any

import msgspec

from supervisord_agent.rules.states import LONGEST_RETRY_PAUSE
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import Job

from .schema import IS_SERVICE, STARTABLE, UNBLOCKED, UNFINISHED


@dataclass
class Activity:
    """Every count except `services` is of tasks."""

    running: int
    queued: int
    startable: int
    unread: int
    """Results from the last `grace` seconds."""
    services: int
    grace: float
    last_finished: str
    next_due: str | None
    unrelayed: int = 0


def measure(db: sqlite3.Connection) -> Activity:
    def value(query: str, *parameters: object) -> Any:
        return db.execute(query, parameters).fetchone()[0]

    now, grace = timestamp(), value("SELECT idle_grace FROM store")
    running = f"SELECT count(*) FROM jobs WHERE {UNFINISHED} AND state = 'running'"
    tasks = f"SELECT count(*) FROM waiting WHERE NOT {IS_SERVICE}"
    finished = f"FROM endings CROSS JOIN jobs ON id = job_id WHERE NOT {IS_SERVICE}"
    unread = f"SELECT count(*) {finished} AND finished_at > ? AND unread_seq IS NOT NULL"
    return Activity(
        running=value(f"{running} AND NOT {IS_SERVICE}"),
        queued=value(tasks),
        startable=value(
            f"{tasks} AND {STARTABLE} AND (due_at <= ? OR "
            "(SELECT json_extract(record, '$.attempt') FROM jobs WHERE id = job_id) > 1)",
            timestamp(LONGEST_RETRY_PAUSE),  # A task that waits for a retry is still busy.
            now,
        ),
        unread=value(unread, timestamp(-grace)) if grace else 0,
        services=value(f"{running} AND {IS_SERVICE}"),
        grace=grace,
        last_finished=value(f"SELECT (SELECT finished_at {finished} ORDER BY 1 DESC)") or "",
        next_due=next_due(db, now),
    )


def results_after(db: sqlite3.Connection, store_id: str, seq: int, since: str) -> int:
    """How many tasks ended after both that event and that time. Another store's `seq` is 0."""
    count: int = db.execute(
        "SELECT count(*) FROM endings CROSS JOIN jobs ON id = job_id WHERE finished_at > ? "
        f"AND endings.seq > (SELECT (store.id = ?) * ? FROM store) AND NOT {IS_SERVICE}",
        (since, store_id, seq),
    ).fetchone()[0]
    return count


def running_jobs(db: sqlite3.Connection) -> list[tuple[Job, str, bool]]:
    """Each with the boot in which it started, and whether another job waits for it."""
    rows = db.execute(
        "SELECT record, boot_id, id IN (SELECT after_id FROM dependencies) FROM jobs "
        f"WHERE {UNFINISHED} AND state = 'running'"
    )
    return [(msgspec.json.decode(job, type=Job), boot, awaited) for job, boot, awaited in rows]


def next_due(db: sqlite3.Connection, after: str) -> str | None:
    """The next time that a schedule fires or a delay ends. Delays up to `after` are ignored."""
    due: str | None = db.execute(
        "SELECT min(due) FROM (SELECT min(next_due) AS due FROM schedules UNION ALL "
        "SELECT min(due_at) FROM waiting WHERE due_at > '' AND due_at > ? "
        f"AND {UNBLOCKED})",
        (after,),
    ).fetchone()[0]
    return due
