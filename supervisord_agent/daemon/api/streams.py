"""The requests that read or search a job's output, or send it input."""

import asyncio

from msgspec.structs import replace

from supervisord_agent_client import Invalid, Job, Matches, Screen, wire

from ..output.read import Slice, output_size, read_slice
from ..output.renderer import read_screen
from ..output.screen import encode_keys
from ..output.search import Pattern
from ..supervision.live_job import LiveJob
from ..wait_deadline import Deadline


async def read(live: LiveJob, op: wire.Read, wait: float | None) -> wire.Piece:
    job = live.job
    if op.stream == "stderr" and job.stderr == "merged":
        raise Invalid(
            f"Job {job.id} has its stderr merged into its output. Read the output, or start "
            "jobs with stderr set to separate."
        )
    attempt, deadline = op.attempt or job.attempt, Deadline(wait)
    if attempt > job.attempt:
        raise Invalid(f"Job {job.id} has had no attempt {attempt}. Read one up to {job.attempt}.")
    while True:
        # Note the state before reading, so that "done" never comes with output still missing.
        changed, retried = live.changed, live.job.attempt > attempt
        done = retried or live.job.done
        found = Slice(op.offset, b"", 0)
        with live.reading_output(attempt):
            folder = live.folder(attempt)
            found = await asyncio.to_thread(read_slice, folder, op.stream, op.offset, op.limit)
        if found.size > op.offset or done or deadline.passed:
            return wire.Piece(
                data=found.data,
                next_offset=found.offset + len(found.data),
                dropped=found.offset - op.offset,
                size=found.size,
                done=done,
                attempt=attempt,
                retried=retried,
            )
        live.watch(op.stream, op.offset)
        await deadline.wait(changed)


async def search(live: LiveJob, op: wire.Search, wait: float | None) -> Matches:
    pattern = await Pattern.compile("pattern", op.pattern)
    deadline, offset, attempt = Deadline(wait), op.offset, live.job.attempt
    while True:
        changed, job = live.changed, live.job
        if job.attempt != attempt:
            offset, attempt = 0, job.attempt
        matches, seen = await live.search(pattern, offset, op.limit)
        if matches.lines or job.done or deadline.passed:
            return matches
        offset = matches.next_offset
        live.watch("output", seen)
        await deadline.wait(changed)


async def send(live: LiveJob, op: wire.Send) -> Job:
    job = live.job
    if not job.stdin:
        raise Invalid(f"Job {job.id} takes no input. Start it with stdin or pty.", job.id)
    if not (op.data or op.keys or op.eof):
        return replace(job, output_bytes=await asyncio.to_thread(output_size, live.folder()))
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


async def resize(live: LiveJob, op: wire.Resize) -> None:
    _require_terminal(live.job)
    await live.order("resize", wire.new_token(), size=[op.rows, op.columns])


async def screen(live: LiveJob) -> Screen:
    _require_terminal(live.job)
    return await read_screen(live.folder())


def _require_terminal(job: Job) -> None:
    if not job.pty:
        raise Invalid(f"Job {job.id} has no terminal. Start it with pty.", job.id)
