"""The requests that change how an unfinished job goes on, or stop it."""

import asyncio

from msgspec.structs import replace

from supervisord_agent.keeper.protocol import STEERING
from supervisord_agent.store import queues
from supervisord_agent_client import Invalid, Job
from supervisord_agent_client.protocol import wire

from ..supervision.live_job import LiveJob
from .table import Call, handles, shielded


@handles
@shielded
async def cancel(call: Call, op: wire.Cancel) -> Job:
    live = await call.track(op.id)
    if op.signal is not None:
        _check_first_signal(live)
    job = await call.daemon.supervisor.cancel(live, op.grace, op.signal)
    return await call.daemon.views.one(job)


@handles
async def signal(call: Call, op: wire.Signal) -> Job:
    live = await call.track(op.id)
    if live.job.state == "queued":
        raise Invalid(
            f"Job {live.job.id} is queued, so it has no process. Wait for it, or cancel it.",
            live.job.id,
        )
    await live.order_once("signal", op.token or wire.new_token(), signal=op.signal)
    return await call.daemon.views.one(live.job)


@handles
async def pause(call: Call, op: wire.Pause) -> Job:
    return await call.daemon.views.one(await _set_paused(await call.track(op.id), True))


@handles
async def resume(call: Call, op: wire.Resume) -> Job:
    return await call.daemon.views.one(await _set_paused(await call.track(op.id), False))


async def _set_paused(live: LiveJob, paused: bool) -> Job:
    """The keeper decides, since it has the time limit. Its report is stored before it answers."""
    while not (job := live.job).done:
        if job.state == "running" and live.pid is None:
            await asyncio.shield(live.changed)
        elif job.state == "running" and live.keeper_level >= STEERING:
            if (answer := await live.order("pause", wire.new_token(), paused=paused)) is None:
                continue
            if answer["refusal"]:
                raise Invalid(f"Job {job.id} was not paused: {answer['refusal']}", job.id)
            break
        elif not paused:
            break
        elif job.state == "queued":
            raise Invalid(
                f"Job {job.id} is queued, so it has no process to pause. Pause its queue, lower "
                "its priority, or cancel it.",
                job.id,
            )
        else:
            raise _older_keeper(job, "pause it. Let it finish, or restart it")
    return live.job


def _check_first_signal(live: LiveJob) -> None:
    if live.job.state == "running" and live.pid is not None and live.keeper_level < STEERING:
        raise _older_keeper(live.job, "give it a first signal. Signal it, and then cancel it")


def _older_keeper(job: Job, lack: str) -> Invalid:
    return Invalid(f"Job {job.id} runs under an older sva, which cannot {lack}.", job.id)


@handles
@shielded
async def set_priority(call: Call, op: wire.SetPriority) -> Job:
    live = await call.track(op.id)
    await call.daemon.store.run(queues.set_priority, live.job.id, op.priority)
    if not live.job.done:  # No event will update the live job.
        live.update(replace(live.job, priority=op.priority))
    return await call.daemon.views.one(live.job)
