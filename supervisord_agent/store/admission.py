"""Accepting a job, at most once for each key."""

import os
from contextlib import suppress

from msgspec.structs import replace

from supervisord_agent.files.formats import Cancellation
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.rules import states, targets
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import DuplicateJob, Invalid, Job, KeyConflict, KeySealed, QueueFull
from supervisord_agent_client.protocol import wire

from . import dependencies, lifecycle, queries, queues, records
from .records import IS_SERVICE, RUNNING, UNFINISHED
from .validation import Submission, check_limits, ready_when, shown
from .writer import Transaction

_ID_LETTERS = b"0123456789abcdefghjkmnpqrstvwxyz" * 8
# An option that is a field of `Job` too is copied there, unless `create` works that field out.
# A job's `artifacts` are the files that were found, and not the patterns.
_OPTIONS_SHOWN = ({*Job.__struct_fields__} & {*wire.JobSpec.__struct_fields__}) - {"artifacts"}
# Whoever asks for one of these relies on it, so a running service without it will not do.
_SERVICE_OPTIONS = (
    *("restart", "ready_log", "ready_port", "ready_http"),
    *("memory", "cpu", "max_processes", "pty"),
)
# The oldest unfinished job with a digest, other than the one that a restart replaces.
_SAME_WORK = (
    f"WHERE id IS NOT ?2 AND number IN (SELECT number FROM jobs WHERE {RUNNING} AND work = ?1 "
    "UNION ALL SELECT number FROM jobs WHERE state = 'queued' AND work = ?1) "
    "ORDER BY number LIMIT 1"
)


def accept(tx: Transaction, submission: Submission) -> wire.Started:
    if (earlier := by_key(tx, submission)) is not None:
        return earlier
    spec, digest = submission.spec, submission.work_digest()
    if spec.restart:  # Before the name: `sva up` must hear of it while the old service runs.
        queues.refuse_under_embargo(tx)
    if spec.service and (serving := _serving(tx, submission, digest)) is not None:
        tx.db.execute(
            "INSERT INTO submissions (owner, key, job_id, fingerprint, created_at) "
            "VALUES (?, ?, ?, ?, ?)",
            (serving.owner, spec.key, serving.id, submission.fingerprint, timestamp()),
        )
        return wire.Started(serving, yours=False)
    check(tx, submission, digest)
    return wire.Started(create(tx, submission, digest), yours=True)


def accept_restart(tx: Transaction, submission: Submission, restart: Cancellation) -> Job:
    """The old job has ended. If its result has named the new one, that gets this id."""
    old = queries.by_id(tx, submission.previous_id or "")
    new = accept(tx, replace(submission, promised_id=old.next_id)).job
    if old.next_id is None:
        lifecycle.note_restart(tx, old, restart | {"next_id": new.id})
    return new


def new_id() -> str:
    return "j" + os.urandom(9).translate(_ID_LETTERS).decode()


def precheck(tx: Transaction, submission: Submission) -> wire.Started | None:
    """Before a restart: raise what `accept` would raise. Returns the key's job, if it has one."""
    if (earlier := by_key(tx, submission)) is None:
        check(tx, submission, submission.work_digest())
    return earlier


def check(tx: Transaction, submission: Submission, digest: bytes) -> None:
    """Refuse new work whose queue, limits or `unique` cannot be had."""
    queues.check_known(tx, submission.spec.queue)
    check_limits(submission.spec)
    if submission.spec.unique and (twins := tx.jobs(_SAME_WORK, digest, submission.previous_id)):
        raise DuplicateJob(
            f"This command is already {twins[0].state} in this directory, as job {twins[0].id}. "
            "Wait for that job, or cancel it first.",
            twins[0].id,
        )


