"""Whether the box can be paused, with or without a daemon to ask."""

import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from supervisord_agent.daemon import schema, states
from supervisord_agent.files import hold
from supervisord_agent.files.job_folder import folders_with_sockets
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import Idle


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


def judge(survey: Survey, strict: bool, quiet: float) -> Idle:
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
