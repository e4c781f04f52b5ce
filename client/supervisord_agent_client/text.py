"""Terminal output as clean text: what a person would see on the screen at the end."""

import codecs
import itertools
import re

MENU_QUESTION = re.compile(r"^\s*\? |\w[?:]\s*$|\w\? ")

# Text; a line end, a backspace, saving or restoring the cursor; a move or erasure with its count.
_STEP = re.compile(r"([^\r\n\x08\x1b]+)|(\r|\n|\x08|\x1b[78])|\x1b\[(\d{0,4})([ABDEFGJKsu])")
_SILENT_MOVE = re.compile(r"\x1b(?:[78]|\[\d{0,4}[ABDEFGJKsu])")
# No escape matches past the end of its line, so that a broken escape hides little text.
_OTHER_ESCAPE = re.compile(
    r"\x1b(?:\[[0-9;]*+m"  # colours, first because they are by far the most common
    r"|(?![78]|\[\d{0,4}[ABDEFGJKsu])(?:"
    r"\[[0-?]*[ -/]*[@-~]?"  # modes
    r"|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # titles, links and other strings
    r"|[ -/]*[0-~]?"  # character sets
    r"))"
)
# Control characters that do not move the cursor, and bidirectional marks, which reorder text.
_UNPRINTABLE_ASCII = bytes([*range(0x20), 0x7F]).translate(None, b"\b\t\n\r\x1b")
_UNPRINTABLE_BY_FIRST_BYTE = {
    0xC2: re.compile(rb"\xc2[\x80-\x9f]"),  # U+0080 to U+009F
    0xE2: re.compile(rb"\xe2(?:\x80[\xaa-\xae]|\x81[\xa6-\xa9])"),  # U+202A to E, U+2066 to 9
}
_HUNK = re.compile(r"^(@@ -\d.*|\d+(,\d+)?[acd]\d+(,\d+)?)(?<!\r)$", re.MULTILINE)
_CHANGE_WITH_CR = re.compile(r"^[-+<>].*\r$", re.MULTILINE)
_PROGRESS = re.compile(r"\A\r|\d ?%|\x1b|\x08|  \r|\r\r|[#=.]{3}|B/s|[\u2580-\u259f\u2800-\u28ff]")
# No frame of a progress bar starts with one of these.
_SENTENCE_GOES_ON = re.compile(r"""\r[:;,'"`)\]\u2019\u201d\u00bb]""")
_WORD = re.compile(r"[^\W\d]+|$")


def clean(raw: bytes) -> str:
    """Remove escapes and overwritten frames, and replace invalid bytes."""
    text = _printable(_OTHER_ESCAPE.sub("", raw.decode(errors="replace")).encode()).decode()
    if "\r" in text:
        text = "\n".join(map(_with_stray_crs_shown, text.split("\n")))
    return _drawn(text) if any(control in text for control in "\r\b\x1b") else text


def plain(raw: bytes) -> str:
    """Remove escapes, but keep all that was printed: each overwritten frame becomes a line."""
    return plain_bytes(raw).decode()


def plain_bytes(raw: bytes) -> bytes:
    """`plain` in UTF-8. Each step is skipped if a quick search for one byte finds no work."""
    if b"\r" in raw:
        raw = raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\x1b" in raw or not raw.isascii():
        text = raw.decode(errors="replace")
        if "\x1b" in text or "\ufffd" in text:
            raw = _SILENT_MOVE.sub("", _OTHER_ESCAPE.sub("", text)).encode()
    return _printable(raw, _UNPRINTABLE_ASCII + b"\b")


def _printable(utf8: bytes, controls: bytes = _UNPRINTABLE_ASCII) -> bytes:
    if any(map(utf8.__contains__, controls)):
        utf8 = utf8.translate(None, controls)
    for first_byte, pattern in _UNPRINTABLE_BY_FIRST_BYTE.items():
        if first_byte in utf8:
            utf8 = pattern.sub(b"", utf8)
    return utf8


