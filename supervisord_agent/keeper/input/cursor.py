"""Where a terminal's cursor is. This follows the common moves, and stores no screen."""

import re

# Enough to reach the last row from anywhere, unless the lines are very long.
_KEPT = 8 << 10
_TOKEN = re.compile(
    r"\x1b\[(\d{0,5})(?:;(\d{0,5}))?([A-H`adefsu])"  # a move
    r"|\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]P_][^\x07\x1b]*|\x1b[ -/]*[0-~]"  # another escape
    r"|([^\x00-\x1f\x7f]+)|[\r\n\t\x08]"
)


class Cursor:
    """Few programs ask for the position, so output is only interpreted when one does."""

    def __init__(self) -> None:
        self._unseen = bytearray()
        self._row = self._column = 1
        self._saved = (1, 1)

    def note(self, output: bytes) -> None:
        self._unseen += output
        del self._unseen[:-_KEPT]

    def position(self, rows: int, columns: int) -> tuple[int, int]:
        """Its row and column, from 1. Each character counts as one column."""
        for token in _TOKEN.finditer(self._unseen.decode(errors="replace")):
            row, column = self._after(token, columns)
            self._row = max(1, min(row, rows))
            # Text that fills a row leaves the cursor past its end, until more text wraps.
            self._column = max(1, min(column, columns + bool(token[4])))
        self._unseen.clear()
        return min(self._row, rows), min(self._column, columns)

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
