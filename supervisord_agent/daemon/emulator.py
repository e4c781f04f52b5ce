"""pyte, with the scrolling of xterm that curses relies on."""

import re
from collections.abc import Callable
from contextlib import suppress

import pyte


class _Screen(pyte.Screen):
    def scroll_up(self, count: int = 1) -> None:
        self._at_top_margin(self.delete_lines, count)

    def scroll_down(self, count: int = 1) -> None:
        self._at_top_margin(self.insert_lines, count)

    def _at_top_margin(self, change: Callable[[int], None], count: int) -> None:
        place = self.cursor.x, self.cursor.y
        self.cursor.y = self.margins.top if self.margins else 0
        change(count)
        self.cursor.x, self.cursor.y = place


class _Stream(pyte.ByteStream):
    csi = pyte.ByteStream.csi | {"S": "scroll_up", "T": "scroll_down"}
    events = pyte.ByteStream.events | {"scroll_up", "scroll_down"}


def emulate(written: bytes, rows: int, columns: int) -> str:
    screen = _Screen(columns, rows)
    stream = _Stream(screen)
    for piece in re.split(rb"(?=\x1b)", written):
        with suppress(TypeError, ValueError, UnboundLocalError):  # pyte, at a malformed escape.
            stream.feed(piece)
    lines = ("".join(screen.buffer[y][x].data for x in range(columns)) for y in range(rows))
    return "\n".join(line.rstrip() for line in lines).rstrip("\n") + "\n"
