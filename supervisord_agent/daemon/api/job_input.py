"""The requests that send a job input, or use its terminal."""

import asyncio

from msgspec.structs import replace

from supervisord_agent_client import Invalid, Job, Screen
from supervisord_agent_client.protocol import wire

from ..output.read import output_size
from ..output.renderer import read_screen
from ..output.screen import encode_keys
from ..supervision.live_job import LiveJob
from .table import Call, handles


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
    """As for any send with a known token, the offset is that of the first one."""
    # While the lock is held, input is on its way, and a slow job could keep us waiting for long.
    if token and not live.sending.locked():
        async with live.sending:
            if (offset := await live.recall(token)) is not None:
                return offset
    return await asyncio.to_thread(output_size, live.folder())


@handles
async def resize(call: Call, op: wire.Resize) -> None:
    live = await call.track(op.id)
    _require_terminal(live.job)
    await live.order("resize", wire.new_token(), size=[op.rows, op.columns])


@handles
async def screen(call: Call, op: wire.GetScreen) -> Screen:
    live = await call.track(op.id)
    _require_terminal(live.job)
    return await read_screen(live.folder())


def _require_terminal(job: Job) -> None:
    if not job.pty:
        raise Invalid(f"Job {job.id} has no terminal. Start it with pty.", job.id)
