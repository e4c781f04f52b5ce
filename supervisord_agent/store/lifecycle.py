"""What happens to a job after it is accepted. `move` stores each change with its event."""

from typing import NamedTuple

from msgspec.structs import replace

from supervisord_agent.files.formats import ExitRecord
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.rules import restarts, states
from supervisord_agent.settings import Settings
from supervisord_agent.system.clock import timestamp
from supervisord_agent.system.processes import BOOT_ID
from supervisord_agent_client import Artifact, Invalid, Job
from supervisord_agent_client.protocol.records import EventType

from . import dependencies, queries, records
from .records import UNFINISHED
from .writer import NewEvent, Transaction

# What a job's folder takes before it has any output.
_FOLDER_BYTES = 16 << 10
_ALWAYS_MEASURED = 1 << 20
_FROM_THE_EXIT_RECORD = {
    *("exit_code", "signal", "pid", "leftover_pids", "finished_at", "duration", "cpu_seconds"),
    *("max_rss", "output_bytes", "dropped_bytes"),
}


class ResultFiles(NamedTuple):
    files: list[Artifact]
    shortfall: str | None
    """Sentences that say which files or hashes are missing."""
    is_partial: bool


def announce(tx: Transaction, kind: EventType, job: Job) -> int:
    """Add an event for the job, and return its `seq`."""
    at = timestamp()
    seq = tx.db.execute(
        "INSERT INTO events (type, at, job_id, progress) VALUES (?, ?, ?, ?)",
        (kind, at, job.id, records.progress(job)),
    ).lastrowid
    assert seq is not None
    tx.events.append(NewEvent(tx.store_id, seq, kind, at, job))
    return seq


def boot_of(job: Job) -> str | None:
    return BOOT_ID if job.state == "running" else None


def amend(tx: Transaction, job: Job, **columns: object) -> Job:
    """Store the job's progress, and any other columns of its row."""
    columns["progress"] = records.progress(job)
    changes = " = ?, ".join(columns)
    tx.db.execute(f"UPDATE jobs SET {changes} = ? WHERE id = ?", (*columns.values(), job.id))
    tx.remember(job)
    return job


def move(tx: Transaction, job: Job, **columns: object) -> None:
    seq = announce(tx, states.event_for(tx.memory.unfinished[job.id].state, job.state), job)
    if job.done:
        columns.update(finished_at=job.finished_at, finished_seq=seq, unread_seq=seq)
    amend(tx, job, state=job.state, boot_id=boot_of(job), **columns)


def enqueue(tx: Transaction, job: Job, blockers: int = 0) -> None:
    tx.db.execute(
        "INSERT INTO waiting (job_id, queue, priority, due_at, blockers) VALUES (?, ?, ?, ?, ?)",
        (job.id, records.queue_of(job), job.priority, job.due_at or "", blockers),
    )


def drop_launch_spec(tx: Transaction, job_id: str) -> None:
    if tx.db.execute("DELETE FROM launch_specs WHERE job_id = ?", (job_id,)).rowcount:
        tx.deleted_secrets = True


def cancel_queued(tx: Transaction, job_id: str) -> Job:
    """Cancel the job if it is still queued, and return it as it is now."""
    job = queries.by_id(tx, job_id)
    return finish(tx, job_id, cancelled_unstarted()) if job.state == "queued" else job


def cancelled_unstarted() -> ExitRecord:
    """The exit record of a job that was cancelled before any keeper had it."""
    return {"why": "cancelled", "finished_at": timestamp()}


