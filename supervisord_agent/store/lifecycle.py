"""What happens to a job after it is accepted. `move` stores each change with its event."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from supervisord_agent.files.formats import Cancellation, ExitRecord
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.rules import restarts, states
from supervisord_agent.settings import Settings
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import Artifact, FailedStage, Invalid, Job
from supervisord_agent_client.protocol.records import EventType
from supervisord_agent_client.text import one_line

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


def amend(tx: Transaction, job: Job, **columns: object) -> Job:
    """Store the job's progress, and any other columns of its row."""
    columns["progress"] = records.progress(job)
    changes = " = ?, ".join(columns)
    tx.db.execute(f"UPDATE jobs SET {changes} = ? WHERE id = ?", (*columns.values(), job.id))
    tx.remember(job)
    return job


def move(tx: Transaction, job: Job) -> Job:
    """Store the job in its new state, with all that follows from leaving the old one."""
    was = tx.memory.unfinished[job.id].state
    job = replace(job, ready=False, paused=False, needs_input=False, prompt=None)
    seq = announce(tx, states.event_for(was, job.state), job)
    if was == "queued":
        tx.db.execute("DELETE FROM waiting WHERE job_id = ?", (job.id,))
        waits = [(earlier_id, job.id) for earlier_id in job.after + job.after_any]
        tx.db.executemany(f"DELETE {dependencies.WAIT}", waits)
    if (was == "queued" or job.retries) and not states.keeps_launch_spec(job):
        tx.erase("DELETE FROM launch_specs WHERE job_id = ?", job.id)
    ending: dict[str, object] = {}
    if job.done:
        disk = disk_estimate(job, tx.settings)
        ending.update(finished_at=job.finished_at, finished_seq=seq, unread_seq=seq)
        ending.update(disk=disk or 0, measured=disk is not None)
    return amend(tx, job, state=job.state, boot_id=records.boot_of(job), **ending)


def enqueue(tx: Transaction, job: Job, blockers: Sequence[Job] = ()) -> None:
    tx.db.execute(
        "INSERT INTO waiting (job_id, queue, priority, due_at, blockers) VALUES (?, ?, ?, ?, ?)",
        (job.id, records.queue_of(job), job.priority, job.due_at or "", len(blockers)),
    )
    waits = [(earlier.id, job.id) for earlier in blockers]
    tx.db.executemany("INSERT INTO dependencies VALUES (?, ?)", waits)


def cancel_queued(tx: Transaction, job_id: str, cancellation: Cancellation | None = None) -> Job:
    """Cancel the job if it is still queued, and return it as it is now."""
    if (job := queries.by_id(tx, job_id)).state != "queued":
        return job
    return finish(tx, job_id, {**cancelled_unstarted(), "cancellation": cancellation or {}})


def cancelled_unstarted() -> ExitRecord:
    """The exit record of a job that was cancelled before any keeper had it."""
    return {"why": "cancelled", "finished_at": timestamp()}


def finish(
    tx: Transaction,
    job_id: str,
    exit_record: ExitRecord,
    artifacts: ResultFiles | None = None,
    remark: str | None = None,
    stages: Sequence[FailedStage] = (),
) -> Job:
    """Record how an attempt ended, which ends the job unless it is retried."""
    job = queries.by_id(tx, job_id)
    ended = replace(job, failed_stages=list(stages))
    state, reason = states.outcome(ended, exit_record)
    if states.is_retried(job, state):
        cause = reason or f"Exit code {exit_record.get('exit_code')}."
        reason = f"Attempt {job.attempt} of {job.retries + 1} failed. {cause}"
        pause = states.retry_pause(queries.spec_of(tx, job).retry_delay, job.attempt)
        return _queue_next_attempt(tx, job, reason, pause)
    files, shortfall, is_partial = artifacts or ResultFiles([], None, is_partial=False)
    cancellation = exit_record.get("cancellation", {})
    finished = replace(
        ended,
        state=state,
        reason=" ".join(filter(None, (reason, remark, shortfall))) or None,
        cancelled_by=cancellation.get("by"),
        next_id=cancellation.get("next_id"),
        started_at=job.started_at if "pid" in exit_record else None,
        **{name: value for name, value in exit_record.items() if name in _FROM_THE_EXIT_RECORD},
        artifacts=files,
        artifacts_partial=is_partial,
    )
    finished = _finish_with_dependants(tx, finished)
    if artifacts is not None:  # What it left can take space, even if no file is listed.
        amend(tx, finished, measured=False)
    return finished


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
        job,
        state="queued",
        reason=reason,
        attempt=job.attempt + 1,
        dir=JobFolder(tx.home, job.id, job.attempt + 1).path,
        started_at=None,
        due_at=timestamp(pause),
    )
    enqueue(tx, again)
    return move(tx, again)


