"""The requests that find jobs, and wait for them."""

import asyncio

from msgspec.structs import replace

from supervisord_agent.idle import leftovers
from supervisord_agent.store import admission, lifecycle, queries
from supervisord_agent_client import Invalid, Job
from supervisord_agent_client.protocol import wire

from ..output import artifacts
from ..output.masking import NO_MASK, Mask
from ..supervision import readiness
from ..supervision.live_job import LiveJob
from ..wait_deadline import Deadline
from .table import Call, handles


@handles
async def resolve(call: Call, op: wire.Resolve) -> list[str]:
    return [job.id for job in await call.daemon.store.run(queries.find_all, call.owner, op.ids)]


@handles
async def find(call: Call, op: wire.Find) -> Job:
    return await call.daemon.store.run(queries.find_loosely, call.owner, op.id)


@handles
async def pick_up(call: Call, op: wire.PickUp) -> Job | None:
    found = await call.daemon.store.run(admission.pick_up, call.owner, op.key, op.seal)
    return found and await outcome(call, found)


@handles
async def list_jobs(call: Call, op: wire.List) -> list[Job]:
    among, store = None, call.daemon.store
    if op.with_leftovers:
        among = set(await asyncio.to_thread(leftovers.find, str(call.daemon.home)))
    read = store.read_aside if queries.may_read_the_history(op) else store.read
    jobs = await read(queries.list_jobs, call.owner, op, among)
    return await call.daemon.views.many(jobs, measured=not op.without_usage)


@handles
async def download(call: Call, op: wire.Download) -> bytes:
    return await artifacts.read((await call.track(op.id)).job, op)


@handles
async def wait(call: Call, op: wire.Wait) -> Job:
    if not op.ids:
        raise Invalid("There is nothing to wait for. Give at least one job id.")
    jobs = await call.daemon.supervisor.track(call.owner, op.ids)
    if call.wait != 0 and not op.or_input:
        for live in jobs:
            if live.attendant == call.caller.connection:  # It wants the result, not the output.
                live.expect_no_reader()
    live = await _first(jobs, call.wait, op.or_input)
    return await call.daemon.views.one(live.job, live.small_output, measured=True)


async def outcome(call: Call, job: Job) -> Job:
    """The job once it has ended, or as it is when the call's wait runs out."""
    live = await _first([await call.daemon.supervisor.current(job)], call.wait)
    return await call.daemon.views.one(live.job, live.small_output)


async def _first(jobs: list[LiveJob], wait: float | None, or_input: bool = False) -> LiveJob:
    """The job that finished first. Failing that, one that asks for input, or the first one."""
    deadline = Deadline(wait)
    while True:
        if finished := [live for live in jobs if live.job.done]:
            return min(finished, key=lambda live: live.job.finished_at or "")
        if or_input and (asking := [live for live in jobs if live.job.needs_input]):
            return asking[0]
        if deadline.passed:
            return jobs[0]
        await deadline.wait(*(live.changed if or_input else live.ended for live in jobs))


@handles
async def check_ready(call: Call, op: wire.CheckReady) -> None:
    await readiness.parse(op)


@handles
async def await_ready(
    call: Call, op: wire.WaitReady, mask: Mask = NO_MASK, *, gives_up_early: bool = False
) -> Job:
    live, views = await call.track(op.id), call.daemon.views
    has_conditions = op.log or op.port or op.http
    if not has_conditions:
        op = replace(readiness.own_conditions(live.job), status=op.status, fail=op.fail)
    why_not = await readiness.wait_ready(
        live, op, call.wait, mask=mask, gives_up_early=gives_up_early
    )
    if why_not is not None:
        return await views.one(replace(live.job, ready=False, reason=why_not))
    if live.job.ready_when and (has_conditions or op.status or not live.is_up):
        # Only the service's own conditions may start the jobs that wait for it.
        return await views.one(replace(live.job, ready=True), measured=True)
    job = await call.daemon.store.run(lifecycle.note_ready, live.job.id, live.job.attempt)
    return await views.one(job, measured=True)