def finish(
    tx: Transaction,
    job_id: str,
    exit_record: ExitRecord,
    artifacts: ResultFiles | None = None,
    remark: str | None = None,
) -> Job:
    """Record how an attempt ended, which ends the job unless it is retried."""
    job = queries.by_id(tx, job_id)
    state, reason = states.outcome(job, exit_record)
    if states.is_retried(job, state):
        return _retry(tx, job, reason or f"Exit code {exit_record.get('exit_code')}.")
    files, shortfall, is_partial = artifacts or ResultFiles([], None, is_partial=False)
    finished = replace(
        job,
        state=state,
        reason=" ".join(filter(None, (reason, remark, shortfall))) or None,
        started_at=job.started_at if "pid" in exit_record else None,
        **{name: value for name, value in exit_record.items() if name in _FROM_THE_EXIT_RECORD},
        artifacts=files,
        artifacts_partial=is_partial,
    )
    finished = _finish_with_dependants(tx, finished)
    if artifacts is not None:  # What it left can take space, even if no file is listed.
        amend(tx, finished, measured=False)
    return finished


def _retry(tx: Transaction, job: Job, cause: str) -> Job:
    pause = states.retry_pause(queries.spec_of(tx, job).retry_delay, job.attempt)
    reason = f"Attempt {job.attempt} of {job.retries + 1} failed. {cause}"
    return _queue_next_attempt(tx, job, reason, pause)


def restart_by_policy(tx: Transaction, job_id: str, cause: str, lasted: float, ok: bool) -> None:
    """Queue a service again. Every process of the attempt that has ended must be gone."""
    job = queries.by_id(tx, job_id)
    first = queries.spec_of(tx, job).retry_delay
    pause, quick_exits = restarts.back_off(first, job.quick_exits, lasted)
    crashes = restarts.count_crashes(job.crashes, lasted, ok and not quick_exits)
    since = (job.crashing_since or timestamp()) if crashes else None
    counted = replace(job, quick_exits=quick_exits, crashes=crashes, crashing_since=since)
    again = _queue_next_attempt(tx, counted, f"Attempt {job.attempt} ended. {cause}", pause)
    if again.is_crash_looping != job.is_crash_looping:  # The inbox has each loop once.
        seq = announce(tx, "job.crash_loop", again) if crashes else None
        amend(tx, again, unread_seq=seq)


def _queue_next_attempt(tx: Transaction, job: Job, reason: str, pause: float) -> Job:
    again = replace(
        _no_longer_running(job),
        state="queued",
        reason=reason,
        attempt=job.attempt + 1,
        dir=JobFolder(tx.home, job.id, job.attempt + 1).path,
        started_at=None,
        due_at=timestamp(pause),
    )
    enqueue(tx, again)
    move(tx, again)
    return again


def lose(
    tx: Transaction, job_id: str, reason: str, pid: int | None, size: int, dropped: int
) -> Job:
    job, now = queries.by_id(tx, job_id), timestamp()
    lost = replace(job, state="lost", reason=reason, pid=pid, finished_at=now, output_bytes=size)
    return _finish_with_dependants(tx, replace(lost, dropped_bytes=dropped))


def skip(tx: Transaction, job: Job, failed: Job) -> Job:
    return _finish_with_dependants(tx, _skipped(job, failed))


def _skipped(job: Job, failed: Job) -> Job:
    reason = f"It was to run after job {failed.id}, which ended as {failed.state}."
    if failed.ready_when:
        reason = f"It was to run once job {failed.id} was ready, but that ended as {failed.state}."
    return replace(job, state="skipped", reason=reason, finished_at=timestamp())


def _finish_with_dependants(tx: Transaction, job: Job) -> Job:
    """Finish the job, and unblock or skip its dependants. Long chains rule out recursion."""
    job = _no_longer_running(job)
    _make_final(tx, job)
    ended = [job]
    for earlier in ended:
        for later in dependencies.waiting_for(tx, earlier.id):
            if earlier.id in later.after_any or dependencies.is_met(earlier):
                dependencies.unblock(tx, later, earlier.id)
            else:
                ended.append(_skipped(later, earlier))
                _make_final(tx, ended[-1])
    return job


