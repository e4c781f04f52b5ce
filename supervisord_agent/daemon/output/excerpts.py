"""Choosing the lines of output that fit a limit. It blocks.

A reader asks for a page, for the lines around matches, or for all the output. If all of it is too
much, it gets the start, the errors and the end.
"""

import itertools
import time
from collections.abc import Iterable

from msgspec.structs import replace

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Excerpt, Invalid, Job, Line, Matches, text
from supervisord_agent_client.protocol import wire

from .masking import Mask
from .read import BLOCK, MOST_COUNTED, Block, Log
from .suspects import Suspects

# Longer output is never shown whole, however much cleaning would shrink it.
_MOST_CLEANED = 1 << 20
_WHOLE_WIDTH = 2000
_EXCERPT_WIDTH = 400
_MOST_SEARCHED = 256 << 20
_SEARCH_CPU_SECONDS = 2.0
_MOST_PASSAGES = 20
_LINES_BEFORE = 3
_LINES_AFTER = 8
_MOST_CONTEXT = 100
# Room for the note that says what is left out before a passage.
_GAP_COST = 60
# Room for a line's number and its newline, and for the note that says how often it repeats.
_LINE_OVERHEAD = 10
_REPEAT_OVERHEAD = 45


def make(folder: JobFolder, job: Job, op: wire.GetExcerpt, mask: Mask) -> Excerpt:
    log = Log(folder, mask)
    raw = log.read(op.offset, op.offset + _MOST_CLEANED, raw=True)
    is_all = op.offset + len(raw) >= log.size
    excerpt = _whole(log, job, op) if is_all and op.limit else None
    if excerpt is None:
        start = _within(log.first_lines(op.offset).lines(), op.start, _width(op.start))
        last = log.last_lines(start[-1].next_offset if start else op.offset)
        end = _within(last.lines(backward=True), op.end, _width(op.end))[::-1]
        suspects, unsearched_at = _search(log, op.offset, last)
        lines = _with_errors(log, start + end, suspects, op)
        excerpt = replace(_excerpt(log, op.offset, log.size, lines), unsearched_at=unsearched_at)
    return replace(excerpt, losses=text.losses(raw, terminal=job.pty, ended=job.done and is_all))


def page(folder: JobFolder, job: Job, op: wire.GetLines, mask: Mask) -> Excerpt:
    log = Log(folder, mask)
    start, width = locate(log, op), _widest(op.limit)
    if op.tail and not op.line:  # If they do not all fit, the last ones matter most.
        lines = _within(log.last_lines(start).lines(backward=True), op.limit, width)[::-1]
    else:
        lines = _within(log.first_lines(start).lines(), op.limit, width)
    start, end = (lines[0].offset, lines[-1].next_offset) if lines else (start, start)
    ended = job.done and end >= log.size
    losses = text.losses(log.read(start, end, raw=True), terminal=job.pty, ended=ended)
    return replace(_excerpt(log, start, end, lines), losses=losses)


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
        if (left := left - sum(map(_cost, added))) < 0 and shown:
            next_offset = offset
            break
        shown |= {each.offset: each for each in added}
    return _excerpt(log, start, next_offset, shown.values())


def locate(log: Log, op: wire.GetLines) -> int:
    """The offset of the first line that `op` asks for."""
    if op.line:
        return _start_of_line(log, op.line)
    return _start_of_last(log, op.tail) if op.tail else op.offset


def _start_of_line(log: Log, number: int) -> int:
    newlines = number - 1
    for start in range(0, log.counted_to, BLOCK):
        data = log.read(start, start + BLOCK, raw=True)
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
    stop = log.last_stretch.stop
    first = max(log.last_stretch.start, stop - MOST_COUNTED)
    # Leave out the last byte, because a newline there starts no line.
    for end in range(stop - 1, first, -BLOCK):
        start = max(first, end - BLOCK)
        data = log.read(start, end, raw=True)
        if (found := data.count(b"\n")) >= count:
            return start + len(data.rsplit(b"\n", count)[0]) + 1
        count -= found
    return first


def _context(log: Log, match: Line, op: wire.GetLines) -> list[Line]:
    earlier, onward = log.neighbours(match.offset)
    before = earlier.lines(backward=True, singly=True)
    after = (line for line in onward.lines(singly=True) if line.offset >= match.next_offset)
    sides = (itertools.islice(side, min(op.context, _MOST_CONTEXT)) for side in (before, after))
    share = max(0, op.limit - _cost(match)) // 2
    return [line for side in sides for line in _within(side, share, _widest(share))]


