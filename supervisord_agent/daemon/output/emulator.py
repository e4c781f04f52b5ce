"""pyte, with the scrolling of xterm that curses relies on."""

import re
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyte

_KEPT_TERMINALS = 16
# A few bytes can fill a whole screen, so the work is bounded by CPU time, and not by size.
_CPU_SECONDS = 2.0
_LAST_BYTES = 8 << 10

# Colours and queries change no text, and pyte trips over some of them.
_IRRELEVANT = re.compile(rb"\x1b\[[0-?]*[ -/]*[mnpqtu]|\x1b\[[<=>][0-?]*[@-~]|\x1bP[^\x1b]*\x1b\\")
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


class _Terminal:
    def __init__(self, rows: int, columns: int) -> None:
        self.size = rows, columns
        self.offset = 0
        self._screen, self._stream = _new_terminal(rows, columns)

    def feed(self, written: bytes) -> None:
        """If that takes too long, skip to the last bytes, which most likely are still in sight."""
        simple = _IRRELEVANT.sub(b"", written)
        reached = self._feed_for(_CPU_SECONDS, simple, 0)
        if reached < len(simple):
            resume = max(reached, len(simple) - _LAST_BYTES)
            self._feed_for(_CPU_SECONDS, simple, max(resume, simple.find(b"\x1b", resume)))

    def _feed_for(self, seconds: float, written: bytes, start: int) -> int:
        """Returns the offset that it reached."""
        deadline = time.thread_time() + seconds
        for piece in _PIECE.finditer(written, start):
            with suppress(TypeError, ValueError, UnboundLocalError):  # pyte fails on bad escapes.
                self._stream.feed(piece[0])
            if time.thread_time() > deadline:
                return piece.end()
        return len(written)

    def text(self) -> str:
        (rows, columns), cells = self.size, self._screen.buffer
        lines = ("".join(cells[y][x].data for x in range(columns)) for y in range(rows))
        return "\n".join(line.rstrip() for line in lines).rstrip("\n") + "\n"


_kept: dict[Hashable, _Terminal] = {}
_turn = threading.Lock()


def emulate(written: bytes, rows: int, columns: int, source: tuple[Hashable, int] | None) -> str:
    """Render `written`. `source` is its origin and end offset, so that only new bytes are fed."""
    if source is None:
        terminal = _Terminal(rows, columns)
        terminal.feed(written)
        return terminal.text()
    path, end = source
    if unfinished := _UNFINISHED_ESCAPE.search(written, max(0, len(written) - 64)):
        written, end = written[: unfinished.start()], end - len(unfinished[0])
    with _turn:
        kept = _kept.pop(path, None)
    if kept and kept.size == (rows, columns) and 0 <= end - kept.offset <= len(written):
        terminal, written = kept, written[len(written) - (end - kept.offset) :]
    else:
        terminal = _Terminal(rows, columns)
    terminal.feed(written)
    terminal.offset, shown = end, terminal.text()
    with _turn:
        _kept[path] = terminal
        if len(_kept) > _KEPT_TERMINALS:
            del _kept[next(iter(_kept))]
    return shown