def create(tx: Transaction, submission: Submission, digest: bytes) -> Job:
    spec = submission.spec
    after, after_any, blockers = dependencies.look_up(tx, submission.owner, spec)
    job_id, now = submission.promised_id or new_id(), timestamp()
    _, workspace, writable = wire.shown_sandbox(wire.sandbox_of(spec))
    fields = {name: getattr(spec, name) for name in _OPTIONS_SHOWN}
    fields.update(
        id=job_id,
        owner=submission.owner,
        command=shown(submission.command),
        cwd=shown(submission.cwd),
        kind="service" if spec.service else "task",
        state="queued",
        stdin=spec.stdin or spec.pty,
        workspace=workspace,
        writable=writable,
        after=after,
        after_any=after_any,
        ready_when=ready_when(spec),
        schedule=submission.schedule,
        previous_id=submission.previous_id,
        due_at=timestamp(spec.delay) if spec.delay else None,
        created_at=now,
        dir=JobFolder(tx.home, job_id).path,
    )
    job, is_held_back = Job(**fields), bool(blockers or spec.delay)
    has_room = submission.needs_no_slot or queues.has_room_for(tx, job)
    at_once = has_room and not is_held_back and not queues.is_held(tx)
    if spec.retries or spec.restart or not at_once:
        queues.refuse_under_embargo(tx)
    if at_once:
        job = replace(job, state="running", started_at=now)
    # `max_queued` does not refuse a scheduled job, which cannot try again. Nor does it refuse a
    # restart, or a service that has no delay or dependency: their old job may be gone already.
    is_spared = at_once or job.schedule or job.previous_id or (spec.service and not is_held_back)
    if not is_spared and (queued := tx.memory.queued.total()) >= tx.settings.max_queued:
        raise QueueFull(
            f"The job would have to wait, and {queued} are queued, which is the limit. "
            "Wait for some to finish, cancel some, or raise max_queued in the settings."
        )
    if not _insert(tx, job, submission, digest):
        return create(tx, replace(submission, promised_id=None), digest)
    if at_once:
        queues.write_start_file(tx, job, submission.script, submission.launch_spec)
    else:
        lifecycle.enqueue(tx, job, blockers)
    lifecycle.announce(tx, states.event_for(None, job.state), job)
    if failed := [each for each in blockers if each.done]:
        return lifecycle.skip(tx, job, failed[0])
    return job


def _insert(tx: Transaction, job: Job, submission: Submission, digest: bytes) -> bool:
    """Returns false, and changes nothing, if another job has this id."""
    spec, first_id = submission.spec, job.previous_id and queries.first_run(tx, job.previous_id)
    found_by = (job.id, job.owner, job.name, records.queue_of(job), digest, first_id)
    added = tx.db.execute(
        "INSERT INTO jobs (id, owner, name, queue, work, first_id, state, progress, boot_id, "
        "number) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, "
        "(SELECT coalesce(max(number), 0) + 1 FROM submissions)) ON CONFLICT (id) DO NOTHING",
        (*found_by, job.state, records.progress(job), records.boot_of(job)),
    )
    if not added.rowcount:
        return False
    tx.remember(job)
    extra_env = records.text(spec.extra_env) if spec.extra_env else None
    asked = records.asked(job), records.options(spec, job), records.text(submission.target)
    bound = job.owner, job.key, job.id, submission.fingerprint, submission.token, job.created_at
    tx.db.execute(
        "INSERT INTO submissions (number, owner, key, job_id, fingerprint, token, created_at, "
        "asked, options, target, extra_env) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (added.lastrowid, *bound, *asked, extra_env),
    )
    for key, value in job.labels.items():
        tx.db.execute("INSERT INTO labels VALUES (?, ?, ?)", (key, value, added.lastrowid))
    if job.is_service:  # Only the newest of a name keeps its launch spec.
        namesakes = f"SELECT id FROM jobs WHERE owner = ? AND name = ? AND {IS_SERVICE}"
        tx.erase(f"DELETE FROM launch_specs WHERE job_id IN ({namesakes})", job.owner, job.name)
    if states.keeps_launch_spec(job):
        row = (job.id, submission.script, submission.launch_spec)
        tx.db.execute("INSERT INTO launch_specs VALUES (?, ?, ?)", row)
    return True


