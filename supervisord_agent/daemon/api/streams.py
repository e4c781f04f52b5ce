"""The requests that read or search a job's output."""

import asyncio
from functools import partial

from msgspec.structs import replace

from supervisord_agent.store import queries
from supervisord_agent_client import CursorInvalid, Excerpt, Invalid, Job, Matches, Screen
from supervisord_agent_client.protocol import wire

from ..output import excerpts, pages, renderer
from ..output.masking import NO_MASK, Mask
from ..output.read import Slice, read_slice
from ..output.renderer import scan
from ..output.search import Pattern
from ..output.secrets import read_masked
from ..supervision.live_job import LiveJob
from ..wait_deadline import Deadline
from .table import Call, handles

_MOST_MATCHES = 100
_NO_OUTPUT = Excerpt(offset=0, next_offset=0, size=0)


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
        found = Slice(op.offset, b"", 0)
        with live.reading_output(attempt):
            folder = live.folder(attempt)
            found = await asyncio.to_thread(read_slice, folder, op.stream, op.offset, op.limit)
        if job.done and (op.stream, attempt) == ("output", job.attempt):
            found = _of_all_printed(found, job.output_bytes)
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


@handles
async def pace(call: Call, op: wire.Pace) -> None:
    with call.daemon.cleaner.sparing(op.id):
        await call.daemon.readers.pace(op)


def _of_all_printed(found: Slice, printed: int) -> Slice:
    """The file can be short with no record of a hole, as after a power cut."""
    offset = max(found.offset, printed) if found.offset >= found.size else found.offset
    return Slice(offset, found.data, max(found.size, printed))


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
async def mask_job(call: Call, op: wire.MaskJob) -> Job:
    secrets, views = call.daemon.supervisor.secrets, call.daemon.views
    if op.seq is None:
        (job,) = await views.many([(await call.track(op.id)).job], tails=op.tail, measured=True)
    else:
        events = await call.daemon.store.run(queries.events_after, op.seq - 1, page_bytes=0)
        if not events or (job := events[0].job).id != op.id:
            raise CursorInvalid(f"Event {op.seq} is not about job {op.id}. Replay it again.")
        if op.tail:
            job = replace(job, tail=(await views.one(job)).tail)
    return await secrets.masked(job, await secrets.of(call.owner, job, environment=op.env))


async def excerpt_of(live: LiveJob, op: wire.GetExcerpt, mask: Mask = NO_MASK) -> Excerpt:
    with live.reading_output():
        folder, job = live.folder(), live.job
        return await read_masked(
            folder, mask, lambda mask: scan(excerpts.make, folder, job, op, mask)
        )
    return _NO_OUTPUT


async def lines_of(live: LiveJob, op: wire.GetLines, mask: Mask = NO_MASK) -> Excerpt:
    pattern = None if op.pattern is None else await Pattern.compile("pattern", op.pattern)
    with live.reading_output():
        folder, job = live.folder(), live.job
        if pattern is None:
            return await read_masked(
                folder, mask, lambda mask: scan(pages.read, folder, job, op, mask)
            )
        start = await scan(pages.locate, folder, op)
        found, _ = await pattern.find(folder, start, _MOST_MATCHES, mask)
        return await read_masked(
            folder, mask, lambda mask: scan(pages.around, folder, start, found, op, mask)
        )
    return _NO_OUTPUT


async def screen_of(live: LiveJob, mask: Mask) -> Screen:
    return await read_masked(live.folder(), mask, partial(renderer.read_screen, live.folder()))


async def text(live: LiveJob, start: int, stop: int, mask: Mask) -> str:
    """A part of the output as clean text."""

    def cleaned(mask: Mask) -> str:
        return mask.clean(read_slice(live.folder(), "output", start, stop - start, mask).data)

    with live.reading_output():
        return await read_masked(live.folder(), mask, lambda mask: asyncio.to_thread(cleaned, mask))
    return ""
