"""Choosing the lines of output that fit a limit. It blocks.

A reader asks for a page, for the lines around matches, or for all the output. If all of it is too
much, it gets the start, the errors and the end.

The errors' share goes to passages that grow side by side: from each suspect line in both
directions, and back from the end. Each grows at a pace that is its weight.
"""

import bisect
import heapq
import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from operator import attrgetter, itemgetter

from msgspec.structs import replace

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Excerpt, Invalid, Job, Line, Matches, text
from supervisord_agent_client.protocol import wire

from .masking import Mask
from .read import BLOCK, MOST_COUNTED, Block, Log
from .suspects import Suspect, Suspects

# Longer output is never shown whole, however much cleaning would shrink it.
_MOST_CLEANED = 1 << 20
_WHOLE_WIDTH = 2000
_EXCERPT_WIDTH = 500
_MOST_SEARCHED = 256 << 20
_SEARCH_CPU_SECONDS = 2.0
_MOST_PASSAGES = 60
# A passage of weight 1 stops at this many characters, though there may be room for more.
_REACH = 1500
# A passage begins as if it had this many characters, so that a weak suspect waits its turn.
_HANDICAP = 100
# A line is routine in a passage that has had this many like it. A long run of those is left out.
_MOST_ALIKE = 3
_LONG_RUN = 10
_OFFSET = attrgetter("offset")
_NO_DIGITS = str.maketrans("", "", "0123456789")
_MOST_CONTEXT = 100
# Room for the note that says what is left out before a passage.
_GAP_COST = 60
# Room for a line's number, and for the note that says how often it repeats.
_NUMBER_COST = 10
_REPEAT_OVERHEAD = 45

_Passage = Iterator[tuple[float, Line]]
"""Its lines in the order in which it grows, each with the time at which its turn comes."""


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
        lines = _with_errors(log, start + end, last, suspects, op)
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
        if (left := left - sum(_cost(each, is_numbered=True) for each in added)) < 0 and shown:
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
    return [
        line for side in sides for line in _within(side, share, _widest(share), is_numbered=True)
    ]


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


def _search(log: Log, offset: int, last: Block) -> tuple[Suspects, int | None]:
    """The suspect lines, and the offset at which the search stopped if that was early."""
    suspects, searched = Suspects(), 0
    # CPU time, so that a busy machine gives the same answer as an idle one.
    deadline = time.thread_time() + _SEARCH_CPU_SECONDS
    while (block := log.first_lines(offset, raw=True)).data:
        is_spent = searched >= _MOST_SEARCHED or time.thread_time() > deadline
        if is_spent and block.offset < last.offset - BLOCK:
            suspects.search(last)
            return suspects, block.offset
        suspects.search(block)
        offset, searched = block.end, searched + len(block.data)
    return suspects, None


