"""Which queued jobs start next, what the others are waiting for, and changes to either."""

import dataclasses
import shutil
from collections import Counter
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from supervisord_agent.files import hold
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.settings import Settings
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import Invalid, Job, Queue

from . import dependencies, lifecycle, queries, sessions
from .records import DEFAULT_QUEUE, DUE, SERVICES, queue_of
from .writer import Transaction

_MAX_SET_QUEUES = 1000


def _in_force(tx: Transaction) -> Settings:
    """The settings, with the slots that were set live in place of the file's."""
    if changed := tx.memory.slots:
        return dataclasses.replace(tx.settings, queues=tx.settings.queues | changed)
    return tx.settings


def _total_slots(queue: str, settings: Settings) -> int:
    """A queue that was removed runs its remaining jobs one at a time."""
    built_in = queue in (DEFAULT_QUEUE, SERVICES)
    return settings.queues.get(queue, settings.max_running if built_in else 1)


def free_slots(queue: str, running: Counter[str], settings: Settings) -> int:
    left = _total_slots(queue, settings) - running[queue]
    if queue != SERVICES:
        left = min(left, settings.max_running - running.total() + running[SERVICES])
    return max(0, left)


def _unknown_queue(name: str, settings: Settings) -> Invalid:
    known = ", ".join(dict.fromkeys([DEFAULT_QUEUE, *settings.queues]))
    return Invalid(
        f"There is no queue {name!r}, only {known}. Make it with `sva queue set NAME --slots N`."
    )


def check_known(tx: Transaction, name: str | None) -> None:
    if name not in (None, DEFAULT_QUEUE) and name not in (settings := _in_force(tx)).queues:
        raise _unknown_queue(name, settings)


def has_room_for(tx: Transaction, job: Job) -> bool:
    """A new job never overtakes a queued job that could take the slot."""
    queue, memory = queue_of(job), tx.memory
    if not free_slots(queue, memory.running, _in_force(tx)) or queue in memory.paused:
        return False
    return bool(job.is_service or tx.embargo) or not any(_startable(tx))


def refuse_under_embargo(tx: Transaction) -> None:
    """This daemon may not start stored work, so a daemon in other surroundings would run it."""
    if tx.embargo:
        raise Invalid(f"No job can be queued, retried or scheduled here, because {tx.embargo}.")


def is_held(tx: Transaction) -> bool:
    """Whether a hold is in force. If none is, none can begin until the transaction ends."""
    return not tx.until_the_end.enter_context(hold.permit(tx.home))


def _startable(tx: Transaction) -> Iterator[str]:
    """The jobs to start, by priority and then by age."""
    if not (with_jobs := {queue for queue, count in tx.memory.queued.items() if count}):
        return
    tx.db.execute(f"UPDATE waiting SET {DUE} WHERE due_at > '' AND due_at <= ?", (timestamp(),))
    running = tx.memory.running.copy()
    candidates, settings = [], _in_force(tx)
    for queue in with_jobs - tx.memory.paused:
        candidates += tx.db.execute(
            "SELECT -priority, position, job_id, queue FROM waiting "
            f"WHERE blockers = 0 AND {DUE} AND queue = ? ORDER BY priority DESC, position LIMIT ?",
            (queue, free_slots(queue, running, settings)),
        ).fetchall()
    for _, _, job_id, queue in sorted(candidates):
        if free_slots(queue, running, settings):
            running[queue] += 1
            yield job_id


def fill_slots(tx: Transaction) -> bool:
    """Start queued jobs in the free slots. Returns false if a hold prevents that."""
    due = list(_startable(tx))
    if due and is_held(tx):
        return False
    for job_id in due:
        queued = queries.by_id(tx, job_id)
        job = replace(queued, state="running", reason=None, due_at=None, started_at=timestamp())
        stored = "SELECT script, launch_spec FROM launch_specs WHERE job_id = ?"
        write_start_file(tx, job, *tx.db.execute(stored, (job_id,)).fetchone())
        lifecycle.move(tx, job)
    return True


