"""Commands that become a job at each instant of a cron expression.

The job and the schedule's next instant share a commit, so no crash repeats or loses a firing.
A schedule that cannot fire has no next instant. It is *suspended*, and each pass tries it again.
"""

import logging
import re
import sqlite3
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from supervisord_agent.rules import cron
from supervisord_agent.settings import Settings
from supervisord_agent.system.clock import local_timezone, timestamp
from supervisord_agent_client import Invalid, NotFound, Schedule, SvaError
from supervisord_agent_client.protocol import wire

from . import admission, queries, queues, validation
from .writer import Transaction

log = logging.getLogger(__name__)

_MAX_SCHEDULES = 1000
_REFUSED_OPTIONS = [name for name, _, option in wire.job_options() if not option.in_schedules]
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z")

_decode_spec = msgspec.json.Decoder(wire.JobSpec).decode


class _Row(NamedTuple):
    rowid: int
    owner: str
    name: str
    cron: str
    timezone: str
    spec: str
    next_due: str
    last_job_id: str


# As bytes, because sqlite3 fails a whole query for one value that is not UTF-8.
_COLUMNS = ", ".join(f"CAST({column} AS BLOB)" for column in _Row._fields[1:])


def _rows(db: sqlite3.Connection, condition: str, *parameters: object) -> list[_Row]:
    query = f"SELECT rowid, {_COLUMNS} FROM schedules WHERE {condition} ORDER BY owner, name"
    return [
        _Row(rowid, *(validation.shown(value or b"") for value in values))
        for rowid, *values in db.execute(query, parameters)
    ]


def _find(tx: Transaction, owner: str, name: str) -> _Row | None:
    """By the names that the list shows, which for a damaged row are not the stored ones."""
    names = tx.db.execute("SELECT rowid, CAST(owner AS BLOB), CAST(name AS BLOB) FROM schedules")
    for rowid, *stored in names.fetchall():
        if list(map(validation.shown, stored)) == [owner, name]:
            return _rows(tx.db, "rowid = ?", rowid)[0]
    return None


def prepare(owner: str, op: wire.AddSchedule, settings: Settings) -> validation.Submission:
    _check_options(op.job)
    return validation.prepare(owner, replace(op.job, key="-", name=op.name), None, settings)


def add(tx: Transaction, submission: validation.Submission, op: wire.AddSchedule) -> Schedule:
    queues.refuse_under_embargo(tx)
    owner, spec = submission.owner, submission.spec
    queues.check_known(tx, spec.queue)
    validation.check_limits(spec)
    submission.work_digest()
    timezone = op.timezone or local_timezone()
    if timezone != local_timezone():
        cron.check_given_zone(timezone)
    due = _next_after(op.cron, timezone, timestamp())
    stored = msgspec.json.encode(spec).decode()
    if (earlier := _find(tx, owner, op.name)) is None:
        if tx.value("SELECT count(*) FROM schedules") >= _MAX_SCHEDULES:
            raise Invalid(f"There are {_MAX_SCHEDULES:,} schedules, the limit. Remove one.")
        values = (owner, op.name, op.cron, timezone, stored, due)
        added = tx.db.execute("INSERT INTO schedules VALUES (?, ?, ?, ?, ?, ?, NULL)", values)
        return _describe(_Row(added.lastrowid or 0, *values, ""))

    # Adding the same schedule again changes nothing but its environment.
    old = _spec_of(earlier)
    updated = replace(old, env=spec.env, extra_env=spec.extra_env)
    if (earlier.cron, earlier.timezone, updated) != (op.cron, timezone, spec):
        raise Invalid(
            f"There is another schedule named {op.name!r}. Remove it first, or change the name."
        )
    if old != updated:
        tx.db.execute("UPDATE schedules SET spec = ? WHERE rowid = ?", (stored, earlier.rowid))
        tx.deleted_secrets = True
    return _describe(earlier)


def _check_options(spec: wire.JobSpec) -> None:
    for option in _REFUSED_OPTIONS:
        if getattr(spec, option):
            raise Invalid(f"A schedule cannot have the option {option}. Leave it out.")


def _next_after(expression: str, timezone: str, moment: str) -> str:
    if (due := cron.next_after(expression, timezone, moment)) is None:
        raise Invalid(f"The cron expression {expression!r} never fires. Check its day and month.")
    return due


