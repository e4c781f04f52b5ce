"""A job's output in pieces that fit a model's context. What was read is not sent again."""

import html
from contextlib import suppress

from msgspec.structs import replace

from .. import AsyncClient
from ..protocol.errors import Invalid, SvaError
from ..protocol.records import Chunk, Excerpt, Job
from ..text import EARLIER_CUT, clean, collapse, losses, shorten
from . import _excerpts
from ._definitions import JobOutput
from ._excerpts import Shares, remarks_on, went_wrong
from ._positions import Positions
from ._results import (
    OUTPUT_LIMIT,
    SUMMARY_LIMIT,
    ToolResult,
    is_from_older_daemon,
    job_result,
    last,
)
from ._unread import Counters

_MATCHES = 100
# A job's last output is shown after a little that was already read, for context.
_LEAD_IN_LINES = 3
_LEAD_IN_BYTES = 400
_CAUSE = Shares(start=0, errors=1100, end=500)
_NOTHING_NEW = "No new output since your last read."


class Reader:
    def __init__(self, client: AsyncClient, positions: Counters) -> None:
        self._client = client
        self.read_to = Positions(positions)
        self.peeked_to = Positions(positions, "/until")
        """How far a search or a jump has shown lines, while skipping others before them."""

    async def result(self, job: Job, *remarks: str, from_start: bool = False) -> ToolResult:
        """The job as `shell` reports it, and as `job_wait` and `job_cancel` report its end."""
        try:
            start = 0 if from_start else await self._lead_in(job)
            excerpt = await self._since(job, start, OUTPUT_LIMIT)
            if start and _is_part_of_a_drawing(job, excerpt):
                excerpt = await self._since(job, 0, OUTPUT_LIMIT)
            earlier = [await self._about_earlier(job, start)] if excerpt.offset else []
        except SvaError:  # The daemon is older or the files are gone, but we have the tail.
            self.read_to.advance(job, job.output_bytes)
            return job_result(job, None, *remarks)
        return self._show(job, excerpt, *earlier, *remarks)

    async def summary(self, job: Job) -> str | None:
        """The output for the job's notification, or `None` to use its tail.

        It does not count as read, because a notification that gets lost is made again.
        """
        position = self.read_to.of(job)
        unread = job.output_bytes - position
        if not position and _has_whole_tail(job) and _escaped_size(job.tail) <= SUMMARY_LIMIT:
            return None
        if unread <= 0 and not went_wrong(job):
            return _NOTHING_NEW if job.done else None
        with suppress(SvaError):
            # Escaping can make text five times as long.
            for scale in (1, 0.5, 0.15):
                if went_wrong(job):
                    text = await self._cause(job, unread, scale)
                else:
                    excerpt = await self._since(job, position, int(SUMMARY_LIMIT * scale))
                    if _is_part_of_a_drawing(job, excerpt):
                        return None
                    text = _excerpts.as_summary(excerpt)
                if _escaped_size(text) <= SUMMARY_LIMIT:
                    return text
        return None

    async def output(self, job: Job, asked: JobOutput) -> ToolResult:
        if asked.grep is not None:
            return await self._matches(job, asked, asked.grep)
        if (asked.line or asked.tail) and not asked.offset:
            return await self._lines(job, asked)
        if asked.offset is not None:
            return await self._page(job, asked.offset)
        return await self.new(job)

    async def new(self, job: Job, *remarks: str, limit: int = OUTPUT_LIMIT) -> ToolResult:
        """The output since the last read, or an excerpt of it if there is too much."""
        if job.pty and (screen := await self._client.screen(job.id)).full_screen:
            self.read_to.advance(job, job.output_bytes)
            return job_result(job, screen.text, "That is its screen now.", *remarks)
        start = self.read_to.of(job)
        if job.output_bytes <= start:
            return job_result(job, "", _NOTHING_NEW if start else "No output.", *remarks)
        try:
            return self._show(job, await self._since(job, start, limit), *remarks)
        except Invalid:  # An older daemon makes no excerpts.
            self.read_to.advance(job, job.output_bytes)
            skipped = f"To read all that is new, call job_output with offset={start}."
            return job_result(job, last(job.tail or "", job, limit), skipped, *remarks)

    def _show(self, job: Job, excerpt: Excerpt, *remarks: str) -> ToolResult:
        self._mark_read(job, excerpt)
        text = _excerpts.as_summary(excerpt)
        output = text if text or excerpt.offset else None  # `None` says that it printed nothing.
        return job_result(job, output, *remarks_on(excerpt, job), *remarks)

    def _mark_read(self, job: Job, shown: Excerpt) -> None:
        """A read that jumps ahead leaves what it skipped for the next plain read."""
        position = self.read_to.of(job)
        skips = shown.offset > position and not (shown.dropped and shown.dropped[0] <= position)
        (self.peeked_to if skips else self.read_to).advance(job, shown.next_offset)

    async def _since(self, job: Job, start: int, limit: int) -> Excerpt:
        """The output from `start`, by the cheapest way that gives it."""
        size, tail = job.output_bytes, job.tail or ""
        if start == 0 and _has_whole_tail(job):
            # If cleaning changed anything, only the bytes tell whether that matters. A terminal's
            # bytes always change, and its tail may be a screen, which the bytes would not give.
            is_faithful = job.pty or ("\ufffd" not in tail and len(tail.encode()) == size)
            if is_faithful and len(text := collapse(tail)) <= limit:
                lost = ["encoding"] if "\ufffd" in tail else []
                return Excerpt(offset=0, next_offset=size, size=size, text=text, losses=lost)
        if size - start <= limit:
            chunk = await self._client.read(job.id, start, limit)
            if chunk.next_offset >= chunk.size and not chunk.dropped:
                return _cleaned(job, chunk, chunk.data)
        shares = _excerpts.shares_for(job, limit)
        return await self._client.excerpt(job.id, start, limit, **shares._asdict())

    async def _lead_in(self, job: Job) -> int:
        """The offset a few lines before the first unread byte."""
        if not (position := self.read_to.of(job)):
            return 0
        start = max(0, position - _LEAD_IN_BYTES)
        before = await self._client.read(job.id, start, position - start)
        if before.next_offset != position:  # Those bytes are no longer on disk.
            return position
        lines = before.splitlines(keepends=True)[1 if start else 0 :]
        return position - sum(map(len, lines[-_LEAD_IN_LINES:]))

    async def _about_earlier(self, job: Job, start: int) -> str:
        remark = "Earlier output is left out: job_output"
        if went_wrong(job):
            with suppress(Invalid):  # An older daemon cannot tell.
                cause = await self._client.excerpt(job.id, limit=0, **_CAUSE._asdict())
                first = next((line for line in cause.lines if line.matches), None)
                if first and first.number and first.offset < start:
                    return f"{remark} with line={first.number} has what looks like an error."
        return f"{remark} with line=1 has it."

    async def _cause(self, job: Job, unread: int, scale: float) -> str:
        """The first errors, even if already read, and then the end of the unread output."""
        shares = _CAUSE.scaled(scale)
        end = min(shares.end, max(0, unread) + _LEAD_IN_BYTES // 2)
        excerpt = await self._client.excerpt(
            job.id, limit=0, start=0, errors=shares.errors, end=end
        )
        if excerpt.lines:  # Begin with the cause, not with a note on the lines before it.
            excerpt = replace(excerpt, offset=excerpt.lines[0].offset)
        return _excerpts.as_summary(excerpt)

    async def _page(self, job: Job, offset: int) -> ToolResult:
        chunk = await self._client.read(job.id, offset, OUTPUT_LIMIT)
        if not chunk:
            return job_result(job, "", f"Nothing at offset {offset}: it has {chunk.size} bytes.")
        goes_on = chunk.next_offset < chunk.size
        whole_lines = chunk[: chunk.rfind(b"\n") + 1]
        page = _cleaned(job, chunk, whole_lines if goes_on and whole_lines else chunk.data)
        remarks = [f"Those are bytes {page.offset} to {page.next_offset} of {chunk.size}."]
        if chunk.dropped:
            remarks.append(f"The {chunk.dropped:,} bytes before them are no longer on disk.")
        if goes_on:
            remarks.append(f"For more, call job_output with offset={page.next_offset}.")
        return self._show(job, page, *remarks)

    async def _lines(self, job: Job, asked: JobOutput) -> ToolResult:
        line = asked.line and max(1, asked.line - (asked.context or 0))
        try:
            page = await self._client.lines(job.id, line=line, tail=asked.tail, limit=OUTPUT_LIMIT)
        except Invalid as error:
            if not is_from_older_daemon(error):
                raise
            return job_result(job, None, "That is its end: this daemon is too old to count lines.")
        if not page.lines:
            return job_result(job, "", f"It has no line {line}." if line else "No output.")
        if asked.line and asked.context:
            page = _excerpts.through_line(page, asked.line + asked.context)
        self._mark_read(job, page)
        first, final = page.lines[0], page.lines[-1]
        following = final.number and final.number + final.count
        if first.number and following:
            remarks = [f"Those are lines {first.number} to {following - 1}."]
        else:
            remarks = [f"Those are bytes {page.offset} to {page.next_offset} of {page.size}."]
        if page.next_offset < page.size:
            at_hole = page.dropped and page.dropped[0] == page.next_offset
            more = f"offset={page.next_offset}" if at_hole or not following else f"line={following}"
            remarks.append(f"For more, call job_output with {more}.")
        return job_result(job, _excerpts.as_page(page), *remarks, *remarks_on(page, job))

    async def _matches(self, job: Job, asked: JobOutput, pattern: str) -> ToolResult:
        offset = asked.offset or 0
        try:
            found = await self._client.lines(
                job.id,
                line=None if offset else asked.line,
                tail=None if offset else asked.tail,
                offset=offset,
                pattern=pattern,
                context=asked.context or 0,
                limit=OUTPUT_LIMIT,
            )
            text = _excerpts.as_matches(found, has_context=bool(asked.context))
            has_any, has_more = bool(found.lines), found.next_offset < found.size
            next_offset, remarks = found.next_offset, list(remarks_on(found, job))
        except Invalid as error:
            if not is_from_older_daemon(error):
                raise
            bare = await self._client.search(job.id, pattern, offset, _MATCHES)
            text, has_any, has_more = as_text(bare.lines), bool(bare.lines), bare.more
            next_offset, remarks = bare.next_offset, []
        if not has_any:
            remarks.insert(0, f"No line of its output matches {pattern!r}.")
        elif has_more:
            remarks.append(
                f"For more, call job_output with the same grep and offset={next_offset}."
            )
        return job_result(job, text, *remarks)


def as_text(matches: list[str]) -> str:
    """Join the matching lines, shortening each so that they all fit in one result."""
    width = OUTPUT_LIMIT // max(1, len(matches)) - 1
    return collapse("\n".join(shorten(line, width) for line in matches))


def _cleaned(job: Job, chunk: Chunk, data: bytes) -> Excerpt:
    """`data` is the chunk, or its first part."""
    start = chunk.next_offset - len(chunk)
    return Excerpt(
        offset=start,
        next_offset=start + len(data),
        size=chunk.size,
        text=collapse(clean(data)),
        losses=losses(data, terminal=job.pty, ended=chunk.eof),
    )


def _has_whole_tail(job: Job) -> bool:
    return job.tail is not None and not job.tail.startswith((f"[{EARLIER_CUT}", "[output cut"))


def _is_part_of_a_drawing(job: Job, excerpt: Excerpt) -> bool:
    """The tail knows what is still on a terminal's screen, and cleaned bytes do not."""
    if not job.pty or not _has_whole_tail(job) or excerpt.text is None:
        return False
    return not collapse(job.tail or "").rstrip().endswith(excerpt.text.rstrip())


def _escaped_size(text: str | None) -> int:
    return len(html.escape(text or "", quote=False))
