"""Which queued jobs start next, what the others are waiting for, and changes to either."""

import dataclasses
import shutil
from collections import Counter
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from supervisord_agent.files import hold
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.rules import states
from supervisord_agent.settings import Settings
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import Invalid, Job, Queue

from . import dependencies, lifecycle, queries
from .records import DEFAULT_QUEUE, DUE, SERVICES, queue_of
from .writer import Transaction

_NEXT_IN_LINE = f"FROM waiting WHERE blockers = 0 AND {DUE}"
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


def may_start_at_once(tx: Transaction, job: Job) -> bool:
    """A new job never overtakes a queued job that could take the slot."""
    queue, memory = queue_of(job), tx.memory
    if not free_slots(queue, memory.running, _in_force(tx)) or queue in memory.paused:
        return False
    if not (job.is_service or tx.embargo) and any(_startable(tx)):
        return False
    return not is_held(tx)


def refuse_under_embargo(tx: Transaction) -> None:
    """Work that is stored now would be started by a daemon in other surroundings."""
    if tx.embargo:
        raise Invalid(f"No job can be queued, retried or scheduled here, because {tx.embargo}.")


def is_held(tx: Transaction) -> bool:
    """Whether a hold is in force. If none is, none can begin until the transaction ends."""
    return not tx.until_the_end.enter_context(hold.permit(tx.home))


def _startable(tx: Transaction) -> Iterator[str]:
    """The jobs to start, by priority and then by age."""
    if not tx.memory.queued:
        return
    running = tx.memory.running.copy()
    tx.db.execute(f"UPDATE waiting SET {DUE} WHERE due_at > '' AND due_at <= ?", (timestamp(),))
    if not (with_jobs := list(_queues_with_due_jobs(tx))):
        return
    candidates, settings = [], _in_force(tx)
    for queue in set(with_jobs) - tx.memory.paused:
        candidates += tx.db.execute(
            f"SELECT -priority, position, job_id, queue {_NEXT_IN_LINE} "
            "AND queue = ? ORDER BY priority DESC, position LIMIT ?",
            (queue, free_slots(queue, running, settings)),
        ).fetchall()
    for _, _, job_id, queue in sorted(candidates):
        if free_slots(queue, running, settings):
            running[queue] += 1
            yield job_id


def _queues_with_due_jobs(tx: Transaction) -> Iterator[str]:
    """One step through the index for each queue. DISTINCT would take one for each job."""
    queue = tx.value(f"SELECT min(queue) {_NEXT_IN_LINE}")
    while queue is not None:
        yield queue
        queue = tx.value(f"SELECT min(queue) {_NEXT_IN_LINE} AND queue > ?", queue)


def fill_slots(tx: Transaction) -> bool:
    """Start queued jobs in the free slots. Returns false if a hold prevents that."""
    due = list(_startable(tx))
    if due and is_held(tx):
        return False
    for job_id in due:
        queued = queries.by_id(tx, job_id)
        job = replace(queued, state="running", reason=None, due_at=None, started_at=timestamp())
        stored = tx.db.execute(
            "SELECT script, launch_spec FROM launch_specs WHERE job_id = ?", (job_id,)
        )
        write_start_file(tx, job, *stored.fetchone())
        tx.db.execute("DELETE FROM waiting WHERE job_id = ?", (job_id,))
        if not states.keeps_launch_spec(job):
            lifecycle.drop_launch_spec(tx, job_id)
        lifecycle.move(tx, job)
    return True


def write_start_file(tx: Transaction, job: Job, script: bytes, launch_spec: bytes) -> None:
    # No keeper hears of the start file before the commit, so a rollback can delete it.
    folder = JobFolder(tx.home, job.id, job.attempt)
    tx.undo.append(partial(shutil.rmtree, folder.path, ignore_errors=True))
    folder.prepare(script, launch_spec)


def explain(tx: Transaction, jobs: list[Job]) -> dict[str, str]:
    """What each of these queued jobs waits for."""
    running, paused, held = tx.memory.running, tx.memory.paused, is_held(tx)
    limits = _in_force(tx).queues

    def wait_of(job: Job) -> str:
        if tx.embargo:
            return f"your go-ahead, because {tx.embargo}"
        queue = queue_of(job)
        if other_jobs := dependencies.explain(tx, job):
            return other_jobs
        if job.due_at is not None and job.due_at > timestamp():
            return f"{states.next_start(job)} at {job.due_at[:19]}Z"
        if queue in paused:
            return f"the queue {queue!r} to be resumed"
        if held:
            return "the end of the hold for pausing this machine"
        if queue in limits and running[queue] >= limits[queue]:
            return f"a slot in the queue {queue!r}, which has {limits[queue]}"
        return f"a slot, of the {tx.settings.max_running} that max_running allows"

    return {job.id: wait_of(job) for job in jobs}


def list_queues(tx: Transaction) -> list[Queue]:
    """A queue that was removed is listed for as long as it has jobs."""
    settings, changed = _in_force(tx), tx.memory.slots
    running, paused = +tx.memory.running, tx.memory.paused
    queued = Counter(dict(tx.db.execute("SELECT queue, count(*) FROM waiting GROUP BY queue")))
    names = dict.fromkeys([DEFAULT_QUEUE, *settings.queues, *running, *queued])
    return [
        Queue(
            name,
            _total_slots(name, settings),
            running[name],
            queued[name],
            paused=name in paused,
            overridden=name in changed,
        )
        for name in names
        if name != SERVICES
    ]


def _find(tx: Transaction, name: str) -> Queue | None:
    return next((queue for queue in list_queues(tx) if queue.name == name), None)


def _get(tx: Transaction, name: str) -> Queue:
    if (queue := _find(tx, name)) is None:
        raise _unknown_queue(name, _in_force(tx))
    return queue


def set_paused(tx: Transaction, name: str, paused: bool) -> Queue:
    queue = _get(tx, name)
    if paused:
        tx.db.execute("INSERT OR IGNORE INTO paused VALUES (?)", (name,))
    else:
        tx.db.execute("DELETE FROM paused WHERE queue = ?", (name,))
    tx.remember_queues()
    return replace(queue, paused=paused)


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
    return _get(tx, name)


def reset_slots(tx: Transaction, name: str) -> Queue | None:
    """`None` if there is no such queue afterwards. That is no error, so a client can ask again."""
    tx.db.execute("DELETE FROM queue_slots WHERE queue = ?", (name,))
    tx.remember_queues()
    if (queue := _find(tx, name)) is None:  # A new queue of this name must not begin paused.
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