def _spec_of(row: _Row) -> wire.JobSpec:
    try:
        spec = _decode_spec(row.spec)
        _check_options(spec)
        validation.prepare(row.owner, replace(spec, name=row.name), None, Settings())
    except (Invalid, ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Invalid(
            f"The stored job of the schedule {row.name!r} is damaged ({error}). "
            "Remove the schedule, and add it again."
        ) from None
    return spec


def remove(tx: Transaction, owner: str, name: str) -> Schedule:
    if (row := _find(tx, owner, name)) is None:
        raise NotFound(f"Owner {owner!r} has no schedule named {name!r}. List the schedules.")
    tx.db.execute("DELETE FROM schedules WHERE rowid = ?", (row.rowid,))
    tx.deleted_secrets = True
    return _describe(row)


def listing(tx: Transaction, owner: str | None) -> list[Schedule]:
    return read(tx.db, owner)


def read(db: sqlite3.Connection, owner: str | None = None) -> list[Schedule]:
    """A plain connection will do, so no daemon is needed."""
    rows = _rows(db, "?1 IS NULL OR CAST(owner AS TEXT) = ?1", owner)
    return list(map(_describe, rows))


def _describe(row: _Row) -> Schedule:
    command, cwd, problem = "", "", None
    try:
        spec = _spec_of(row)
        command = validation.shown(validation.command_and_script(spec)[0])
        cwd = validation.shown(wire.to_bytes(spec.cwd))
        _next_after(row.cron, row.timezone, timestamp())
    except Invalid as error:
        problem = str(error)
    due, last = row.next_due if _is_timestamp(row.next_due) else None, row.last_job_id or None
    return Schedule(row.name, row.owner, row.cron, row.timezone, command, cwd, due, last, problem)


def _is_timestamp(text: str) -> bool:
    with suppress(ValueError):
        return bool(_TIMESTAMP.fullmatch(text) and datetime.fromisoformat(text))
    return False


def fire_due(tx: Transaction) -> bool:
    """A schedule that has missed several instants fires once. Returns whether any is suspended."""
    now, any_suspended = timestamp(), False
    for rowid, kind, stored in tx.db.execute(
        "SELECT rowid, typeof(next_due), CAST(next_due AS BLOB) FROM schedules ORDER BY next_due"
    ).fetchall():
        due = validation.shown(stored) if kind == "text" else ""
        if due <= now or not _is_timestamp(due):
            any_suspended |= not _advance(tx, _rows(tx.db, "rowid = ?", rowid)[0], now)
    return any_suspended


def _advance(tx: Transaction, row: _Row, now: str) -> bool:
    """Fire the schedule if it is due, and store its next instant. Returns whether it has one."""
    job_id, following = row.last_job_id or None, None
    try:
        spec = _spec_of(row)
        due = row.next_due if _is_timestamp(row.next_due) else _first_missed(tx, row, now)
        if due <= now and job_id not in tx.memory.unfinished:
            job_id = _fire(tx, row, spec, due)
        following = _next_after(row.cron, row.timezone, now)
    except SvaError as error:  # It must not stop the others.
        if not row.next_due:
            return False
        log.error("The schedule %r of %r is suspended: %s", row.name, row.owner, error)
    tx.db.execute(
        "UPDATE schedules SET next_due = ?, last_job_id = ? WHERE rowid = ?",
        (following, job_id, row.rowid),
    )
    return following is not None


def _first_missed(tx: Transaction, row: _Row, now: str) -> str:
    """Where a suspended schedule resumes: at the first instant after its last job."""
    last = queries.by_id_if_known(tx, row.last_job_id)
    return _next_after(row.cron, row.timezone, last.created_at if last else now)


def _fire(tx: Transaction, row: _Row, spec: wire.JobSpec, due: str) -> str:
    keyed = replace(spec, key=f"schedule/{row.name}/{due[:19]}Z")
    firing = validation.prepare(row.owner, keyed, None, tx.settings, schedule=row.name)
    try:
        digest = firing.work_digest()
    except validation.NeedsLookup as remote:  # That is left until the job starts.
        digest = remote.likely_digest
    except Invalid:  # Its directory is gone. The job will fail, and so its owner hears of it.
        digest = firing.fingerprint()
    try:
        if (earlier := admission.by_key(tx, firing)) is not None:
            return earlier.job.id
    except SvaError as error:  # Someone has used or sealed this instant's key.
        log.error("The schedule %r of %r did not fire: %s", row.name, row.owner, error)
        return row.last_job_id
    return admission.create(tx, firing, digest).id