def by_key(tx: Transaction, submission: Submission) -> wire.Started | None:
    key = submission.spec.key
    stored = "SELECT job_id, fingerprint, token FROM submissions WHERE owner = ? AND key = ?"
    if (row := tx.db.execute(stored, (submission.owner, key)).fetchone()) is None:
        return None
    job_id, fingerprint, token = row
    if job_id is None:
        raise KeySealed(f"The key {key!r} is sealed as never started. Use a new key.", key=key)
    job = queries.by_id(tx, job_id)
    if not (is_same_work := fingerprint == submission.fingerprint):
        with suppress(Invalid):  # It may be only another spelling of the directory.
            work = tx.value("SELECT work FROM jobs WHERE id = ?", job_id)
            is_same_work = work == submission.work_digest()
    # A session's variables are not compared, because the job itself may have changed them.
    inherited_too = not submission.spec.session
    difference = _difference(tx, job, submission, is_same_work, inherited_too)
    if difference or _is_another_restart(tx, job, submission):
        how = f"with {difference}" if difference else "which is not a restart of this job"
        conflict = f"The key {key!r} already started job {job_id}, {how}."
        raise KeyConflict(f"{conflict} Use a new key, or pick up this one.", job_id, key)
    return wire.Started(job, token is not None and token == submission.token)


def _difference(
    tx: Transaction, job: Job, submission: Submission, is_same_work: bool, inherited_too: bool
) -> str | None:
    """How the job differs from the work that is asked for, if it does."""
    given, sandbox = submission.spec.extra_env, wire.sandbox_of(submission.spec)
    if (job.sandbox, job.workspace, job.writable) != wire.shown_sandbox(sandbox):
        return "other sandbox options"
    if job.launcher != submission.spec.launcher:
        return "another launcher"
    if not is_same_work:
        return "another command or directory"
    if (old := queries.target_of(tx, job.id)) is None:  # The job is from before format 4.
        stored = queries.extra_env_of(tx, job.id)
        changed = {n for n in stored.keys() & given.keys() if stored[n] not in (None, given[n])}
        names = sorted(changed | (stored.keys() ^ given.keys()))
    else:
        compared = set(given)
        if submission.previous_id is None:  # A restart inherits from the old job, whoever asks.
            inherited = old.choosing() | submission.target.choosing() if inherited_too else ()
            compared.update(old.given, inherited)
        names = targets.differences(old, submission.environment, compared)
    return f"another {', '.join(names)[:500]}" if names else None


def _is_another_restart(tx: Transaction, job: Job, submission: Submission) -> bool:
    """A service's restart can end in a job that someone else has just started under its name."""
    if submission.previous_id is None or (job.is_service and job.id != submission.previous_id):
        return False
    first_runs = {queries.first_run(tx, each) for each in (job.id, submission.previous_id)}
    return job.previous_id is None or len(first_runs) > 1


def _serving(tx: Transaction, submission: Submission, digest: bytes) -> Job | None:
    """The owner's unfinished service of this name."""
    name = submission.spec.name
    row = tx.db.execute(
        f"SELECT id, work FROM jobs INDEXED BY jobs_unfinished WHERE {UNFINISHED} "
        f"AND {IS_SERVICE} AND owner = ? AND name = ?",
        (submission.owner, name),
    ).fetchone()
    if row is None:
        return None
    job = queries.by_id(tx, row[0])
    difference = _difference(tx, job, submission, row[1] == digest, inherited_too=True)
    if difference := difference or _lacking_option(queries.spec_of(tx, job), submission.spec):
        raise DuplicateJob(
            f"The service {name!r} is job {job.id}, with {difference}. "
            "Cancel that first, or choose another name.",
            job.id,
        )
    return job


def _lacking_option(running: wire.JobSpec, asked: wire.JobSpec) -> str | None:
    for option in _SERVICE_OPTIONS:
        if (wanted := getattr(asked, option)) and wanted != (has := getattr(running, option)):
            return f"{option} {has!r}, not {wanted!r}" if has else f"no {option}"
    return None


def pick_up(tx: Transaction, owner: str, key: str, seal: bool) -> Job | None:
    if seal:
        tx.db.execute(
            "INSERT OR IGNORE INTO submissions (owner, key, created_at) VALUES (?, ?, ?)",
            (owner, key, timestamp()),
        )
    job_id = tx.value("SELECT job_id FROM submissions WHERE owner = ? AND key = ?", owner, key)
    return None if job_id is None else queries.by_id(tx, job_id)
