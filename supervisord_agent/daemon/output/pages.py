"""The lines that a reader asks for: from a line, the last few, or around matches. It blocks."""

import itertools
from collections.abc import Iterable

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Excerpt, Invalid, Job, Line, Matches, text
from supervisord_agent_client.protocol import wire

from .lines import BLOCK, MOST_COUNTED, Log, cost, first_shortened, within
from .masking import Mask
from .read import start_of_stretch

_WIDTH = 2000
_MOST_CONTEXT = 100


def locate(folder: JobFolder, op: wire.GetLines) -> int:
    """The offset of the first line that `op` asks for."""
    return _locate(Log(folder), op)


def read(folder: JobFolder, job: Job, op: wire.GetLines, mask: Mask) -> Excerpt:
    log = Log(folder, mask)
    start, width = _locate(log, op), _width(op.limit)
    if op.tail and not op.line:  # If they do not all fit, the last ones matter most.
        block = log.last_block(start)
        lines = within(block.lines_backward(), op.limit, width)[::-1]
    else:
        blocks = itertools.islice(log.blocks(start, mask), 1)
        lines = within((line for block in blocks for line in block.lines()), op.limit, width)
    start, end = (lines[0].offset, lines[-1].next_offset) if lines else (start, start)
    ended = job.done and end >= log.size
    return Excerpt(
        offset=start,
        next_offset=end,
        size=log.size,
        lines=lines,
        shortened_at=first_shortened(lines),
        dropped=log.dropped(start, end),
        losses=text.losses(log.read(start, end), terminal=job.pty, ended=ended),
    )


def around(folder: JobFolder, start: int, found: Matches, op: wire.GetLines, mask: Mask) -> Excerpt:
    """As many of the matches as fit, each with its context."""
    log = Log(folder, mask)
    shown: dict[int, Line] = {}
    next_offset = found.next_offset if found.more else log.size
    left = op.limit
    for match, (offset, end) in zip(found.lines, found.spans, strict=True):
        # The search's own text is used, since it has the part of a long line that matches.
        line = Line(log.number_at(offset), offset, end, match, matches=True)
        context = _context(log, line, op) if op.context else []
        added = [line, *(each for each in context if each.offset not in shown)]
        if (left := left - sum(map(cost, added))) < 0 and shown:
            next_offset = offset
            break
        shown |= {each.offset: each for each in added}
    return Excerpt(
        offset=start,
        next_offset=next_offset,
        size=log.size,
        lines=sorted(shown.values(), key=lambda line: line.offset),
        dropped=log.dropped(start, next_offset),
    )


def _context(log: Log, match: Line, op: wire.GetLines) -> list[Line]:
    before, onward = log.neighbours(match.offset)
    after = (line for line in _singly(onward) if line.offset >= match.next_offset)
    count = min(op.context, _MOST_CONTEXT)
    sides = (itertools.islice(side, count) for side in (_singly(before, backward=True), after))
    share = max(0, op.limit - cost(match)) // 2
    return [line for side in sides for line in within(side, share, _width(share))]


def _singly(lines: Iterable[Line], *, backward: bool = False) -> Iterable[Line]:
    """Undo the counting of equal lines."""
    for line in lines:
        size = (line.next_offset - line.offset) // line.count
        for index in range(line.count)[:: -1 if backward else 1]:
            offset = line.offset + index * size
            yield Line(line.number and line.number + index, offset, offset + size, line.text)


def _width(limit: int) -> int:
    return min(_WIDTH, limit // 3)


def _locate(log: Log, op: wire.GetLines) -> int:
    if op.line:
        return _start_of_line(log, op.line)
    return _start_of_last(log, op.tail) if op.tail else op.offset


def _start_of_line(log: Log, number: int) -> int:
    newlines = number - 1
    for start in range(0, log.counted_to, BLOCK):
        data = log.read(start, start + BLOCK)
        if (count := data.count(b"\n")) >= newlines:
            return start + len(data) - len(data.split(b"\n", newlines)[-1])
        newlines -= count
    if log.counted_to < log.size:
        raise Invalid(
            f"Line {number} cannot be found, because lines are counted only in the first "
            f"{log.counted_to:,} bytes of this output. Read it by offset, or read its tail."
        )
    return log.size


def _start_of_last(log: Log, count: int) -> int:
    stop = log.last_block().end
    first = max(start_of_stretch(stop, log.holes), stop - MOST_COUNTED)
    # Leave out the last byte, because a newline there starts no line.
    for end in range(stop - 1, first, -BLOCK):
        start = max(first, end - BLOCK)
        data = log.read(start, end)
        if (found := data.count(b"\n")) >= count:
            return start + len(data.rsplit(b"\n", count)[0]) + 1
        count -= found
    return first
