"""Changing the database. Each function of a transaction is work for `Store.run`.

A state change and its event are written together, by `_move`, and nowhere else.
"""

import os
import shutil
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from supervisord_agent_client import (
    DuplicateJob,
    Event,
    Invalid,
    Job,
    KeyConflict,
    KeySealed,
    State,
    wire,
)

from ..keeper.folder import JobFolder, jobs_with_folders, timestamp
from ..keeper.formats import Ending
from ..keeper.processes import BOOT_ID
from ..settings import Settings
from . import queries, states
from .schema import UNFINISHED
from .store import Transaction
from .submission import Submission, shown

_ID_LETTERS = b"0123456789abcdefghjkmnpqrstvwxyz" * 8


def accept(tx: Transaction, submission: Submission, settings: Settings) -> wire.Started:
    if (earlier := _by_key(tx, submission)) is not None:
        return earlier
    owner, spec, work = submission.owner, submission.spec, submission.work()
    if spec.unique:
        _refuse_duplicate(tx, work)
    state = states.admit(*queries.running_and_queued(tx), settings)
    job_id, now = _new_id(tx), timestamp()
    job = Job(
        id=job_id,
        key=spec.key,
        owner=owner,
        name=spec.name,
        labels=spec.labels,
        command=shown(submission.command),
        cwd=shown(submission.cwd),
        state=state,
        timeout=spec.timeout,
        stderr=spec.stderr,
        created_at=now,
        started_at=now if state == "running" else None,
        dir=JobFolder(tx.home, job_id).path,
    )
    if state == "running":
        _issue_ticket(tx, job_id, submission.script, submission.ticket)
    else:
        tx.db.execute(
            "INSERT INTO queue (job_id, script, ticket) VALUES (?, ?, ?)",
            (job_id, submission.script, submission.ticket),
        )
    tx.db.execute(
        "INSERT INTO keys VALUES (?, ?, ?, ?, ?, ?)",
        (owner, spec.key, job_id, submission.fingerprint(), submission.token, now),
    )
    _move(tx, None, job, work)
    return wire.Started(job, yours=True)


def _by_key(tx: Transaction, submission: Submission) -> wire.Started | None:
    key = submission.spec.key
    row = tx.db.execute(
        "SELECT job_id, fingerprint, token FROM keys WHERE owner = ? AND key = ?",
        (submission.owner, key),
    ).fetchone()
    if row is None:
        return None
    job_id, fingerprint, token = row
    if job_id is None:
        raise KeySealed(f"The key {key!r} is sealed as never started. Use a new key.", key=key)
    if fingerprint != submission.fingerprint() and not _same_work(tx, job_id, submission):
        raise KeyConflict(
            f"The key {key!r} already started job {job_id}, with another command or directory. "
            "Use a new key, or pick up this one.",
            job_id,
            key,
        )
    return wire.Started(queries.by_id(tx, job_id), token is not None and token == submission.token)


def _same_work(tx: Transaction, job_id: str, submission: Submission) -> bool:
    """Whether only the spelling of the directory differs."""
    with suppress(Invalid):
        return bool(tx.value("SELECT work FROM jobs WHERE id = ?", job_id) == submission.work())
    return False


def _refuse_duplicate(tx: Transaction, work: bytes) -> None:
    twin = tx.db.execute(
        f"SELECT id, state FROM jobs WHERE {UNFINISHED} AND work = ? ORDER BY number",
        (work,),
    ).fetchone()
    if twin is not None:
        job_id, state = twin
        raise DuplicateJob(
            f"This command is already {state} in this directory, as job {job_id}. "
            "Wait for that job, or cancel it first.",
            job_id,
        )


def _new_id(tx: Transaction) -> str:
    while True:
        job_id = "j" + os.urandom(9).translate(_ID_LETTERS).decode()
        if not tx.value("SELECT 1 FROM jobs WHERE id = ?", job_id):
            return job_id


def _issue_ticket(tx: Transaction, job_id: str, script: bytes, ticket: bytes) -> None:
    # No keeper hears of the ticket until the commit, so until then it can be taken back.
    folder = JobFolder(tx.home, job_id)
    tx.undo.append(partial(shutil.rmtree, folder.path, ignore_errors=True))
    folder.prepare(script, ticket)


def clear_dead_tickets(tx: Transaction) -> None:
    """Undo what the last daemon left half done. A ticket holds secrets, so none may stay."""
    folders = set(jobs_with_folders(tx.home))
    released = tx.db.execute("SELECT id FROM jobs WHERE state != 'queued'")
    for job_id in folders.difference(job_id for (job_id,) in released):
        # Issued and never committed. The folders of a replaced database's jobs have no ticket.
        if (folder := JobFolder(tx.home, job_id)).has(".start"):
            # The ticket goes last, so that a sweep which is cut short is done again.
            folder.remove("command", "output", ".exit")
            shutil.rmtree(folder.path, ignore_errors=True)
    withdrawn = tx.db.execute(
        "SELECT id FROM jobs WHERE state = 'cancelled' AND json_extract(record, '$.pid') IS NULL"
    )
    for job_id in folders.intersection(job_id for (job_id,) in withdrawn):
        JobFolder(tx.home, job_id).tidy()


