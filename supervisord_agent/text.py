"""Terminal output as clean text: what a person would have been left looking at."""

import re

# Each kind of escape ends at the line's end at the latest, so that a broken one hides little.
_ESCAPE = re.compile(
    r"\x1b(?:"
    r"\[[0-?]*[ -/]*[@-~]?"  # colours, erasing, modes
    r"|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # titles, links and other strings
    r"|[ -/]*[0-~]?"  # character sets, saving the cursor
    r")"
)
_VERTICAL_MOVE = re.compile(r"\x1b\[(\d{0,4})([ABEF])")
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
# Controls, and the marks that make text display in another order than it reads.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def clean(raw: bytes) -> str:
    """Remove escapes and overwritten frames, and replace invalid bytes."""
    first, *rest = _VERTICAL_MOVE.split(_TO_LINE_START.sub("\r", raw.decode(errors="replace")))
    lines = _lines(first)
    row = len(lines) - 1
    for count, direction, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        step = int(count or 1) * (-1 if direction in "AF" else 1)
        row = max(0, min(row + step, len(lines) - 1))
        redrawn = _lines(text)
        lines += [""] * (row + len(redrawn) - len(lines))
        for number, line in enumerate(redrawn, start=row):
            lines[number] = line or lines[number]
        row += len(redrawn) - 1
    return "\n".join(lines)


def _lines(text: str) -> list[str]:
    return [_last_frame(line) for line in _ESCAPE.sub("", text).split("\n")]


def _last_frame(line: str) -> str:
    if line.isprintable():
        return line
    frame = line.rstrip("\r").rpartition("\r")[2]
    if "\b" in frame:
        shown: list[str] = []
        cursor = 0
        for character in frame:
            if character == "\b":
                cursor = max(0, cursor - 1)
            else:
                shown[cursor : cursor + 1] = character
                cursor += 1
        frame = "".join(shown)
    return _UNPRINTABLE.sub("", frame)


def one_line(text: str) -> str:
    """Text that is safe in a table or a message: whatever would not print is spelled out."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
