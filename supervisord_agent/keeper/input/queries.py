"""The replies that programs expect from a terminal. The keeper gives them, so no daemon need run.

Other queries get no reply. A program that sends one usually asks for the device attributes next,
and takes that reply to mean that the first query is not supported.
"""

import re

from .cursor import Cursor

_QUERY = re.compile(
    rb"\x1b\[(\??6n|5n|>?0?c|>0?q|1[4689]t|\?\d{1,5}\$p)|\x1b\](1[012]|4;\d{1,3});\?(\x07|\x1b\\)"
)
_LONGEST_QUERY = 16
_REPLY = re.compile(
    rb"\x1b\[(?:\??\d+;\d+(?:;\d+)?R|0n|[?>][\d;]+c|[4689];\d+;\d+t|\?\d+;\d\$y)"
    rb"|\x1b(?:\](?:1[012]|4;\d+);rgba?:|P>\|)[^\x07\x1b]*(?:\x07|\x1b\\)"
)
_CELL_HEIGHT, _CELL_WIDTH = 16, 8


class Queries:
    def __init__(self) -> None:
        self._cursor = Cursor()
        self._unmatched = b""  # A query can straddle two reads.

    def replies_to(self, output: bytes, rows: int, columns: int) -> bytes:
        seen, replies = self._unmatched + output, b""
        noted, matched = len(self._unmatched), 0
        for query in _QUERY.finditer(seen) if b"\x1b" in seen else ():
            self._cursor.note(seen[noted : query.end()])
            noted = matched = query.end()
            replies += self._reply(query, rows, columns)
        self._cursor.note(seen[noted:])
        self._unmatched = seen[max(matched, len(seen) - _LONGEST_QUERY) :]
        return replies

    def _reply(self, query: re.Match[bytes], rows: int, columns: int) -> bytes:
        if colour := query[2]:  # Light grey on black.
            level = b"0000" if colour in (b"11", b"4;0") else b"c0c0"
            return b"\x1b]%s;rgb:%s/%s/%s%s" % (colour, level, level, level, query[3])
        match query[1]:
            case b"6n":
                return b"\x1b[%d;%dR" % self._cursor.position(rows, columns)
            case b"?6n":
                return b"\x1b[?%d;%d;1R" % self._cursor.position(rows, columns)
            case b"5n":
                return b"\x1b[0n"
            case b"c" | b"0c":
                return b"\x1b[?1;2c"  # A VT100, so that programs try nothing fancy.
            case b">c" | b">0c":
                return b"\x1b[>0;0;0c"
            case b">q" | b">0q":
                return b"\x1bP>|sva\x1b\\"
            case b"14t":
                return b"\x1b[4;%d;%dt" % (rows * _CELL_HEIGHT, columns * _CELL_WIDTH)
            case b"16t":
                return b"\x1b[6;%d;%dt" % (_CELL_HEIGHT, _CELL_WIDTH)
            case b"18t":
                return b"\x1b[8;%d;%dt" % (rows, columns)
            case b"19t":
                return b"\x1b[9;%d;%dt" % (rows, columns)
            case mode:
                return b"\x1b[%s;0$y" % mode.removesuffix(b"$p")  # "Not recognised".


def without_replies(typed: bytes) -> bytes:
    """Remove what a real terminal would reply to the same queries."""
    return _REPLY.sub(b"", typed)