def release_queued(tx: Transaction, settings: Settings) -> None:
    """Fill the free slots, first in, first out."""
    running, _ = queries.running_and_queued(tx)
    free = max(0, settings.max_running - running)
    due = tx.db.execute(
        "SELECT job_id, script, ticket FROM queue ORDER BY position LIMIT ?", (free,)
    ).fetchall()
    for job_id, script, ticket in due:
        _issue_ticket(tx, job_id, script, ticket)
        _leave_queue(tx, job_id)
        job = queries.by_id(tx, job_id)
        _move(tx, job.state, replace(job, state="running", started_at=timestamp()))


def cancel_queued(tx: Transaction, job_id: str) -> Job:
    """Returns the job as it now is. One that has left the queue is not touched."""
    job = queries.by_id(tx, job_id)
    if job.state != "queued":
        return job
    _leave_queue(tx, job_id)
    return finish(tx, job_id, cancelled_unstarted())


def cancelled_unstarted() -> Ending:
    """The ending of a job that no keeper ever had."""
    return {"why": "cancelled", "finished_at": timestamp()}


def _leave_queue(tx: Transaction, job_id: str) -> None:
    tx.db.execute("DELETE FROM queue WHERE job_id = ?", (job_id,))
    # Emptying the log is slow, so it is done once for a whole queue.
    tx.deleted_secrets |= not tx.value("SELECT 1 FROM queue")


def finish(tx: Transaction, job_id: str, ending: Ending) -> Job:
    job = queries.by_id(tx, job_id)
    state, reason = states.outcome(job, ending)
    finished = replace(
        job,
        state=state,
        reason=reason,
        exit_code=ending.get("exit_code"),
        signal=ending.get("signal"),
        pid=ending.get("pid"),
        leftover_pids=ending.get("leftover_pids", []),
        started_at=job.started_at if "pid" in ending else None,
        finished_at=ending["finished_at"],
        duration=ending.get("duration"),
        cpu_seconds=ending.get("cpu_seconds"),
        max_rss=ending.get("max_rss"),
        output_bytes=ending.get("output_bytes", 0),
    )
    return _move(tx, job.state, finished)


def lose(tx: Transaction, job_id: str, reason: str, pid: int | None, output_bytes: int) -> Job:
    job = queries.by_id(tx, job_id)
    lost = replace(
        job,
        state="lost",
        reason=reason,
        pid=pid,
        finished_at=timestamp(),
        output_bytes=output_bytes,
    )
    return _move(tx, job.state, lost)


def _move(tx: Transaction, old: State | None, job: Job, work: bytes = b"") -> Job:
    kind, at, record = states.event_for(old, job.state), timestamp(), _record(job)
    seq = tx.db.execute(
        "INSERT INTO events (type, at, record) VALUES (?, ?, ?)", (kind, at, record)
    ).lastrowid
    assert seq is not None
    boot_id = BOOT_ID if job.state == "running" else None
    if old is None:
        tx.db.execute(
            "INSERT INTO jobs (id, owner, name, state, work, boot_id, record) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            (job.id, job.owner, job.name, job.state, work, boot_id, record),
        )
    else:
        tx.db.execute(
            "UPDATE jobs SET state = ?, boot_id = ?, unread_seq = ?, record = ? WHERE id = ?",
            (job.state, boot_id, seq if job.done else None, record, job.id),
        )
    tx.events.append(Event(tx.store_id, seq, kind, at, job))
    return job


def _record(job: Job) -> str:
    return msgspec.json.encode(replace(job, dir="")).decode()


def note_leftovers(tx: Transaction, job_id: str, pids: list[int], output_bytes: int) -> Job:
    job = queries.by_id(tx, job_id)
    job = replace(job, leftover_pids=pids, output_bytes=max(output_bytes, job.output_bytes))
    tx.db.execute("UPDATE jobs SET record = ? WHERE id = ?", (_record(job), job_id))
    return job


def pick_up(tx: Transaction, owner: str, key: str, seal: bool) -> Job | None:
    if seal:
        tx.db.execute(
            "INSERT OR IGNORE INTO keys (owner, key, created_at) VALUES (?, ?, ?)",
            (owner, key, timestamp()),
        )
    job_id = tx.value("SELECT job_id FROM keys WHERE owner = ? AND key = ?", owner, key)
    return None if job_id is None else queries.by_id(tx, job_id)


def acknowledge(tx: Transaction, owner: str, ids_or_names: list[str]) -> list[str]:
    """All or none. Returns the ids."""
    jobs = queries.find_all(tx, owner, ids_or_names)
    for job in jobs:
        if job.owner != owner:
            raise Invalid(
                f"Job {job.id} belongs to owner {job.owner!r}. Acknowledge it as that owner.",
                job.id,
            )
        if not job.done:
            raise Invalid(f"Job {job.id} is still {job.state}. Wait for its result first.", job.id)
    tx.db.executemany("UPDATE jobs SET unread_seq = NULL WHERE id = ?", [(j.id,) for j in jobs])
    return [job.id for job in jobs]
