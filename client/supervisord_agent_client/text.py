"""Terminal output as clean text: what a person would see on the screen at the end."""

import codecs
import itertools
import re

EARLIER_CUT = "earlier output cut"
"""Starts the note on a cut tail's first line. The daemon writes it, and the tools reword it."""
MENU_QUESTION = re.compile(r"^\s*\? |\w[?:]\s*$|\w\? ")

# A line end, a backspace, saving or restoring the cursor, or a move or an erasure with its count.
_MOVE = re.compile(r"(\r|\n|\x08|\x1b[78])|\x1b\[(\d{0,4})([ABDEFGJKsu])")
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
_WORD = re.compile(r"[^\W\d]+|$")


def clean(raw: bytes) -> str:
    """Remove escapes and overwritten frames, and replace invalid bytes."""
    text = _printable(_without(_OTHER_ESCAPE, raw.decode(errors="replace")).encode()).decode()
    if not any(control in text for control in "\r\b\x1b"):
        return text
    terminal, position = _Terminal(), 0
    for move in _MOVE.finditer(text):
        terminal.write(text[position : move.start()])
        terminal.move(move[1] or move[3], int(move[2] or 0))
        position = move.end()
    terminal.write(text[position:])
    return terminal.text()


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
            raw = _without(_SILENT_MOVE, _without(_OTHER_ESCAPE, text)).encode()
    return _printable(raw, _UNPRINTABLE_ASCII + b"\b")


def _without(escape: re.Pattern[str], text: str) -> str:
    return escape.sub("", text) if "\x1b" in text else text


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
        *lines, last = text.split("\n")
        if not terminal and (_has_rows(last, ended) or any(map(_has_rows, lines))):
            found.append("cr")
    try:  # A piece of output can start or end inside a character.
        codecs.utf_8_decode(raw[:3].lstrip(bytes(range(0x80, 0xC0))) + raw[3:], "strict", False)
    except UnicodeDecodeError:
        found.append("encoding")
    return found


def _has_rows(line: str, ends_output: bool = False) -> bool:
    """Whether its CRs end rows. A progress bar's frames look alike, and a newline follows them."""
    if "\r" not in line[:-1] or _PROGRESS.search(line):
        return False
    rows = [row for row in line.split("\r", 100)[:100] if any(map(str.isalnum, row))]
    if ends_output:
        return len(rows) > 1
    first_words = {_WORD.findall(row[:100])[0] for row in rows}
    return len(first_words) > max(2, len(rows) // 2)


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
    note = f"[the line above repeats {count - 1:,} more times]"
    if count > 2 and len(note) < (len(line) + 1) * (count - 1) - 1:
        return f"{line}\n{note}"
    return "\n".join([line] * count)


class _Terminal:
    """A terminal with no width and endless scrollback, so nothing wraps or scrolls away."""

    def __init__(self) -> None:
        self._lines: list[list[str]] = [[]]
        self._row = self._column = 0
        self._saved = (0, 0)

    def write(self, text: str) -> None:
        if not text:
            return
        line = self._lines[self._row]
        if self._column == 0:  # A new frame. Drop the old frame, whose end could show through.
            line.clear()
        line[self._column : self._column + len(text)] = text
        self._column += len(text)

    def move(self, how: str, count: int) -> None:
        row, column, steps = self._row, self._column, max(1, count)
        match how:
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
                del self._lines[row][0 if count else column :]
            case "J" if count == 0:  # Ignore a full-screen clear, which would erase real output.
                del self._lines[row][column:], self._lines[row + 1 :]
            case "s" | "\x1b7":
                self._saved = (row, column)
            case "u" | "\x1b8":
                row, column = self._saved
        if row >= len(self._lines):
            self._lines.append([])
        self._row = max(0, min(row, len(self._lines) - 1))
        self._column = max(0, min(column, len(self._lines[self._row])))

    def text(self) -> str:
        while len(self._lines) > self._row + 1 and not self._lines[-1]:
            self._lines.pop()
        return "\n".join(map("".join, self._lines))


def hides_cursor(raw: bytes) -> bool:
    """Whether the output leaves the cursor hidden, as an open menu does."""
    return raw.rfind(b"\x1b[?25l") > raw.rfind(b"\x1b[?25h")


def one_line(text: str) -> str:
    """Make text safe for a table or a message, by escaping unprintable characters."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