def write_start_file(tx: Transaction, job: Job, script: bytes, launch_spec: bytes) -> None:
    # No keeper hears of the start file before the commit, so a rollback can delete it.
    folder = JobFolder(tx.home, job.id, job.attempt)
    tx.undo.append(partial(shutil.rmtree, folder.path, ignore_errors=True))
    folder.prepare(script, sessions.with_inheritance(tx, job, launch_spec))


def explain(tx: Transaction, jobs: list[Job]) -> dict[str, str]:
    """What each of these queued jobs waits for."""
    held, limits = is_held(tx), _in_force(tx).queues

    def wait_of(job: Job) -> str:
        if tx.embargo:
            return f"your go-ahead, because {tx.embargo}"
        if other_jobs := dependencies.explain(tx, job):
            return other_jobs
        if job.due_at is not None and job.due_at > timestamp():
            again = "restart" if job.restart else "retry"
            return f"its {'start' if job.attempt == 1 else again} at {job.due_at[:19]}Z"
        if (queue := queue_of(job)) in tx.memory.paused:
            return f"the queue {queue!r} to be resumed"
        if held:
            return "the end of the hold for pausing this machine"
        if queue in limits and tx.memory.running[queue] >= limits[queue]:
            return f"a slot in the queue {queue!r}, which has {limits[queue]}"
        return f"a slot, of the {tx.settings.max_running} that max_running allows"

    return {job.id: wait_of(job) for job in jobs}


def list_queues(tx: Transaction) -> list[Queue]:
    return list(_by_name(tx).values())


def _by_name(tx: Transaction) -> dict[str, Queue]:
    """A queue that was removed is there for as long as it has jobs."""
    settings, memory, found = _in_force(tx), tx.memory, {}
    for name in DEFAULT_QUEUE, *settings.queues, *(memory.running + memory.queued):
        counts = _total_slots(name, settings), memory.running[name], memory.queued[name]
        found[name] = Queue(name, *counts, name in memory.paused, overridden=name in memory.slots)
    found.pop(SERVICES, None)
    return found


def set_paused(tx: Transaction, name: str, paused: bool) -> Queue:
    if name not in _by_name(tx):
        raise _unknown_queue(name, _in_force(tx))
    if paused:
        tx.db.execute("INSERT OR IGNORE INTO paused VALUES (?)", (name,))
    else:
        tx.db.execute("DELETE FROM paused WHERE queue = ?", (name,))
    tx.remember_queues()
    return _by_name(tx)[name]


def set_slots(tx: Transaction, name: str, count: int) -> Queue:
    if not name.isprintable():
        raise Invalid(f"A queue's name must be printable, and {name!r} is not. Choose another.")
    if len(tx.memory.slots.keys() | {name}) > _MAX_SET_QUEUES:
        raise Invalid(f"{_MAX_SET_QUEUES:,} queues have been set, the limit. Reset one.")
    tx.db.execute(
        "INSERT INTO queue_slots VALUES (?, ?) "
        "ON CONFLICT (queue) DO UPDATE SET slots = excluded.slots",
        (name, count),
    )
    tx.remember_queues()
    return _by_name(tx)[name]


def reset_slots(tx: Transaction, name: str) -> Queue | None:
    """`None` if there is no such queue afterwards. That is no error, so a client can ask again."""
    tx.db.execute("DELETE FROM queue_slots WHERE queue = ?", (name,))
    tx.remember_queues()
    if (queue := _by_name(tx).get(name)) is None:  # A new one of this name must not begin paused.
        tx.db.execute("DELETE FROM paused WHERE queue = ?", (name,))
        tx.remember_queues()
    return queue


def set_priority(tx: Transaction, job_id: str, priority: int) -> None:
    """The job keeps its age, and its retries and restarts have the new priority too."""
    job = queries.by_id(tx, job_id)
    if job.priority == priority:  # By the time that a client asks again, the job may have started.
        return
    if job.state != "queued":
        raise Invalid(
            f"Job {job.id} is no longer queued ({job.state}), so its priority has no effect.",
            job.id,
        )
    tx.db.execute("UPDATE waiting SET priority = ? WHERE job_id = ?", (priority, job.id))
    lifecycle.amend(tx, replace(job, priority=priority))
