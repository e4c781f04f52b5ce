"""Commands that become a job at each instant of a cron expression.

The job and the schedule's next instant share a commit, so no crash repeats or loses a firing.
A schedule that cannot fire has no next instant. It is *suspended*, and each pass tries it again.
"""

import logging
import sqlite3
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from supervisord_agent.rules import cron
from supervisord_agent.settings import Settings
from supervisord_agent.system.clock import local_timezone, timestamp
from supervisord_agent_client import Invalid, NotFound, Schedule, SvaError
from supervisord_agent_client.protocol import wire

from . import admission, queries, queues, records, validation
from .validation import Submission, shown
from .writer import Transaction

log = logging.getLogger(__name__)

_MAX_SCHEDULES = 1000
_REFUSED_OPTIONS = [name for name, _, option in wire.job_options() if not option.in_schedules]
# Empty if the schedule is suspended, or if what is stored is not an instant.
_NEXT_DUE = (
    "CASE next_due WHEN strftime('%Y-%m-%dT%H:%M:%S.000000Z', next_due, '+0 days') "
    "THEN next_due ELSE '' END"
)


class _Row(NamedTuple):
    rowid: int
    owner: str
    name: str
    cron: str
    timezone: str
    spec: str
    last_job_id: str
    next_due: str


def _rows(db: sqlite3.Connection, condition: str = "1", *parameters: object) -> list[_Row]:
    # As bytes, because sqlite3 fails a whole query for one value that is not UTF-8.
    columns = ", ".join(f"CAST({each} AS BLOB)" for each in (*_Row._fields[1:-1], _NEXT_DUE))
    query = f"SELECT rowid, {columns} FROM schedules WHERE {condition} ORDER BY owner, name"
    rows = db.execute(query, parameters)
    return [_Row(rowid, *(shown(each or b"") for each in values)) for rowid, *values in rows]


def _find(tx: Transaction, owner: str, name: str) -> _Row | None:
    """By the names that the list shows, which for a damaged row are not the stored ones."""
    return next((row for row in _rows(tx.db) if (row.owner, row.name) == (owner, name)), None)


def prepare(owner: str, op: wire.AddSchedule, settings: Settings) -> Submission:
    for option in _REFUSED_OPTIONS:
        if getattr(op.job, option):
            raise Invalid(f"A schedule cannot have the option {option}. Leave it out.")
    return validation.prepare(owner, replace(op.job, key="-", name=op.name), None, settings)


def _stored(row: _Row, settings: Settings) -> Submission:
    """What `prepare` made of the schedule."""
    try:
        job = msgspec.json.decode(row.spec, type=wire.JobSpec)
        return prepare(row.owner, wire.AddSchedule(row.name, row.cron, job), settings)
    except (Invalid, ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Invalid(
            f"The stored job of the schedule {row.name!r} is damaged ({error}). "
            "Remove the schedule, and add it again."
        ) from None


def add(tx: Transaction, submission: Submission, op: wire.AddSchedule) -> Schedule:
    queues.refuse_under_embargo(tx)
    admission.check(tx, submission, submission.work_digest())
    timezone = op.timezone or local_timezone()
    if timezone != local_timezone():
        cron.check_given_zone(timezone)
    due, spec = cron.next_after(op.cron, timezone, timestamp()), submission.spec
    if (earlier := _find(tx, submission.owner, op.name)) is None:
        if tx.value("SELECT count(*) FROM schedules") >= _MAX_SCHEDULES:
            raise Invalid(f"There are {_MAX_SCHEDULES:,} schedules, the limit. Remove one.")
        values = (submission.owner, op.name, op.cron, timezone, records.text(spec))
        tx.db.execute("INSERT INTO schedules VALUES (?, ?, ?, ?, ?, ?, NULL)", (*values, due))
        return _describe(_Row(0, *values, "", due))

    # Adding the same schedule again changes nothing but its environment.
    old = _stored(earlier, tx.settings).spec
    updated = replace(old, env=spec.env, extra_env=spec.extra_env)
    if (earlier.cron, earlier.timezone, updated) != (op.cron, timezone, spec):
        raise Invalid(
            f"There is another schedule named {op.name!r}. Remove it first, or change the name."
        )
    if old != updated:
        tx.erase("UPDATE schedules SET spec = ? WHERE rowid = ?", records.text(spec), earlier.rowid)
    return _describe(earlier)


def remove(tx: Transaction, owner: str, name: str) -> Schedule:
    if (row := _find(tx, owner, name)) is None:
        raise NotFound(f"Owner {owner!r} has no schedule named {name!r}. List the schedules.")
    tx.erase("DELETE FROM schedules WHERE rowid = ?", row.rowid)
    return _describe(row)


def listing(tx: Transaction, owner: str | None) -> list[Schedule]:
    return read(tx.db, owner)


def read(db: sqlite3.Connection, owner: str | None = None) -> list[Schedule]:
    """A plain connection will do, so no daemon is needed."""
    return [_describe(row) for row in _rows(db) if owner in (None, row.owner)]


def _describe(row: _Row) -> Schedule:
    command, cwd, problem = "", "", None
    try:
        stored = _stored(row, Settings())
        command, cwd = shown(stored.command), shown(stored.cwd)
        cron.next_after(row.cron, row.timezone, timestamp())
    except Invalid as error:
        problem = str(error)
    due, last = row.next_due or None, row.last_job_id or None
    return Schedule(row.name, row.owner, row.cron, row.timezone, command, cwd, due, last, problem)


def fire_due(tx: Transaction) -> bool:
    """A schedule that has missed several instants fires once. Returns whether any is suspended."""
    now = timestamp()
    # The inner query reads only an index, and so passes over the other schedules' environments.
    rows = _rows(tx.db, f"rowid IN (SELECT rowid FROM schedules WHERE {_NEXT_DUE} <= ?)", now)
    instants = [_advance(tx, row, now) for row in sorted(rows, key=lambda row: row.next_due)]
    return None in instants


def _advance(tx: Transaction, row: _Row, now: str) -> str | None:
    """Fire the schedule if it is due. Store and return its next instant, if it has one."""
    job_id, following = row.last_job_id or None, None
    try:
        stored = _stored(row, tx.settings)
        if not (due := row.next_due):  # It resumes at the first instant after its last job.
            last = queries.by_id_if_known(tx, row.last_job_id)
            due = cron.next_after(row.cron, row.timezone, last.created_at if last else now)
        if due <= now and job_id not in tx.memory.unfinished:
            keyed = replace(stored.spec, key=f"schedule/{row.name}/{due[:19]}Z")
            job_id = _fire(tx, replace(stored, spec=keyed, schedule=row.name)) or job_id
        following = cron.next_after(row.cron, row.timezone, now)
    except SvaError as error:  # It must not stop the others.
        if row.next_due:
            log.error("The schedule %r of %r is suspended: %s", row.name, row.owner, error)
    change = "UPDATE schedules SET next_due = ?1, last_job_id = ?2 WHERE rowid = ?3"
    tx.db.execute(f"{change} AND next_due IS NOT ?1", (following, job_id, row.rowid))
    return following


def _fire(tx: Transaction, firing: Submission) -> str | None:
    try:
        earlier = admission.by_key(tx, firing)
    except SvaError as error:  # Someone has used or sealed this instant's key.
        log.error("The schedule %r of %r did not fire: %s", firing.schedule, firing.owner, error)
        return None
    return (earlier.job if earlier else admission.create(tx, firing, firing.work_digest())).id