def _with_errors(
    log: Log, ends: list[Line], last: Block, suspects: Suspects, op: wire.GetExcerpt
) -> list[Line]:
    """Let the passages grow, until they stop or the share for errors is spent."""
    tail = _plain_tail(last, max(op.limit, op.errors + op.end))
    # With no label to go by, the end is the best guess, and it takes what the others leave.
    reach = _REACH if suspects.has_label else op.errors
    head_start = op.end + op.errors // 4
    passages = [_paced(filter(None, _unusual(tail)), 1, -head_start, reach)]
    for suspect in suspects.ranked(tail[-1].offset if tail else log.size)[:_MOST_PASSAGES]:
        passages += _around(log, suspect, min(_EXCERPT_WIDTH, op.errors // 3))
    return _grown(ends, passages, op)


def _grown(ends: list[Line], passages: list[_Passage], op: wire.GetExcerpt) -> list[Line]:
    shown, left = sorted(ends, key=_OFFSET), op.errors
    for _, line in heapq.merge(*passages, key=itemgetter(0)):
        # The lines from `at` to `stop` share bytes with this one.
        at = bisect.bisect_right(shown, line.offset, key=attrgetter("next_offset"))
        stop = bisect.bisect_left(shown, line.next_offset, key=_OFFSET)
        if at < stop:
            if not line.matches:
                continue
            line = replace(shown[at], matches=True)
            cost, stop = _cost(line) - _cost(shown[at]), at + 1
        else:
            # A line opens a passage, adds to one, or joins two.
            beside = shown[max(0, at - 1) : at + 1]
            joints = sum(
                line.offset == it.next_offset or line.next_offset == it.offset for it in beside
            )
            cost = _cost(line) + _GAP_COST * (1 - joints)
        if line.offset >= op.offset:
            if (left := left - cost) < 0:
                break
            shown[at:stop] = [line]
    return shown


def _plain_tail(last: Block, size: int) -> list[Line]:
    """The lines that a plain tail of `size` characters would show, last first."""
    lines, length = [], 0
    for line in last.lines(backward=True):
        lines.append(_shortened(line, _EXCERPT_WIDTH))
        if (length := length + len(lines[-1].text) + 1) >= size:
            break
    return lines


def _around(log: Log, suspect: Suspect, width: int) -> list[_Passage]:
    earlier, later = log.neighbours(suspect.offset)
    onward = _onward(later)
    if (found := next(onward, None)) is None:
        return []  # It has been dropped from disk meanwhile.
    line = replace(_shortened(found, width), matches=True)
    passages = [_paced([line], max(suspect.before, suspect.after))]
    for side, weight in (onward, suspect.after), (earlier.lines(backward=True), suspect.before):
        unbroken = itertools.takewhile(bool, _unusual(side))
        lines = (_shortened(each, width) for each in unbroken if each)
        passages.append(_paced(lines, weight))
    return passages


def _onward(block: Block) -> Iterator[Line]:
    """The block's lines and then more, since one long line can end a block early."""
    yield from block.lines()
    if block.data.endswith(b"\n"):
        yield from block.log.first_lines(block.end).lines()


def _paced(
    lines: Iterable[Line], weight: float, length: int = _HANDICAP, reach: int = _REACH
) -> _Passage:
    for line in lines:
        if length > reach * weight:
            return
        yield length / weight, line
        length += _cost(line)


def _unusual(lines: Iterable[Line]) -> Iterator[Line | None]:
    """The lines, with `None` in place of each long run of routine ones."""
    seen: Counter[str] = Counter()

    def is_routine(line: Line) -> bool:
        seen[shape := line.text.translate(_NO_DIGITS)] += 1
        return seen[shape] > _MOST_ALIKE

    for routine, run in itertools.groupby(lines, is_routine):
        if not routine:
            yield from run
        elif len(first := list(itertools.islice(run, _LONG_RUN))) < _LONG_RUN:
            yield from first
        else:
            yield None


def _excerpt(log: Log, start: int, stop: int, lines: Iterable[Line]) -> Excerpt:
    in_order = sorted(lines, key=_OFFSET)
    holes = [hole for hole in log.holes if start < hole.stop and hole.start <= stop]
    return Excerpt(
        offset=start,
        next_offset=stop,
        size=log.size,
        lines=in_order,
        shortened_at=next((line.offset for line in in_order if line.shortened), None),
        dropped=(holes[0].start, holes[-1].stop) if holes else None,
    )


def _cost(line: Line, is_numbered: bool = False) -> int:
    """The most characters that it takes to show the line."""
    once = len(line.text) + 1 + (_NUMBER_COST if is_numbered or line.matches else 0)
    return once * line.count if line.count <= 2 else once + _REPEAT_OVERHEAD


def _shortened(line: Line, width: int) -> Line:
    if len(line.text) <= width:
        return line
    return replace(line, text=text.shorten(line.text, width), shortened=True)


def _within(
    lines: Iterable[Line], budget: int, width: int, is_numbered: bool = False
) -> list[Line]:
    """The first lines that fit in `budget` characters, once they are shortened to `width`."""
    taken = []
    for line in lines:
        if (budget := budget - _cost(short := _shortened(line, width), is_numbered)) < 0:
            break
        taken.append(short)
    return taken


def _widest(limit: int) -> int:
    """The width of a line that was asked for."""
    return min(_WHOLE_WIDTH, limit // 3)


def _width(share: int) -> int:
    """The width of a line that was only chosen."""
    return max(share // 8, min(_EXCERPT_WIDTH, share // 2))