def _make_final(tx: Transaction, job: Job) -> None:
    if was_queued := tx.memory.unfinished[job.id].state == "queued":
        tx.db.execute("DELETE FROM waiting WHERE job_id = ?", (job.id,))
        dependencies.forget(tx, job, job.after + job.after_any)
    if not job.is_service and (was_queued or job.retries):
        drop_launch_spec(tx, job.id)
    estimate = disk_estimate(job, tx.settings)
    move(tx, job, disk=estimate or 0, measured=estimate is not None)


def disk_estimate(job: Job, settings: Settings) -> int | None:
    """The disk space of a finished job's files, or `None` if it has to be measured."""
    has_more = job.artifacts or job.attempt > 1 or job.stderr == "separate" or job.state == "lost"
    # A job that has run and has a `reason` may have result files that could not be listed.
    may_have_more = job.leftover_pids or (job.reason and job.pid)
    if has_more or may_have_more or job.output_bytes > min(settings.max_output, _ALWAYS_MEASURED):
        return None
    return _FOLDER_BYTES + job.output_bytes


def _no_longer_running(job: Job) -> Job:
    return replace(job, ready=False, paused=False, needs_input=False, prompt=None)


def note_ready(tx: Transaction, job_id: str, attempt: int) -> Job:
    job = queries.by_id(tx, job_id)
    if job.state == "running" and job.attempt == attempt and not job.ready:
        job = amend(tx, replace(job, ready=True))
        announce(tx, "job.ready", job)
        for later in dependencies.waiting_for(tx, job.id) if job.is_service else ():
            if job.id in later.after:
                dependencies.unblock(tx, later, job.id)
    return job


def note_prompt(tx: Transaction, job_id: str, prompt: str | None, is_new: bool) -> Job:
    """`None` says that the job no longer waits for input."""
    job = queries.by_id(tx, job_id)
    if job.needs_input != (prompt is not None):
        count = job.prompts + (prompt is not None and is_new)
        job = amend(tx, replace(job, needs_input=prompt is not None, prompt=prompt, prompts=count))
        if job.needs_input and is_new:
            announce(tx, "job.needs_input", job)
    return job


def note_pause(tx: Transaction, job_id: str, paused: bool) -> None:
    job = amend(tx, replace(queries.by_id(tx, job_id), paused=paused))
    announce(tx, "job.paused" if paused else "job.resumed", job)


def note_leftovers(tx: Transaction, job_id: str, pids: list[int], output_bytes: int) -> Job:
    job = queries.by_id(tx, job_id)
    output_bytes = max(output_bytes, job.output_bytes)
    return amend(tx, replace(job, leftover_pids=pids, output_bytes=output_bytes))


def note_shown(tx: Transaction, services: list[Job]) -> None:
    tx.db.executemany(
        "UPDATE jobs SET warning_shown = ?1 WHERE id = ?2 AND warning_shown != ?1",
        [(not job.done, job.id) for job in services],
    )


def acknowledge(tx: Transaction, owner: str, ids_or_names: list[str]) -> list[str]:
    """Returns the jobs' ids. If one cannot be acknowledged, the error rolls back the others."""
    return [_acknowledge(tx, owner, each) for each in ids_or_names]


def _acknowledge(tx: Transaction, owner: str, id_or_name: str) -> str:
    mark = (
        "UPDATE jobs SET warning_shown = 0, "
        f"unread_seq = CASE WHEN warning_shown AND NOT {UNFINISHED} THEN unread_seq END "
        "WHERE id = ? AND owner = ? AND (unread_seq IS NOT NULL OR warning_shown)"
    )
    if tx.db.execute(mark, (id_or_name, owner)).rowcount:
        return id_or_name
    job = queries.find(tx, owner, id_or_name)
    if job.owner != owner:
        raise Invalid(
            f"Job {job.id} belongs to owner {job.owner!r}. Acknowledge it as that owner.", job.id
        )
    if not (job.done or job.is_crash_looping):
        raise Invalid(f"Job {job.id} is still {job.state}. Wait for its result first.", job.id)
    tx.db.execute(mark, (job.id, owner))
    return job.id
