"""The replies that programs expect from a terminal. The keeper gives them, so no daemon need run.

Other queries get no reply. A program that sends one usually asks for the device attributes next,
and takes that reply to mean that the first query is not supported.
"""

import re

_QUERY = re.compile(
    rb"\x1b\[(\??6n|5n|>?0?c|>0?q|1[4689]t|\?\d{1,5}\$p)|\x1b\](1[012]|4;\d{1,3});\?(\x07|\x1b\\)"
)
_LONGEST_QUERY = 16
_REPLY = re.compile(
    rb"\x1b\[(?:\??\d+;\d+(?:;\d+)?R|0n|[?>][\d;]+c|[4689];\d+;\d+t|\?\d+;\d\$y)"
    rb"|\x1b(?:\](?:1[012]|4;\d+);rgba?:|P>\|)[^\x07\x1b]*(?:\x07|\x1b\\)"
)
_CELL_HEIGHT, _CELL_WIDTH = 16, 8
# Enough to reach the last row from anywhere, unless the lines are very long.
_KEPT = 8 << 10
_TOKEN = re.compile(
    r"\x1b\[(\d{0,5})(?:;(\d{0,5}))?([A-H`adefsu])"  # a move
    r"|\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]P_][^\x07\x1b]*|\x1b[ -/]*[0-~]"  # another escape
    r"|([^\x00-\x1f\x7f]+)|[\r\n\t\x08]"
)


class Queries:
    """Few programs ask where the cursor is, so this works that out only when one does."""

    def __init__(self) -> None:
        self._since_last_query = b""
        self._row = self._column = 1
        self._saved = (1, 1)

    def replies_to(self, output: bytes, rows: int, columns: int) -> bytes:
        seen, replies, followed = self._since_last_query + output, b"", 0
        # A query can straddle two reads.
        for query in _QUERY.finditer(seen, len(self._since_last_query) - _LONGEST_QUERY):
            self._follow(seen[followed : query.start()][-_KEPT:], rows, columns)
            followed = query.end()
            replies += self._reply(query, rows, columns)
        self._since_last_query = seen[max(followed, len(seen) - _KEPT) :]
        return replies

    def _reply(self, query: re.Match[bytes], rows: int, columns: int) -> bytes:
        if colour := query[2]:  # Light grey on black.
            level = b"0000" if colour in (b"11", b"4;0") else b"c0c0"
            return b"\x1b]%s;rgb:%s/%s/%s%s" % (colour, level, level, level, query[3])
        position = min(self._row, rows), min(self._column, columns)
        replies = {
            b"6n": b"\x1b[%d;%dR" % position,
            b"?6n": b"\x1b[?%d;%d;1R" % position,
            b"5n": b"\x1b[0n",
            b"c": b"\x1b[?1;2c",  # A VT100, so that programs try nothing fancy.
            b">c": b"\x1b[>0;0;0c",
            b">q": b"\x1bP>|sva\x1b\\",
            b"14t": b"\x1b[4;%d;%dt" % (rows * _CELL_HEIGHT, columns * _CELL_WIDTH),
            b"16t": b"\x1b[6;%d;%dt" % (_CELL_HEIGHT, _CELL_WIDTH),
            b"18t": b"\x1b[8;%d;%dt" % (rows, columns),
            b"19t": b"\x1b[9;%d;%dt" % (rows, columns),
        }
        if (asked := query[1]).endswith(b"$p"):  # A private mode, which is "not recognised".
            return b"\x1b[%s;0$y" % asked.removesuffix(b"$p")
        return replies[asked.replace(b"0", b"")]  # A parameter of 0 is the same as none.

    def _follow(self, output: bytes, rows: int, columns: int) -> None:
        """Rows and columns count from 1. Each character counts as one column."""
        for token in _TOKEN.finditer(output.decode(errors="replace")):
            row, column = self._after(token, columns)
            self._row = max(1, min(row, rows))
            # Text that fills a row leaves the cursor past its end, until more text wraps.
            self._column = max(1, min(column, columns + 1 if token[4] else columns))

    def _after(self, token: re.Match[str], columns: int) -> tuple[int, int]:
        row, column = self._row, self._column
        if text := token[4]:
            wraps, last = divmod(column + len(text) - 2, columns)
            return row + wraps, last + 2
        count = int(token[1] or 0) or 1
        match token[3] or token[0]:
            case "A" | "\x1bM":
                row -= count
            case "B" | "e" | "\n":
                row += count
            case "C" | "a":
                column += count
            case "D" | "\b":
                column -= count
            case "E":
                row, column = row + count, 1
            case "F":
                row, column = row - count, 1
            case "G" | "`" | "\r":
                column = count
            case "d":
                row = count
            case "H" | "f" | "\x1bc":
                row, column = count, int(token[2] or 1)
            case "\t":
                column += 8 - (column - 1) % 8
            case "s" | "\x1b7":
                self._saved = row, column
            case "u" | "\x1b8":
                row, column = self._saved
        return row, column


def without_replies(typed: bytes) -> bytes:
    """Remove what a real terminal would reply to the same queries."""
    return _REPLY.sub(b"", typed)
