"""The requests that read or search a job's output."""

import asyncio
import shlex

from msgspec.structs import replace

from supervisord_agent.store import queries
from supervisord_agent_client import CursorInvalid, Excerpt, Invalid, Job, Matches
from supervisord_agent_client.protocol import wire

from ..output import excerpts
from ..output.masking import NO_MASK, Mask
from ..output.read import Log, read_slice
from ..output.search import Pattern
from ..supervision.live_job import LiveJob
from ..wait_deadline import Deadline
from ..worker import Worker
from .table import Call, handles

_MOST_MATCHES = 100
_NO_OUTPUT = Excerpt(offset=0, next_offset=0, size=0)
# A stopping daemon cancels `pace` requests too. It must exit before it forgets their readers.
_LEAST_LINGER = 1.0

# Scans can take seconds, so they do not share a GIL with the tails that every reply waits for.
_scanner = Worker("sva-scan")


@handles
async def read(call: Call, op: wire.Read) -> wire.Piece:
    return await read_from(await call.track(op.id), op, call.wait)


async def read_from(live: LiveJob, op: wire.Read, wait: float | None) -> wire.Piece:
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
        offset, data, size = op.offset, b"", 0
        with live.reading_output(attempt):
            part = live.folder(attempt), op.stream, op.offset, op.limit
            offset, data, size = await asyncio.to_thread(read_slice, *part)
        if job.done and (op.stream, attempt) == ("output", job.attempt):
            # The file can be short with no record of a hole, as after a power cut.
            offset = max(offset, job.output_bytes) if offset >= size else offset
            size = max(size, job.output_bytes)
        if size > op.offset or done or deadline.passed:
            return wire.Piece(
                data=data,
                next_offset=offset + len(data),
                dropped=offset - op.offset,
                size=size,
                done=done,
                attempt=attempt,
                retried=retried,
            )
        live.watch(op.stream, op.offset)
        await deadline.wait(changed)


@handles
async def pace(call: Call, op: wire.Pace) -> None:
    """A reader holds one of these open while it lives. It is answered when the next one comes."""
    readers, key, has_moved_on = call.daemon.readers, (op.id, op.token), asyncio.Event()

    def tell_keeper() -> None:
        if (live := call.daemon.supervisor.live.get(op.id)) is not None:
            ops = (each for each, _ in readers.values() if each.id == op.id)
            places = ((each.attempt, each.offset) for each in ops if each.stream == op.stream)
            live.pace(op.stream, min(places, default=None))

    def forget() -> None:
        if not has_moved_on.is_set():
            del readers[key]
            tell_keeper()

    if key in readers:
        earlier, is_replaced = readers[key]
        if (earlier.attempt, earlier.offset) > (op.attempt, op.offset):
            return
        is_replaced.set()
    readers[key] = op, has_moved_on
    tell_keeper()
    try:
        with call.daemon.cleaner.sparing(op.id):
            await has_moved_on.wait()
    except asyncio.CancelledError:
        asyncio.get_running_loop().call_later(max(_LEAST_LINGER, op.linger), forget)
        raise


@handles
async def search(call: Call, op: wire.Search) -> Matches:
    live = await call.track(op.id)
    pattern = await Pattern.compile("pattern", op.pattern)
    deadline, offset, attempt = Deadline(call.wait), op.offset, live.job.attempt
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


@handles
async def excerpt(call: Call, op: wire.GetExcerpt) -> Excerpt:
    return await excerpt_of(await call.track(op.id), op)


@handles
async def lines(call: Call, op: wire.GetLines) -> Excerpt:
    return await lines_of(await call.track(op.id), op)


@handles
async def mask_text(call: Call, op: wire.Mask) -> str:
    owner = None if op.all_owners else call.owner
    mask = await call.daemon.supervisor.secrets.of(owner, environment=op.env)
    return await asyncio.to_thread(mask.text, op.text)


@handles
async def mask_quotes(call: Call, op: wire.MaskQuotes) -> list[str]:
    """The files that a command names are searched for secrets, so this names the quoted ones."""
    job = replace((await call.track(op.id)).job, command=shlex.join(["cat", *op.paths]))
    mask = await call.daemon.supervisor.secrets.of(call.owner, job, environment=op.env)
    return await asyncio.to_thread(mask.apply, op.texts)


@handles
async def mask_job(call: Call, op: wire.MaskJob) -> Job:
    secrets, views = call.daemon.supervisor.secrets, call.daemon.views
    if op.seq is None:
        (job,) = await views.many([(await call.track(op.id)).job], tails=op.tail, measured=True)
    else:
        events = await call.daemon.store.run(queries.events_after, op.seq - 1, page_bytes=0)
        if not events or (job := events[0].job).id != op.id:
            raise CursorInvalid(f"Event {op.seq} is not about job {op.id}. Replay it again.")
        if op.tail:
            view = await views.one(job)
            job = replace(job, tail=view.tail, tail_partial=view.tail_partial)
    return await secrets.masked(job, await secrets.of(call.owner, job, environment=op.env))


async def excerpt_of(live: LiveJob, op: wire.GetExcerpt, mask: Mask = NO_MASK) -> Excerpt:
    with live.reading_output():
        return await _scanner.call(excerpts.make, live.folder(), live.job, op, mask)
    return _NO_OUTPUT


async def lines_of(live: LiveJob, op: wire.GetLines, mask: Mask = NO_MASK) -> Excerpt:
    pattern = None if op.pattern is None else await Pattern.compile("pattern", op.pattern)
    with live.reading_output():
        folder = live.folder()
        if pattern is None:
            return await _scanner.call(excerpts.page, folder, live.job, op, mask)
        start = await _scanner.call(excerpts.locate, await asyncio.to_thread(Log, folder), op)
        found, _ = await pattern.find(folder, start, _MOST_MATCHES, mask)
        return await _scanner.call(excerpts.around, folder, start, found, op, mask)
    return _NO_OUTPUT


async def text(live: LiveJob, start: int, stop: int, mask: Mask) -> str:
    """A part of the output as clean text."""
    with live.reading_output():
        folder = live.folder()
        return await asyncio.to_thread(lambda: Log(folder, mask).block(start, stop - start).text())
    return ""
