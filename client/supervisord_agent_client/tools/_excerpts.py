"""Writing out an excerpt for a model: its lines, what is left out, and how to read that."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ..protocol.records import Excerpt, Job, Line
from ..text import repeated

_LOSSES = {
    "crlf": "lines of the diff end in CR LF, and the CR is not shown",
    "cr": "lines end in a lone CR, so each one hides the one before it",
    "encoding": "bytes that are not UTF-8 are shown as \ufffd",
}


class Shares(NamedTuple):
    """Characters for each part of an excerpt."""

    start: int
    errors: int
    end: int

    def scaled(self, factor: float) -> "Shares":
        return Shares(*(int(share * factor) for share in self))


def went_wrong(job: Job) -> bool:
    return (job.done and not job.ok) or bool(job.failed_stages)


def shares_for(job: Job, limit: int) -> Shares:
    """A command that succeeded was probably run for its output, so it gets more of its start."""
    if job.ok and not went_wrong(job):
        shares = Shares(start=10_000, errors=2000, end=3000)
    else:
        shares = Shares(start=800, errors=4000, end=2000)
    # The rest of the limit is for the notes between the passages.
    return shares.scaled(min(1, 0.75 * limit / sum(shares)))


def as_summary(excerpt: Excerpt) -> str:
    """The passages, with a note in place of each gap."""
    if excerpt.text is not None:
        return excerpt.text
    pieces = []
    offset, number = excerpt.offset, 1 if excerpt.offset == 0 else None
    for passage in _passages(excerpt.lines):
        first, last = passage[0], passage[-1]
        if first.offset > offset:
            pieces.append(_gap(offset, number, first))
        pieces.append(_written(passage, numbered=any(line.matches for line in passage)))
        offset, number = last.next_offset, last.number and last.number + last.count
    return "".join(f"{piece}\n" for piece in pieces)


def as_matches(excerpt: Excerpt, *, has_context: bool) -> str:
    """As `grep -n` prints them."""
    passages = (_written(passage, numbered=True) for passage in _passages(excerpt.lines))
    return ("\n--\n" if has_context else "\n").join(passages)


def as_page(excerpt: Excerpt) -> str:
    return "".join(f"{repeated(line.text, line.count)}\n" for line in excerpt.lines)


def through_line(page: Excerpt, number: int) -> Excerpt:
    lines = [line for line in page.lines if line.number and line.number <= number] or page.lines
    end = lines[-1].next_offset
    is_shortened = any(line.shortened for line in lines)
    return replace(
        page, lines=lines, next_offset=end, shortened_at=page.shortened_at if is_shortened else None
    )


def remarks_on(excerpt: Excerpt, job: Job) -> Iterator[str]:
    if excerpt.shortened_at is not None:
        yield f"Long lines are shortened: job_output with offset={excerpt.shortened_at} has them."
    if excerpt.dropped:
        start, stop = excerpt.dropped
        yield f"Output between bytes {start} and {stop} is no longer on disk."
    if excerpt.unsearched_at is not None:
        yield (
            "The search for errors stopped early: to go on, call job_output with grep and "
            f"offset={excerpt.unsearched_at}."
        )
    if lost := [_LOSSES[each] for each in excerpt.losses if each in _LOSSES]:
        yield f"Some {', and some '.join(lost)}: to see the bytes, run `cat -v {job.dir}/output`."


def _passages(lines: list[Line]) -> list[list[Line]]:
    passages: list[list[Line]] = []
    for line in lines:
        if not passages or passages[-1][-1].next_offset < line.offset:
            passages.append([])
        passages[-1].append(line)
    return passages


def _written(passage: list[Line], *, numbered: bool) -> str:
    rows = []
    for line in passage:
        mark = ":" if line.matches else "-"
        if not numbered or line.number is None:
            rows.append(repeated(line.text, line.count))
        elif line.count > 2:
            rows.append(f"{line.number}{mark}{line.text}")
            rows.append(f"[the line above repeats {line.count - 1:,} more times]")
        else:
            rows += [f"{line.number + each}{mark}{line.text}" for each in range(line.count)]
    return "\n".join(rows)


def _gap(offset: int, number: int | None, following: Line) -> str:
    if number and following.number and number < following.number:
        return f"[lines {number}-{following.number - 1} left out: job_output line={number}]"
    return f"[{following.offset - offset:,} bytes left out: job_output offset={offset}]"
