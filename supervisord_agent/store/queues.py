"""Which queued jobs start next, and what the others are waiting for."""

import shutil
from collections import Counter
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from supervisord_agent.files import hold
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.rules import slots, states
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import Invalid, Job, Queue

from . import lifecycle, queries
from .schema import STARTABLE, UNBLOCKED, UNFINISHED
from .writer import Transaction

_ANYTHING_IN_THE_WAY = (
    f"SELECT 1 FROM jobs WHERE {UNFINISHED} UNION ALL SELECT 1 FROM paused LIMIT 1"
)


def may_start_at_once(tx: Transaction, job: Job) -> bool:
    """A new job never overtakes a queued job that could take the slot."""
    queue = slots.queue_of(job)
    if tx.value(_ANYTHING_IN_THE_WAY):
        running = queries.running(tx)
        if not slots.free(queue, running, tx.settings) or queue in _paused(tx):
            return False
        if not (job.is_service or tx.embargo) and next(_startable(tx, running), None) is not None:
            return False
    return not is_held(tx)


def refuse_under_embargo(tx: Transaction) -> None:
    """Work that is stored now would be started by a daemon in other surroundings."""
    if tx.embargo:
        raise Invalid(f"No job can be queued, retried or scheduled here, because {tx.embargo}.")


def is_held(tx: Transaction) -> bool:
    """Whether a hold is in force. If none is, none can begin until the transaction ends."""
    return not tx.until_the_end.enter_context(hold.permit(tx.home))


def _paused(tx: Transaction) -> set[str]:
    return {queue for (queue,) in tx.db.execute("SELECT queue FROM paused")}


def _startable(tx: Transaction, running: Counter[str]) -> Iterator[str]:
    """The jobs to start, by priority and then by age. Each is added to `running`."""
    candidates = []
    for (queue,) in tx.db.execute(
        f"SELECT DISTINCT queue FROM waiting WHERE {UNBLOCKED}"
    ).fetchall():
        candidates += tx.db.execute(
            f"SELECT -priority, position, job_id, queue FROM waiting WHERE {STARTABLE} "
            "AND queue = ? ORDER BY priority DESC, position LIMIT ?",
            (timestamp(), queue, slots.free(queue, running, tx.settings)),
        ).fetchall()
    for _, _, job_id, queue in sorted(candidates):
        if slots.free(queue, running, tx.settings):
            running[queue] += 1
            yield job_id


def fill_slots(tx: Transaction) -> bool:
    """Start queued jobs in the free slots. Returns false if a hold prevents that."""
    due = list(_startable(tx, queries.running(tx)))
    if due and is_held(tx):
        return False
    for job_id in due:
        queued = queries.by_id(tx, job_id)
        job = replace(queued, state="running", reason=None, due_at=None, started_at=timestamp())
        stored = tx.db.execute("SELECT script, ticket FROM tickets WHERE job_id = ?", (job_id,))
        write_start_file(tx, job, *stored.fetchone())
        tx.db.execute("DELETE FROM waiting WHERE job_id = ?", (job_id,))
        if not states.keeps_launch_spec(job):
            lifecycle.drop_launch_spec(tx, job_id)
        lifecycle.move(tx, queued.state, job)
    return True


def write_start_file(tx: Transaction, job: Job, script: bytes, launch_spec: bytes) -> None:
    # No keeper hears of the start file before the commit, so a rollback can delete it.
    folder = JobFolder(tx.home, job.id, job.attempt)
    tx.undo.append(partial(shutil.rmtree, folder.path, ignore_errors=True))
    folder.prepare(script, launch_spec)


def explain(tx: Transaction, jobs: list[Job]) -> dict[str, str]:
    """What each of these queued jobs waits for."""
    running, paused, held = queries.running(tx), _paused(tx), is_held(tx)

    def wait_of(job: Job) -> str:
        if tx.embargo:
            return f"another daemon, because {tx.embargo}"
        queue = slots.queue_of(job)
        blockers = [
            earlier
            for earlier in job.after
            if tx.value(
                "SELECT 1 FROM dependencies WHERE after_id = ? AND job_id = ?", earlier, job.id
            )
        ]
        if blockers:
            more = f" and {len(blockers) - 3} more" * (len(blockers) > 3)
            return f"the success of {queries.names_of(tx, blockers[:3])}{more}"
        if job.due_at is not None and job.due_at > timestamp():
            return f"{'its retry' if job.attempt > 1 else 'its start'} at {job.due_at[:19]}Z"
        if queue in paused:
            return f"the queue {queue!r} to be resumed"
        if held:
            return "the end of the hold for pausing this machine"
        if queue in tx.settings.queues and running[queue] >= tx.settings.queues[queue]:
            return f"a slot in the queue {queue!r}, which has {tx.settings.queues[queue]}"
        return f"a slot, of the {tx.settings.max_running} that max_running allows"

    return {job.id: wait_of(job) for job in jobs}


def list_queues(tx: Transaction) -> list[Queue]:
    """A queue that was removed from the settings is listed for as long as it has jobs."""
    running, paused = queries.running(tx), _paused(tx)
    queued = Counter(dict(tx.db.execute("SELECT queue, count(*) FROM waiting GROUP BY queue")))
    names = dict.fromkeys([slots.DEFAULT_QUEUE, *tx.settings.queues, *running, *queued])
    return [
        Queue(name, slots.total(name, tx.settings), running[name], queued[name], name in paused)
        for name in names
        if name != slots.SERVICES
    ]


def set_paused(tx: Transaction, name: str, paused: bool) -> Queue:
    known = {queue.name: queue for queue in list_queues(tx)}
    if name not in known:
        raise slots.unknown_queue(name, tx.settings)
    if paused:
        tx.db.execute("INSERT OR IGNORE INTO paused VALUES (?)", (name,))
    else:
        tx.db.execute("DELETE FROM paused WHERE queue = ?", (name,))
    return replace(known[name], paused=paused)