def _whole(log: Log, job: Job, op: wire.GetExcerpt) -> Excerpt | None:
    """All the lines, with the long ones shortened if that is what it takes."""
    excerpt, raw = _excerpt(log, op.offset, log.size, []), log.read(op.offset, log.size)
    cleaned = text.collapse(log.mask.clean(raw))
    if len(cleaned) <= op.limit:
        return replace(excerpt, text=cleaned)
    budget = op.start + op.errors + op.end
    width = _widest(budget)
    short = "\n".join(text.shorten(line, width) for line in cleaned.split("\n"))
    # Once something must go, a job that may have failed is better served by its errors.
    if len(short) > (op.limit if job.ok else min(budget, op.limit)):
        return None
    fitting = itertools.takewhile(lambda line: len(line) <= width, raw.split(b"\n"))
    return replace(
        excerpt, text=short, shortened_at=op.offset + sum(len(each) + 1 for each in fitting)
    )


def _search(log: Log, offset: int, last: Block) -> tuple[list[int], int | None]:
    """The suspect lines, and the offset at which the search stopped if that was early."""
    suspects, searched = Suspects(), 0
    # CPU time, so that a busy machine gives the same answer as an idle one.
    deadline = time.thread_time() + _SEARCH_CPU_SECONDS
    while (block := log.first_lines(offset, raw=True)).data:
        is_spent = searched >= _MOST_SEARCHED or time.thread_time() > deadline
        if is_spent and block.offset < last.offset - BLOCK:
            suspects.search(last)
            return suspects.ranked(), block.offset
        suspects.search(block)
        offset, searched = block.end, searched + len(block.data)
    return suspects.ranked(), None


def _with_errors(
    log: Log, shown: list[Line], suspects: list[int], op: wire.GetExcerpt
) -> list[Line]:
    """Add a passage around each suspect line, until the share for errors is spent."""
    left, width = op.errors, _width(op.errors)

    def overlapping(line: Line) -> list[Line]:
        return [it for it in shown if it.offset < line.next_offset and line.offset < it.next_offset]

    for offset in suspects[:_MOST_PASSAGES]:
        earlier, later = log.neighbours(offset)
        if (found := next(onward := later.lines(), None)) is None:
            continue  # It has been dropped from disk meanwhile.
        suspect = replace(_shortened(found, width), matches=True)
        before = itertools.islice(earlier.lines(backward=True), _LINES_BEFORE)
        after = itertools.islice(onward, _LINES_AFTER)
        if there := overlapping(suspect):
            shown[shown.index(there[0])] = replace(there[0], matches=True)
        elif (left := left - _cost(suspect) - _GAP_COST) >= 0:
            shown.append(suspect)
        else:
            break
        # One passage takes a third of the share at most, and more goes to what follows the line.
        for side, most in ((after, op.errors // 5), (before, op.errors // 8)):
            for line in _within(side, min(most, left), min(width, most // 2)):
                if line.offset >= op.offset and not overlapping(line):
                    shown.append(line)
                    left -= _cost(line)
    return shown


def _excerpt(log: Log, start: int, stop: int, lines: Iterable[Line]) -> Excerpt:
    in_order = sorted(lines, key=lambda line: line.offset)
    holes = [hole for hole in log.holes if start < hole.stop and hole.start <= stop]
    return Excerpt(
        offset=start,
        next_offset=stop,
        size=log.size,
        lines=in_order,
        shortened_at=next((line.offset for line in in_order if line.shortened), None),
        dropped=(holes[0].start, holes[-1].stop) if holes else None,
    )


def _cost(line: Line) -> int:
    """The most characters that it takes to show the line."""
    once = len(line.text) + _LINE_OVERHEAD
    return once * line.count if line.count <= 2 else once + _REPEAT_OVERHEAD


def _shortened(line: Line, width: int) -> Line:
    if len(line.text) <= width:
        return line
    return replace(line, text=text.shorten(line.text, width), shortened=True)


def _within(lines: Iterable[Line], budget: int, width: int) -> list[Line]:
    """The first lines that fit in `budget` characters, once they are shortened to `width`."""
    taken = []
    for line in lines:
        if (budget := budget - _cost(short := _shortened(line, width))) < 0:
            break
        taken.append(short)
    return taken


def _widest(limit: int) -> int:
    """The width of a line that was asked for."""
    return min(_WHOLE_WIDTH, limit // 3)


def _width(share: int) -> int:
    """The width of a line that was only chosen."""
    return max(share // 8, min(_EXCERPT_WIDTH, share // 2))