def losses(raw: bytes, *, terminal: bool, ended: bool) -> list[str]:
    """What `clean` hides that was content and not decoration: `crlf`, `cr` or `encoding`."""
    found = []
    text = (raw.replace(b"\r\n", b"\n") if terminal else raw).decode(errors="replace")
    if "\r" in text:
        colourless = _OTHER_ESCAPE.sub("", text)
        if _HUNK.search(colourless) and _CHANGE_WITH_CR.search(colourless):
            found.append("crlf")
        if ended and not terminal and _hides_rows(text.rpartition("\n")[2]):
            found.append("cr")
    try:  # A piece of output can start or end inside a character.
        codecs.utf_8_decode(raw[:3].lstrip(bytes(range(0x80, 0xC0))) + raw[3:], "strict", False)
    except UnicodeDecodeError:
        found.append("encoding")
    return found


def _with_stray_crs_shown(line: str) -> str:
    """A CR that redraws nothing is content, as in `set: pipefail␍: invalid option name`."""
    body = line.rstrip("\r")
    if "\r" not in body or body.startswith("\r"):
        return line
    if _PROGRESS.search(body) and not _SENTENCE_GOES_ON.search(body):
        return line
    frames = body.split("\r", 100)[:100]
    first_words = {_WORD.findall(frame[:100])[0] for frame in frames}
    look_alike = len(first_words) <= (len(frames) + 1) // 2
    return line if look_alike else body.replace("\r", "␍") + line[len(body) :]


def _hides_rows(last_line: str) -> bool:
    """Rows that look alike pass for a progress bar, but a newline would have followed that."""
    rows = _with_stray_crs_shown(last_line).split("\r", 100)[:100]
    return not _PROGRESS.search(last_line) and sum(any(map(str.isalnum, row)) for row in rows) > 1


def shorten(line: str, width: int) -> str:
    """Cut the middle out of a line that is wider than `width`."""
    if len(line) <= width:
        return line
    kept = max(0, width - 40)
    head, tail = line[: kept * 3 // 4], line[len(line) - kept // 4 :]
    return f"{head}[{len(line) - len(head) - len(tail):,} characters cut]{tail}"


def collapse(text: str) -> str:
    """Replace a run of equal lines by one line and a count, wherever that is shorter."""
    runs = itertools.groupby(text.split("\n"))
    return "\n".join(repeated(line, len(list(run))) for line, run in runs)


def repeated(line: str, count: int) -> str:
    note = repeat_note(count)
    if count > 2 and len(note) < (len(line) + 1) * (count - 1) - 1:
        return f"{line}\n{note}"
    return "\n".join([line] * count)


def repeat_note(count: int) -> str:
    return f"[the line above repeats {count - 1:,} more times]"


def _drawn(text: str) -> str:
    """On a terminal with no width and endless scrollback, so nothing wraps or scrolls away."""
    lines: list[list[str]] = [[]]
    row, column = saved = 0, 0
    for step in _STEP.finditer(text):
        if written := step[1]:
            if column == 0:  # A new frame. Drop the old frame, whose end could show through.
                lines[row].clear()
            lines[row][column : column + len(written)] = written
            column += len(written)
            continue
        count = int(step[3] or 0)
        steps = max(1, count)
        match step[2] or step[4]:
            case "\r":
                column = 0
            case "\n" | "E":
                row, column = row + steps, 0
            case "\b" | "D":
                column -= steps
            case "A":
                row -= steps
            case "B":
                row += steps
            case "F":
                row, column = row - steps, 0
            case "G":
                column = steps - 1
            case "K" if count != 1:
                del lines[row][0 if count else column :]
            case "J" if count == 0:  # Ignore a full-screen clear, which would erase real output.
                del lines[row][column:], lines[row + 1 :]
            case "s" | "\x1b7":
                saved = (row, column)
            case "u" | "\x1b8":
                row, column = saved
        if row >= len(lines):
            lines.append([])
        row = max(0, min(row, len(lines) - 1))
        column = max(0, min(column, len(lines[row])))
    while len(lines) > row + 1 and not lines[-1]:
        lines.pop()
    return "\n".join(map("".join, lines))


def hides_cursor(raw: bytes) -> bool:
    """Whether the output leaves the cursor hidden, as an open menu does."""
    return raw.rfind(b"\x1b[?25l") > raw.rfind(b"\x1b[?25h")


def one_line(text: str) -> str:
    """Make text safe for a table or a message, by escaping unprintable characters."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
