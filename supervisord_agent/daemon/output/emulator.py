"""pyte, with the scrolling of xterm that curses relies on."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyte

# A few bytes can fill a whole screen, so the work is bounded by CPU time, and not by size.
_CPU_SECONDS = 2.0
_LAST_BYTES = 8 << 10

# Colours and queries change no text, and pyte trips over some of them.
_IRRELEVANT = re.compile(
    rb"\x1b\[[0-?]*[ -/]*[mnpqtu]|\x1b\[[<=>][0-?]*[@-~]|\x1b[P_][^\x1b]*\x1b\\"
)
_PIECE = re.compile(rb"(?s).[^\x1b]{0,255}")  # Each escape starts a new one.
_UNFINISHED_ESCAPE = re.compile(rb"\x1b(\[[0-?]*)?\Z")


def _new_terminal(rows: int, columns: int) -> "tuple[pyte.Screen, pyte.ByteStream]":
    import pyte  # Only a worker that draws needs its memory.

    class Screen(pyte.Screen):
        _last_character = ""

        def draw(self, data: str) -> None:
            super().draw(data)
            self._last_character = data[-1:]

        def repeat_character(self, count: int = 1) -> None:
            super().draw(self._last_character * (count or 1))

        def scroll_up(self, count: int = 1) -> None:
            self._at_top_margin(self.delete_lines, count)

        def scroll_down(self, count: int = 1) -> None:
            self._at_top_margin(self.insert_lines, count)

        def _at_top_margin(self, change: Callable[[int], None], count: int) -> None:
            place = self.cursor.x, self.cursor.y
            self.cursor.y = self.margins.top if self.margins else 0
            change(count)
            self.cursor.x, self.cursor.y = place

    class Stream(pyte.ByteStream):
        csi = pyte.ByteStream.csi | {"S": "scroll_up", "T": "scroll_down", "b": "repeat_character"}
        events = pyte.ByteStream.events | {"scroll_up", "scroll_down", "repeat_character"}

    screen = Screen(columns, rows)
    return screen, Stream(screen)


class Terminal:
    def __init__(self, rows: int, columns: int) -> None:
        self._size = rows, columns
        self._offset = 0
        self._screen, self._stream = _new_terminal(rows, columns)

    def show(self, written: bytes, end: int) -> str:
        """The screen after `written`, which ends at that offset. Only new bytes are fed."""
        if unfinished := _UNFINISHED_ESCAPE.search(written, max(0, len(written) - 64)):
            written, end = written[: unfinished.start()], end - len(unfinished[0])
        new, self._offset = end - self._offset, end
        if 0 <= new <= len(written):
            written = written[len(written) - new :]
        else:
            self._screen, self._stream = _new_terminal(*self._size)
        simple = _IRRELEVANT.sub(b"", written)
        if (reached := self._feed(simple, 0)) < len(simple):
            # Skip to the last bytes, which most likely are still in sight.
            resume = max(reached, len(simple) - _LAST_BYTES)
            self._feed(simple, max(resume, simple.find(b"\x1b", resume)))
        (rows, columns), cells = self._size, self._screen.buffer
        lines = ("".join(cells[y][x].data for x in range(columns)) for y in range(rows))
        return "\n".join(line.rstrip() for line in lines).rstrip("\n") + "\n"

    def _feed(self, written: bytes, start: int) -> int:
        """Returns how far it got in the time that it has."""
        deadline = time.thread_time() + _CPU_SECONDS
        for piece in _PIECE.finditer(written, start):
            with suppress(TypeError, ValueError, UnboundLocalError):  # pyte fails on bad escapes.
                self._stream.feed(piece[0])
            if time.thread_time() > deadline:
                return piece.end()
        return len(written)
