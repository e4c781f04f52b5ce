"""The requests that act on an unfinished job: they stop it, steer it, or use its input."""

import asyncio
from signal import SIGINT

from msgspec.structs import replace

from supervisord_agent.files.formats import Cancellation
from supervisord_agent.keeper.protocol import STEERING
from supervisord_agent.store import queues
from supervisord_agent_client import Invalid, Job, Screen
from supervisord_agent_client.protocol import wire

from ..output.read import output_size
from ..output.renderer import read_screen
from ..output.screen import encode_keys
from ..supervision.live_job import LiveJob, Message
from .table import Call, handles, shielded


@handles
@shielded
async def cancel(call: Call, op: wire.Cancel) -> Job:
    if op.interrupt and op.signal is not None:
        raise Invalid("interrupt and signal each say what comes before TERM. Give only one.")
    live = await call.track(op.id)
    is_spawned = live.job.state == "running" and live.pid is not None
    if op.signal is not None and is_spawned and live.keeper_level < STEERING:
        raise _older_keeper(live.job, "give it a first signal. Signal it, and then cancel it")
    cancellation = cancellation_of(call, live.job, op.by, op.reason)
    first_step = {"signal": op.signal, "interrupt": op.interrupt}
    job = await call.daemon.supervisor.cancel(live, op.grace, cancellation, first_step)
    return await call.daemon.views.one(job)


def cancellation_of(
    call: Call, job: Job, by: str | None = None, reason: str | None = None
) -> Cancellation:
    """A caller that gives no name is named by its owner, unless that is the job's owner too."""
    cancellation = Cancellation(reason=reason) if reason else Cancellation()
    if by or call.owner != job.owner:
        cancellation["by"] = by or f"owner {call.owner!r}"
    return cancellation


@handles
async def signal(call: Call, op: wire.Signal) -> Job:
    live = await call.track(op.id)
    await _signal(live, op.token or wire.new_token(), signal=op.signal)
    return await call.daemon.views.one(live.job)


async def press_ctrl_c(call: Call, live: LiveJob, token: str) -> Message | None:
    """For a job with no terminal. Returns the keeper's answer, unless the job ended first."""
    cancellation = cancellation_of(call, live.job)  # A pipeline ends with it.
    return await _signal(live, token, signal=SIGINT, ctrl_c=True, cancellation=cancellation)


async def _signal(live: LiveJob, token: str, **fields: object) -> Message | None:
    if live.job.state == "queued":
        raise Invalid(
            f"Job {live.job.id} is queued, so it has no process. Wait for it, or cancel it.",
            live.job.id,
        )
    return await live.order_once("signal", token, **fields)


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


@handles
async def send(call: Call, op: wire.Send) -> Job:
    live = await call.track(op.id)
    job = live.job
    if not job.stdin:
        raise Invalid(f"Job {job.id} takes no input. Start it with stdin or pty.", job.id)
    if not (op.data or op.keys or op.eof):
        return replace(job, output_bytes=await _offset_without_sending(live, op.token))
    async with live.sending:  # One at a time keeps the order, and cannot fill the keeper's socket.
        data = op.data
        if op.keys:
            data += await asyncio.to_thread(encode_keys, op.keys, job, live.folder())
        live.mid_line = not op.eof and not set(data) & set(b"\r\n\x03\x04")
        token = op.token or wire.new_token()
        answer = await live.order_once("send", token, hex=data.hex(), eof=op.eof)
    if answer is not None and answer["offset"] is not None:
        return replace(live.job, pid=live.pid, output_bytes=answer["offset"])
    if not data:
        return live.job
    if answer is not None:
        refusal = "did not take this, as its input was closed"
    elif live.job.state == "lost":
        refusal = "has ended as lost, and nobody knows whether it took this"
    elif job.done:
        refusal = "has ended, so it takes no input"
    else:
        refusal = "did not take this, as it ended first"
    raise Invalid(f"Job {job.id} {refusal}. Restart it.", job.id)


async def _offset_without_sending(live: LiveJob, token: str | None) -> int:
    """The offset at which the job took the input with this token, or else the output's size."""
    # While the lock is held, input is on its way, and a slow job could keep us waiting for long.
    if token and not live.sending.locked():
        async with live.sending:
            if (offset := await live.recall(token)) is not None:
                return offset
    return await asyncio.to_thread(output_size, live.folder())


@handles
async def resize(call: Call, op: wire.Resize) -> None:
    live = await _with_terminal(call, op.id)
    await live.order("resize", wire.new_token(), size=[op.rows, op.columns])


@handles
async def screen(call: Call, op: wire.GetScreen) -> Screen:
    return await read_screen((await _with_terminal(call, op.id)).folder())


async def _with_terminal(call: Call, id_or_name: str) -> LiveJob:
    if not (live := await call.track(id_or_name)).job.pty:
        raise Invalid(f"Job {live.job.id} has no terminal. Start it with pty.", live.job.id)
    return live