def lose(
    tx: Transaction,
    job_id: str,
    reason: str,
    pid: int | None,
    size: int,
    dropped: int,
    stages: Sequence[FailedStage] = (),
) -> Job:
    job, now = queries.by_id(tx, job_id), timestamp()
    job = replace(job, pid=pid, output_bytes=size, dropped_bytes=dropped, failed_stages=[*stages])
    return _finish_with_dependants(tx, replace(job, state="lost", reason=reason, finished_at=now))


def skip(tx: Transaction, job: Job, failed: Job) -> Job:
    reason = f"It was to run after job {failed.id}, which ended as {failed.state}."
    if failed.ready_when:
        reason = f"It was to run once job {failed.id} was ready, but that ended as {failed.state}."
    elif failed.ok and (stages := failed.broken_stages):
        reason = (
            f"It was to run after job {failed.id}, in whose pipeline {one_line(str(stages[0]))}."
        )
    return move(tx, replace(job, state="skipped", reason=reason, finished_at=timestamp()))


def _finish_with_dependants(tx: Transaction, job: Job) -> Job:
    """Finish the job, and unblock or skip its dependants. Long chains rule out recursion."""
    ended = [move(tx, job)]
    for earlier in ended:
        ended += [skip(tx, later, earlier) for later in dependencies.release(tx, earlier)]
    return ended[0]


def disk_estimate(job: Job, settings: Settings) -> int | None:
    """The disk space of a finished job's files, or `None` if it has to be measured."""
    has_more = job.artifacts or job.attempt > 1 or job.stderr == "separate" or job.state == "lost"
    # A job that has run and has a `reason` may have result files that could not be listed.
    may_have_more = job.leftover_pids or (job.reason and job.pid)
    if has_more or may_have_more or job.output_bytes > min(settings.max_output, _ALWAYS_MEASURED):
        return None
    return _FOLDER_BYTES + job.output_bytes


def note_ready(tx: Transaction, job_id: str, attempt: int) -> Job:
    job = queries.by_id(tx, job_id)
    if job.state == "running" and job.attempt == attempt and not job.ready:
        job = amend(tx, replace(job, ready=True))
        announce(tx, "job.ready", job)
        dependencies.release(tx, job)
    return job


def note_prompt(tx: Transaction, job_id: str, prompt: str | None, is_new: bool) -> Job:
    """`None` says that the job no longer waits for input."""
    job = queries.by_id(tx, job_id)
    if job.needs_input != (prompt is not None):
        count = job.prompts + 1 if prompt is not None and is_new else job.prompts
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


def note_restart(tx: Transaction, old: Job, restart: Cancellation) -> None:
    """For a job that had ended before its restart. Its result may still be unread."""
    reason = " ".join(filter(None, (old.reason, states.in_words("Later restarted", restart))))
    amend(tx, replace(old, reason=reason, next_id=restart["next_id"]))


def note_shown(tx: Transaction, services: list[Job]) -> None:
    """Record whether the inbox last showed each as a crash loop, or as a result.

    An acknowledgement of the crash loop must not also mark a later result as read.
    """
    tx.db.executemany(
        "UPDATE jobs SET warning_shown = ?1 WHERE id = ?2 AND warning_shown != ?1",
        [(not job.done, job.id) for job in services],
    )


def acknowledge(tx: Transaction, owner: str, ids_or_names: list[str]) -> list[str]:
    """Returns the jobs' ids. If one cannot be acknowledged, the error rolls back the others."""
    mark = (
        "UPDATE jobs SET warning_shown = 0, "
        f"unread_seq = CASE WHEN warning_shown AND NOT {UNFINISHED} THEN unread_seq END "
        "WHERE id = ? AND (unread_seq IS NOT NULL OR warning_shown)"
    )
    jobs = queries.find_all(tx, owner, ids_or_names)
    for job in jobs:
        if job.owner != owner:
            raise Invalid(
                f"Job {job.id} belongs to owner {job.owner!r}. Acknowledge it as that owner.",
                job.id,
            )
        if not (tx.db.execute(mark, (job.id,)).rowcount or job.done or job.is_crash_looping):
            raise Invalid(f"Job {job.id} is still {job.state}. Wait for its result first.", job.id)
    return [job.id for job in jobs]
