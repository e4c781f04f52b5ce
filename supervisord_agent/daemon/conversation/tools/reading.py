"""A job's output in pieces that fit a model's context. What was read is not sent again."""

import html
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from supervisord_agent_client import Excerpt, Job, Screen, SvaError, passages, text
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.protocol.conversation import (
    OUTPUT_LIMIT,
    SUMMARY_LIMIT,
    ReadOutput,
    Report,
    Seen,
    View,
)

from ...api import streams
from ...output.masking import Mask
from ...output.renderer import read_screen
from ...supervision.live_job import LiveJob

# A job's last output is shown after a little that was already read, for context.
_LEAD_IN_LINES = 3
_LEAD_IN_BYTES = 400
# Characters for the start, the errors and the end of an excerpt. A command that succeeded was
# probably run for its output, so it gets more of its start. A failure gets more of its errors.
_OF_A_SUCCESS = (10_000, 2000, 3000)
_OF_A_FAILURE = (500, 16_300, 2000)
_OTHERWISE = (800, 4000, 2000)  # A job that still runs, or a service that was stopped.
_OF_A_CAUSE = (0, 1560, 430)  # For the notification of a failure.
_TWO_NOTES = 120

Purpose = Literal["", "/gap", "/until", "/end"]
"""Which of a job's positions is meant:

    ""        how far plain reads have come
    "/gap"    the first byte that those left out, if they left out any
    "/until"  how far searches and jumps have come, which skip lines
    "/end"    1 once `job_wait` has returned the job's end
"""


@dataclass
class Marks:
    """What the model has seen, what is on its way there, and what this call adds."""

    saved: Seen
    unsaved: Seen
    shown: Seen = field(default_factory=Seen)

    def get(self, key: str) -> int:
        return max(each.positions.get(key, 0) for each in (self.saved, self.unsaved))

    def position(self, job: Job, purpose: Purpose = "") -> int:
        """Each attempt of a job has its own."""
        return self.get(f"{job.id}/{job.attempt}{purpose}")

    def first_unread(self, job: Job) -> int:
        return self.position(job, "/gap") or self.position(job)

    def advance(self, job: Job, offset: int, purpose: Purpose = "") -> None:
        if offset > self.position(job, purpose):
            self.shown.positions[f"{job.id}/{job.attempt}{purpose}"] = offset

    def has_new_prompt(self, job: Job) -> bool:
        known = (each.prompts.get(job.id) for each in (self.saved, self.unsaved))
        return job.needs_input and job.prompts not in known


