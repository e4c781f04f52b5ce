"""The requests about the daemon as a whole: its queues, schedules, events and idleness."""

import asyncio
import os
from collections import Counter
from typing import TypeVar

from msgspec.structs import replace

from supervisord_agent.files import hold
from supervisord_agent.idle import leftovers
from supervisord_agent.idle.survey import count_unrelayed, decide
from supervisord_agent.store import activity, queries, queues, schedules
from supervisord_agent.store.writer import Transaction
from supervisord_agent.system.processes import PID_NAMESPACE
from supervisord_agent_client import (
    Cleaned,
    CursorInvalid,
    Idle,
    Queue,
    Schedule,
    Status,
    __version__,
)
from supervisord_agent_client.protocol import wire

from .. import troubles
from ..wait_deadline import Deadline
from .table import Call, Daemon, handles, shielded

T = TypeVar("T")

# No event says that a grace period or a leftover process has ended, so an idle wait polls.
_IDLE_RECHECK = 1.0


def _then_dispatch(call: Call, work: asyncio.Future[T]) -> asyncio.Future[T]:
    call.daemon.dispatcher.wake()  # The store runs work in order, so the pass sees the change.
    return work


@handles
async def get_queues(call: Call, op: wire.GetQueues) -> list[Queue]:
    return await call.daemon.store.run(queues.list_queues)


@handles
async def set_queue(call: Call, op: wire.SetQueue) -> Queue:
    return await _then_dispatch(call, call.daemon.store.run(queues.set_paused, op.name, op.paused))


@handles
async def set_slots(call: Call, op: wire.SetSlots) -> Queue:
    return await _then_dispatch(call, call.daemon.store.run(queues.set_slots, op.name, op.slots))


@handles
async def reset_slots(call: Call, op: wire.ResetSlots) -> Queue | None:
    return await _then_dispatch(call, call.daemon.store.run(queues.reset_slots, op.name))


@handles
async def get_schedules(call: Call, op: wire.GetSchedules) -> list[Schedule]:
    return await call.daemon.store.run(schedules.listing, None if op.all_owners else call.owner)


@handles
async def remove_schedule(call: Call, op: wire.RemoveSchedule) -> Schedule:
    return await _then_dispatch(call, call.daemon.store.run(schedules.remove, call.owner, op.name))


@handles
async def replay(call: Call, op: wire.Replay) -> wire.EventPage:
    store = call.daemon.store
    if op.store_id not in (None, store.id):
        raise CursorInvalid(
            f"The cursor is from store {op.store_id}, but this is store {store.id}, so the "
            "database was replaced. Start again from 0."
        )
    if op.since is None:
        return wire.EventPage(store.id, store.seq, [])
    if op.since > store.seq:
        raise CursorInvalid(
            f"The cursor {op.since} is past the newest event, {store.seq}, so it is from "
            "another store or the disk was rolled back. Start again from 0."
        )
    events = await store.run(queries.events_after, op.since)
    return wire.EventPage(store.id, store.seq, events)


@handles
async def idle(call: Call, op: wire.GetIdle) -> Idle:
    store, supervisor = call.daemon.store, call.daemon.supervisor

    def check_and_hold(tx: Transaction, left: leftovers.Leftovers, seq: int) -> Idle | None:
        """One piece of work, so that no job starts between the check and the hold."""
        jobs = activity.measure(tx.db)
        jobs.running.count += supervisor.count_unknown_jobs()
        jobs.unrelayed = count_unrelayed(tx.db, tx.home)
        answer = decide(jobs, left, tx.home, op.strict, op.quiet)
        if answer.idle and activity.task_ended_after(tx.db, seq):
            return None  # It may have left processes that we have not asked about.
        if answer.idle and op.hold:
            return replace(answer, held_until=hold.begin(tx.home, op.hold))
        return answer

    deadline = Deadline(call.wait)
    while True:
        seq = store.seq
        left = await asyncio.to_thread(leftovers.find, str(call.daemon.home))
        if (answer := await store.run(check_and_hold, left, seq)) is None:
            continue
        if answer.idle or deadline.passed:
            return answer
        tasks = (live for live in supervisor.live.values() if not live.job.is_service)
        if task := next((live for live in tasks if live.job.state == "running"), None):
            await deadline.wait(task.changed)
        else:
            await asyncio.sleep(min(_IDLE_RECHECK, deadline.left))


@handles
async def release(call: Call, op: wire.Release) -> None:
    await _then_dispatch(call, call.daemon.store.run(lambda tx: hold.release(tx.home)))


@handles
@shielded
async def activate(call: Call, op: wire.Activate) -> bool:
    return await call.daemon.activate()


@handles
async def clean(call: Call, op: wire.Clean) -> Cleaned:
    return await call.daemon.cleaner.clean(op)


@handles
async def get_status(call: Call, op: wire.GetStatus) -> Status:
    return status(call.daemon)


@handles
async def shutdown(call: Call, op: wire.Shutdown) -> Status:
    call.daemon.shut_down()
    return status(call.daemon)


@handles
async def abandon(call: Call, op: wire.Abandon) -> None:
    """`ControlServer` has already cancelled the request that it names."""


def status(daemon: Daemon) -> Status:
    jobs = [live.job for live in daemon.supervisor.live.values()]
    counts = Counter(job.state for job in jobs)
    return Status(
        pid=os.getpid(),
        version=__version__,
        home=str(daemon.home),
        store_id=daemon.store.id,
        seq=daemon.store.seq,
        running=counts["running"] + daemon.supervisor.count_unknown_jobs(),
        queued=counts["queued"],
        endpoints=daemon.home.endpoints(),
        oldest_cursor=daemon.store.cleaned_seq,
        troubles=troubles.current(jobs),
        pid_namespace=PID_NAMESPACE,
    )
