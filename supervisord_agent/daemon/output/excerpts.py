"""Fitting output into a limit: whole if it can be, or else its start, errors and end. It blocks."""

import itertools
import time

from msgspec.structs import replace

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Excerpt, Job, Line, text
from supervisord_agent_client.protocol import wire

from .lines import BLOCK, Block, Log, cost, first_shortened, shortened, within
from .masking import NO_MASK, Mask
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
# Room for the note that says what is left out before a passage.
_GAP_COST = 60


def make(folder: JobFolder, job: Job, op: wire.GetExcerpt, mask: Mask) -> Excerpt:
    log = Log(folder, mask)
    dropped = log.dropped(op.offset, log.size)
    excerpt = Excerpt(offset=op.offset, next_offset=log.size, size=log.size, dropped=dropped)
    raw = log.read(op.offset, op.offset + _MOST_CLEANED)
    is_all = op.offset + len(raw) >= log.size
    losses = text.losses(raw, terminal=job.pty, ended=job.done and is_all)
    excerpt = replace(excerpt, losses=losses)
    if is_all and op.limit and (whole := _whole(excerpt, log, job, op)):
        return whole

    first = next(log.blocks(op.offset, mask), Block(op.offset, None, b""))
    start = within(first.lines(), op.start, _width(op.start))
    last = log.last_block(start[-1].next_offset if start else op.offset)
    end = within(last.lines_backward(), op.end, _width(op.end))[::-1]
    suspects, unsearched_at = _search(log, op.offset, last)
    lines = _with_errors(log, start + end, suspects, op)
    return replace(
        excerpt, lines=lines, shortened_at=first_shortened(lines), unsearched_at=unsearched_at
    )


def _whole(excerpt: Excerpt, log: Log, job: Job, op: wire.GetExcerpt) -> Excerpt | None:
    """All the lines, with the long ones shortened if that is what it takes."""
    raw = log.read(op.offset, log.size, log.mask)
    cleaned = text.collapse(log.mask.clean(raw))
    if len(cleaned) <= op.limit:
        return replace(excerpt, text=cleaned)
    budget = op.start + op.errors + op.end
    width = min(_WHOLE_WIDTH, budget // 3)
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
    for block in log.blocks(offset, NO_MASK):
        is_spent = searched >= _MOST_SEARCHED or time.thread_time() > deadline
        if is_spent and block.offset < last.offset - BLOCK:
            suspects.search(last)
            return suspects.ranked(), block.offset
        suspects.search(block)
        searched += len(block.data)
    return suspects.ranked(), None


def _with_errors(
    log: Log, lines: list[Line], suspects: list[int], op: wire.GetExcerpt
) -> list[Line]:
    """Add a passage around each suspect line, until the share for errors is spent."""
    shown = {line.offset: line for line in lines}
    left, width = op.errors, _width(op.errors)

    def covering(line: Line) -> Line | None:
        overlapping = (
            each
            for each in shown.values()
            if each.offset < line.next_offset and line.offset < each.next_offset
        )
        return next(overlapping, None)

    for offset in suspects[:_MOST_PASSAGES]:
        earlier, onward = log.neighbours(offset)
        if (found := next(onward, None)) is None:  # It has been dropped from disk meanwhile.
            continue
        suspect = replace(shortened(found, width), matches=True)
        before = itertools.islice(earlier, _LINES_BEFORE)
        after = itertools.islice(onward, _LINES_AFTER)
        if there := covering(suspect):
            shown[there.offset] = replace(there, matches=True)
        elif (left := left - cost(suspect) - _GAP_COST) >= 0:
            shown[suspect.offset] = suspect
        else:
            break
        # One passage takes a third of the share at most, and more goes to what follows the line.
        for side, most in ((after, op.errors // 5), (before, op.errors // 8)):
            for line in within(side, min(most, left), min(width, most // 2)):
                if line.offset >= op.offset and not covering(line):
                    shown[line.offset] = line
                    left -= cost(line)
    return sorted(shown.values(), key=lambda line: line.offset)


def _width(share: int) -> int:
    return max(share // 8, min(_EXCERPT_WIDTH, share // 2))
