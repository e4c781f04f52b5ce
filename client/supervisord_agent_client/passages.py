"""Writing out an excerpt for a model: its lines, what is left out, and how to read that."""

from .protocol.records import Excerpt, Line
from .text import repeat_note, repeated


def as_summary(excerpt: Excerpt, *, has_job_tools: bool = True) -> str:
    """The passages, with a note in place of each gap. A line that matches has its number."""
    if excerpt.text is not None:
        return excerpt.text
    pieces = []
    offset, number = excerpt.offset, 1 if excerpt.offset == 0 else None
    for passage in _passages(excerpt.lines):
        first, last = passage[0], passage[-1]
        if first.offset > offset:
            gap, place = _gap(offset, number, first)
            pieces.append(f"[{gap}: job_output {place}]" if has_job_tools else f"[{gap}]")
        pieces.append(_written(passage, numbers_context=False))
        offset, number = last.next_offset, last.number and last.number + last.count
    return "".join(f"{piece}\n" for piece in pieces)


def as_matches(excerpt: Excerpt, *, has_context: bool) -> str:
    """As `grep -n` prints them."""
    passages = (_written(passage, numbers_context=True) for passage in _passages(excerpt.lines))
    return ("\n--\n" if has_context else "\n").join(passages)


def as_page(excerpt: Excerpt) -> str:
    return "".join(f"{repeated(line.text, line.count)}\n" for line in excerpt.lines)


def _passages(lines: list[Line]) -> list[list[Line]]:
    passages: list[list[Line]] = []
    for line in lines:
        if not passages or passages[-1][-1].next_offset < line.offset:
            passages.append([])
        passages[-1].append(line)
    return passages


def _written(passage: list[Line], *, numbers_context: bool) -> str:
    rows = []
    for line in passage:
        mark = ":" if line.matches else "-"
        if not (line.matches or numbers_context) or line.number is None:
            rows.append(repeated(line.text, line.count))
        elif line.count > 2:
            rows += [f"{line.number}{mark}{line.text}", repeat_note(line.count)]
        else:
            rows += [f"{line.number + each}{mark}{line.text}" for each in range(line.count)]
    return "\n".join(rows)


def _gap(offset: int, number: int | None, following: Line) -> tuple[str, str]:
    """What is left out, and the argument of `job_output` that reads it."""
    if number and following.number and number < following.number:
        return f"lines {number}-{following.number - 1} left out", f"line={number}"
    return f"{following.offset - offset:,} bytes left out", f"offset={offset}"
