"""Commands that become a job at each instant of a cron expression.

The job and the schedule's next instant share a commit, so no crash repeats or loses a firing.
"""

import logging

import msgspec
from msgspec.structs import replace

from supervisord_agent.rules import cron
from supervisord_agent.system.clock import local_timezone, timestamp
from supervisord_agent_client import Invalid, NotFound, Schedule, SvaError, wire

from . import admission, validation
from .schema import UNFINISHED
from .writer import Transaction

log = logging.getLogger(__name__)

_MAX_SCHEDULES = 1000

_decode_spec = msgspec.json.Decoder(wire.JobSpec).decode


def add(tx: Transaction, owner: str, op: wire.AddSchedule) -> Schedule:
    for option in ("service", "after", "delay", "unique"):
        if getattr(op.job, option):
            raise Invalid(f"A schedule cannot have the option {option}. Leave it out.")
    spec = replace(op.job, key="-", name=op.name)
    validation.check_queue(spec, tx.settings)
    validation.check_limits(spec)
    validation.prepare(owner, spec, None, tx.settings).work_digest()
    timezone = op.timezone or local_timezone()
    if (due := cron.next_after(op.cron, timezone, timestamp())) is None:
        raise Invalid(f"The cron expression {op.cron!r} never fires. Check its day and month.")
    earlier = tx.db.execute(
        "SELECT cron, timezone, spec FROM schedules WHERE owner = ? AND name = ?", (owner, op.name)
    ).fetchone()
    stored = msgspec.json.encode(spec).decode()
    if earlier is None:
        if tx.value("SELECT count(*) FROM schedules") >= _MAX_SCHEDULES:
            raise Invalid(f"There are {_MAX_SCHEDULES:,} schedules, the limit. Remove one.")
        tx.db.execute(
            "INSERT INTO schedules VALUES (?, ?, ?, ?, ?, ?, NULL)",
            (owner, op.name, op.cron, timezone, stored, due),
        )
        return _find(tx, owner, op.name)

    # Adding the same schedule again changes nothing but its environment.
    old_cron, old_timezone, old_spec = earlier[0], earlier[1], _decode_spec(earlier[2])
    if (old_cron, old_timezone) != (op.cron, timezone) or replace(old_spec, env=spec.env) != spec:
        raise Invalid(
            f"There is another schedule named {op.name!r}. Remove it first, or change the name."
        )
    if old_spec.env != spec.env:
        tx.db.execute(
            "UPDATE schedules SET spec = ? WHERE owner = ? AND name = ?", (stored, owner, op.name)
        )
        tx.deleted_secrets = True
    return _find(tx, owner, op.name)


def remove(tx: Transaction, owner: str, name: str) -> Schedule:
    schedule = _find(tx, owner, name)
    tx.db.execute("DELETE FROM schedules WHERE owner = ? AND name = ?", (owner, name))
    tx.deleted_secrets = True
    return schedule


def listing(tx: Transaction, owner: str | None, name: str | None = None) -> list[Schedule]:
    rows = tx.db.execute(
        "SELECT name, owner, cron, timezone, spec, next_due, last_job_id FROM schedules "
        "WHERE owner = coalesce(?, owner) AND name = coalesce(?, name) ORDER BY owner, name",
        (owner, name),
    )
    return [_describe(*row) for row in rows]


def _describe(
    name: str, owner: str, cron: str, zone: str, stored: str, due: str | None, last: str | None
) -> Schedule:
    spec = _decode_spec(stored)
    command = validation.shown(validation.command_and_script(spec)[0])
    cwd = validation.shown(wire.to_bytes(spec.cwd))
    return Schedule(name, owner, cron, zone, command, cwd, due, last)


def _find(tx: Transaction, owner: str, name: str) -> Schedule:
    if not (found := listing(tx, owner, name)):
        raise NotFound(f"Owner {owner!r} has no schedule named {name!r}. List the schedules.")
    return found[0]


def fire_due(tx: Transaction) -> None:
    """A schedule that has missed several instants fires once."""
    now = timestamp()
    for owner, name, expression, timezone, spec, due, job_id in tx.db.execute(
        "SELECT * FROM schedules WHERE next_due <= ? ORDER BY next_due", (now,)
    ).fetchall():
        following = firing = None
        try:  # A broken schedule must not stop the others, so this part only reads.
            following = cron.next_after(expression, timezone, now)
            if not tx.value(f"SELECT 1 FROM jobs WHERE id = ? AND {UNFINISHED}", job_id):
                keyed = replace(_decode_spec(spec), key=f"schedule/{name}/{due[:19]}Z")
                prepared = validation.prepare(owner, keyed, None, tx.settings, schedule=name)
                if (earlier := admission.by_key(tx, prepared)) is None:
                    firing = prepared
                else:
                    job_id = earlier.job.id
        except (SvaError, msgspec.DecodeError) as error:
            log.error("The schedule %r of %r did not fire: %s", name, owner, error)
        if firing is not None:
            job_id = _fire(tx, firing)
        tx.db.execute(
            "UPDATE schedules SET next_due = ?, last_job_id = ? WHERE owner = ? AND name = ?",
            (following, job_id, owner, name),
        )


def _fire(tx: Transaction, firing: validation.Submission) -> str:
    try:
        digest = firing.work_digest()
    except Invalid:  # Its directory is gone. The job will fail, and so its owner hears of it.
        digest = firing.fingerprint()
    return admission.create(tx, firing, digest).id
