"""How busy the box is, by the database. A plain connection will do, so no daemon is needed."""

import sqlite3
from dataclasses import dataclass
from typing import Any, NamedTuple

from supervisord_agent.rules.states import LONGEST_RETRY_PAUSE
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import Job

from .records import ASKED, IS_SERVICE, RECORD, RUNNING, UNBLOCKED, UNFINISHED, decode

_LONGEST_START_UP = 600.0
# For a row of `waiting`: the job has run before.
_IS_BETWEEN_ATTEMPTS = (
    "EXISTS (SELECT 1 FROM jobs WHERE id = job_id AND json_extract(progress, '$.attempt') > 1)"
)
_IS_RESTARTING = f"{IS_SERVICE} AND {_IS_BETWEEN_ATTEMPTS}"
# Tasks that need only a slot, now (?1) or after the pause before a retry (by ?2).
_STARTABLE = (
    f"SELECT job_id FROM waiting WHERE NOT {IS_SERVICE} AND {UNBLOCKED} "
    f"AND due_at <= ?2 AND (due_at <= ?1 OR {_IS_BETWEEN_ATTEMPTS})"
)
# Tasks that wait for a starting service. It may never be ready, so they must be newer than ?3.
_AWAITING_READINESS = (
    "SELECT DISTINCT task.id FROM jobs AS service INDEXED BY jobs_unfinished "
    "CROSS JOIN dependencies ON after_id = service.id CROSS JOIN waiting USING (job_id) "
    "CROSS JOIN jobs AS task ON task.id = waiting.job_id "
    "CROSS JOIN submissions ON submissions.number = task.number "
    # Given `=` in a join, SQLite 3.26 rewrites UNFINISHED, which then does not match the index.
    f"WHERE service.{UNFINISHED} AND service.state IS 'running' AND service.{IS_SERVICE} "
    f"AND NOT task.{IS_SERVICE} AND task.queue NOT IN paused AND due_at <= ?1 "
    "AND after_id IN (SELECT value FROM json_each(asked, '$.after')) "
    "AND json_extract(asked, '$.created_at') > ?3"
)

MOST_NAMED = 3


def label(job: Job) -> str:
    """Never the command, which can hold a secret: an idle timer logs its reasons."""
    notes = ", ".join(filter(None, [job.name, "paused" if job.paused else None]))
    return f"{job.id} ({notes})" if notes else job.id


@dataclass
class Tally:
    """A number of jobs, and the labels of a few of them."""

    count: int
    labels: list[str]

    def add(self, job: Job) -> None:
        self.count += 1
        self.labels.append(label(job))

    def remove(self, job: Job) -> None:
        self.count -= 1
        self.labels = [each for each in self.labels if each != label(job)]


@dataclass
class Activity:
    """Every count except `services` is of tasks."""

    running: Tally
    queued: int
    startable: Tally
    unread: Tally
    """Results from the last `grace` seconds."""
    services: Tally
    grace: float
    last_finished: str
    next_due: str | None
    unrelayed: int = 0


def measure(db: sqlite3.Connection) -> Activity:
    def value(query: str, *parameters: object) -> Any:
        return db.execute(query, parameters).fetchone()[0]

    def tally(ids: str, *parameters: object, most: int = MOST_NAMED) -> Tally:
        named = f"SELECT {RECORD} FROM jobs WHERE id IN ({ids} LIMIT {most}) ORDER BY number"
        labels = [label(decode(record)) for (record,) in db.execute(named, parameters)]
        return Tally(value(f"SELECT count(*) FROM ({ids})", *parameters), labels)

    now, grace = timestamp(), value("SELECT idle_grace FROM store")
    running = f"SELECT id FROM jobs WHERE {RUNNING}"
    restarting = f"SELECT job_id FROM waiting WHERE {UNBLOCKED} AND {_IS_RESTARTING}"
    finished = f"FROM jobs INDEXED BY jobs_finished WHERE finished_at > ? AND NOT {IS_SERVICE}"
    unread = f"SELECT id {finished} AND unread_seq IS NOT NULL"
    return Activity(
        # Name all that run: without a daemon, the first few may turn out to have ended.
        running=tally(f"{running} AND NOT {IS_SERVICE}", most=-1),
        queued=value(f"SELECT count(*) FROM waiting WHERE NOT {IS_SERVICE}"),
        startable=tally(
            f"{_STARTABLE} UNION ALL {_AWAITING_READINESS}",
            now,
            timestamp(LONGEST_RETRY_PAUSE),
            timestamp(-_LONGEST_START_UP),
        ),
        unread=tally(unread, timestamp(-grace)) if grace else Tally(0, []),
        services=tally(f"{running} AND {IS_SERVICE} UNION ALL {restarting}", most=-1),
        grace=grace,
        last_finished=value(f"SELECT (SELECT finished_at {finished} ORDER BY 1 DESC)", "") or "",
        next_due=next_due(db, now, restarts=False),  # A crash loop must not keep waking the box.
    )


def results_after(db: sqlite3.Connection, store_id: str, seq: int, since: str) -> int:
    """How many tasks ended after that event and that time. Another store's `seq` counts as 0."""
    count: int = db.execute(
        "SELECT count(*) FROM jobs WHERE finished_at > ? "
        "AND finished_seq > (SELECT CASE store.id WHEN ? THEN ? ELSE 0 END FROM store) "
        f"AND NOT {IS_SERVICE}",
        (since, store_id, seq),
    ).fetchone()[0]
    return count


def task_ended_after(db: sqlite3.Connection, seq: int) -> bool:
    later = (
        "SELECT 1 FROM events CROSS JOIN jobs ON id = job_id WHERE seq > ? AND finished_seq = seq"
    )
    return db.execute(f"{later} AND NOT {IS_SERVICE}", (seq,)).fetchone() is not None


class RunningJob(NamedTuple):
    job: Job
    boot_id: str
    awaited: bool
    """Whether another job waits for it."""
    awaited_anyhow: bool
    """Whether a job with `after_any` waits for it, perhaps through others."""


def running_jobs(db: sqlite3.Connection) -> list[RunningJob]:
    rows = db.execute(
        "WITH RECURSIVE later(root, id) AS (SELECT after_id, job_id FROM dependencies "
        f"WHERE after_id IN (SELECT id FROM jobs WHERE {RUNNING}) "
        "UNION SELECT root, job_id FROM later JOIN dependencies ON after_id = id) "
        f"SELECT {RECORD}, boot_id, id IN (SELECT root FROM later), id IN (SELECT root FROM later "
        f"JOIN jobs USING (id) WHERE json_array_length({ASKED}, '$.after_any')) "
        f"FROM jobs WHERE {RUNNING}"
    )
    return [RunningJob(decode(job), *rest) for job, *rest in rows]


def next_due(db: sqlite3.Connection, after: str, restarts: bool = True) -> str | None:
    """The next time that a schedule fires or a delay ends. Delays up to `after` are ignored."""
    due: str | None = db.execute(
        "SELECT min(due) FROM (SELECT min(next_due) AS due FROM schedules UNION ALL "
        "SELECT min(due_at) FROM waiting WHERE due_at > '' AND due_at > ? "
        f"AND {UNBLOCKED} AND (? OR NOT ({_IS_RESTARTING})))",
        (after, restarts),
    ).fetchone()[0]
    return due