@dataclass(frozen=True)
class Reader:
    live: LiveJob
    job: Job
    """With its tail, and masked."""
    mask: Mask
    marks: Marks

    async def result(self, *, from_start: bool = False, limit: int = OUTPUT_LIMIT) -> Report:
        """The job as `shell` reports it, and as `job_wait` and `job_cancel` report its end."""
        unread = self.marks.first_unread(self.job)
        # An earlier excerpt may have left out what turns out to be the cause.
        position = unread if self._has_failed else self.marks.position(self.job)
        try:
            start = 0 if from_start else await self._lead_in(position)
            excerpt = await self._since(start, limit)
            if start and self._is_part_of_a_drawing(excerpt):
                excerpt = await self._since(0, limit)
        except SvaError:  # Its files are gone, but we have the tail.
            self.marks.advance(self.job, self.job.output_bytes)
            return Report(self.job, "tail")
        return self._show("end" if unread < excerpt.offset else "new", excerpt)

    async def new(self, limit: int = OUTPUT_LIMIT) -> Report:
        """The output since the last read, or an excerpt of it if there is too much."""
        if self.job.pty and (screen := await self.screen()).full_screen:
            return self.as_screen(screen.text)
        if self.job.output_bytes <= (start := self.marks.position(self.job)):
            return Report(self.job, "nothing_new")
        return self._show("new", await self._since(start, limit))

    async def screen(self) -> Screen:
        return await read_screen(self.live.folder(), self.mask)

    def as_screen(self, shown: str) -> Report:
        size = self.job.output_bytes
        return self._show("screen", Excerpt(offset=0, next_offset=size, size=size, text=shown))

    async def part(self, op: ReadOutput) -> Report:
        if op.grep is not None:
            line, tail = (None, None) if op.offset else (op.line, op.tail)
            asked = wire.GetLines(op.id, line, tail, op.offset or 0, op.grep, op.context)
            return Report(self.job, "grep", await streams.lines_of(self.live, asked, self.mask))
        if (op.line or op.tail) and not op.offset:
            return await self._lines(op)
        return await self.new() if op.offset is None else await self.page(op.offset)

    async def page(self, offset: int) -> Report:
        piece = await read_bytes(self.live, offset, OUTPUT_LIMIT)
        data, start = piece.data, piece.next_offset - len(piece.data)
        if piece.next_offset < piece.size:
            data = data[: data.rfind(b"\n") + 1] or data
        end = start + len(data)
        page = Excerpt(
            offset=start,
            next_offset=end,
            size=piece.size,
            text=text.collapse(await streams.text(self.live, start, end, self.mask)),
            dropped=(offset, start) if piece.dropped else None,
            losses=text.losses(data, terminal=self.job.pty, ended=piece.done and end >= piece.size),
        )
        return self._show("bytes", page)

    async def summary(self) -> str | None:
        """The output for the job's notification, as in `Notice`.

        It does not count as read, because a notification that gets lost is made again.
        """
        job, position = self.job, self.marks.position(self.job)
        unread = job.output_bytes - position
        if job.cancelled_by:  # No error in its log is why it ended.
            return None if unread > 0 else ""
        if not position and self._has_whole_tail and _escaped_size(job.tail) <= SUMMARY_LIMIT:
            return None
        if unread <= 0 and not self._went_wrong:
            return "" if job.done else None
        with suppress(SvaError):
            for scale in (1, 0.85, 0.5, 0.15):  # Escaping can make text five times as long.
                if self._went_wrong:
                    excerpt = await self._cause(unread, scale)
                else:
                    excerpt = await self._since(position, int(SUMMARY_LIMIT * scale))
                    if self._is_part_of_a_drawing(excerpt):
                        return None
                if _escaped_size(summary := passages.as_summary(excerpt)) <= SUMMARY_LIMIT:
                    return summary or None
        return None

    @property
    def _went_wrong(self) -> bool:
        return (self.job.done and not self.job.ok) or bool(self.job.broken_stages)

    @property
    def _has_failed(self) -> bool:
        was_stopped = self.job.is_service and self.job.state == "cancelled"
        return self.job.done and self._went_wrong and not was_stopped

    @property
    def _has_whole_tail(self) -> bool:
        return self.job.tail is not None and not (self.job.tail_partial or self.job.dropped_bytes)

    def _is_part_of_a_drawing(self, excerpt: Excerpt) -> bool:
        """The tail knows what is still on a terminal's screen, and cleaned bytes do not."""
        if not self.job.pty or not self._has_whole_tail or excerpt.text is None:
            return False
        return not text.collapse(self.job.tail or "").rstrip().endswith(excerpt.text.rstrip())

    def _show(self, view: View, shown: Excerpt) -> Report:
        """A read that jumps ahead leaves what it skipped for the next plain read."""
        position = self.marks.position(self.job)
        skips = shown.offset > position and not (shown.dropped and shown.dropped[0] <= position)
        if shown.offset < shown.next_offset:
            self.marks.advance(self.job, shown.next_offset, "/until" if skips else "")
        unread, gap = self.marks.first_unread(self.job), _first_gap(shown)
        had_gap = self.marks.position(self.job, "/gap")
        if shown.offset <= unread and (had_gap or gap < shown.next_offset):
            self.marks.advance(self.job, max(1, unread, gap), "/gap")  # 0 would mean none.
        return Report(self.job, view, shown)

    async def _since(self, start: int, limit: int) -> Excerpt:
        size, tail = self.job.output_bytes, self.job.tail or ""
        if start == 0 and self._has_whole_tail:
            # If cleaning changed anything, only the bytes tell whether that matters. A terminal's
            # bytes always change, and its tail may be a screen, which the bytes would not give.
            is_faithful = self.job.pty or ("\ufffd" not in tail and len(tail.encode()) == size)
            if is_faithful and len(whole := text.collapse(tail)) <= limit:
                lost = ["encoding"] if "\ufffd" in tail else []
                return Excerpt(offset=0, next_offset=size, size=size, text=whole, losses=lost)
        if self._has_failed:
            shares = _OF_A_FAILURE
        elif self.job.ok:
            shares = _OF_A_SUCCESS
        else:
            shares = _OTHERWISE
        # The rest of the limit is for the notes on the gaps, and for what is said of the job.
        scale = min(1, max(0, 0.95 * limit - _TWO_NOTES) / sum(shares))
        op = wire.GetExcerpt(self.job.id, start, limit, *(int(scale * each) for each in shares))
        return await streams.excerpt_of(self.live, op, self.mask)

    async def _lead_in(self, position: int) -> int:
        """The offset a few lines before `position`."""
        if not position:
            return 0
        lines = (await read_before(self.live, position, _LEAD_IN_BYTES)).splitlines(keepends=True)
        whole_lines = lines[1:] if position > _LEAD_IN_BYTES else lines
        if self.job.output_bytes - position > _LEAD_IN_BYTES:  # That is its own context.
            whole_lines = [line for line in whole_lines[-1:] if not line.endswith(b"\n")]
        return position - sum(map(len, whole_lines[-_LEAD_IN_LINES:]))

    async def _cause(self, unread: int, scale: float) -> Excerpt:
        """The first errors, even if already read, and then the end of the unread output."""
        start, errors, end = (int(scale * each) for each in _OF_A_CAUSE)
        end = min(end, max(0, unread) + _LEAD_IN_BYTES // 2)
        op = wire.GetExcerpt(self.job.id, 0, 0, start, errors, end)
        excerpt = await streams.excerpt_of(self.live, op, self.mask)
        # Begin with the cause, not with a note on the lines before it.
        return replace(excerpt, offset=excerpt.lines[0].offset) if excerpt.lines else excerpt

    async def _lines(self, op: ReadOutput) -> Report:
        asked = wire.GetLines(op.id, op.line and max(1, op.line - op.context), op.tail)
        page = await streams.lines_of(self.live, asked, self.mask)
        last = op.line + op.context if op.line and op.context else 0
        if lines := [line for line in page.lines if line.number and line.number <= last]:
            shortened_at = page.shortened_at if any(line.shortened for line in lines) else None
            end = lines[-1].next_offset
            page = replace(page, lines=lines, next_offset=end, shortened_at=shortened_at)
        return self._show("lines", page)


async def read_bytes(live: LiveJob, offset: int, limit: int) -> wire.Piece:
    return await streams.read_from(live, wire.Read(live.job.id, offset, limit), wait=0)


async def read_before(live: LiveJob, end: int, limit: int) -> bytes:
    """Nothing, if the bytes just before `end` are no longer on disk."""
    piece = await read_bytes(live, max(0, end - limit), min(end, limit))
    return piece.data if piece.next_offset == end else b""


def _first_gap(shown: Excerpt) -> int:
    """The offset up to which it leaves nothing out."""
    if shown.text is not None:
        return shown.next_offset
    offset = shown.offset
    for line in shown.lines:
        offset = line.next_offset if line.offset == offset else offset
    return offset


def _escaped_size(shown: str | None) -> int:
    return len(html.escape(shown or "", quote=False))
