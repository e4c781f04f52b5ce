"""A tunnel's messages as one stream of bytes: for each, the line `sva:KIND LENGTH`, then its body.

Any other line was printed by a shell's start-up files, or by the program that reaches the box.
"""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator
from typing import NoReturn

from .tunnel import Kind, Outbox

_HEADER = re.compile(rb"\nsva:([a-z-]{1,20}) (\d{1,9})\n")
_LONGEST_HEADER = 40


def header(kind: Kind, body: bytes) -> bytes:
    return b"\nsva:%s %d\n" % (kind.encode(), len(body))


def drain(outbox: Outbox) -> bytes:
    """All that is in the outbox now."""
    messages = (outbox.get_nowait() for _ in range(outbox.qsize()))
    return b"".join(header(kind, body) + body for kind, body in messages)


class Decoder:
    def __init__(self) -> None:
        self._unread = b""
        self._kind: str | None = None
        self._parts: list[memoryview] = []
        self._missing = 0

    def feed(self, data: bytes) -> Iterator[tuple[str, bytes]]:
        """The messages that this completes. A `part` says that a long one is still arriving."""
        data, position = self._unread + data, 0
        self._unread = b""
        while True:
            if self._kind is None:
                if (found := _HEADER.search(data, position)) is None:
                    self._unread = data[max(position, len(data) - _LONGEST_HEADER) :]
                    return
                self._kind, self._missing, position = found[1].decode(), int(found[2]), found.end()
            part = memoryview(data)[position : position + self._missing]
            self._parts.append(part)
            position += len(part)
            self._missing -= len(part)
            if self._missing:
                yield Kind.PART, b""
                return
            kind, parts = self._kind, self._parts
            self._kind, self._parts = None, []
            yield kind, b"".join(parts)


class Reassembly:
    """Puts a stream together from pieces that may come twice, overlap or overtake each other."""

    def __init__(self) -> None:
        self.offset = 0
        """Everything before this has come."""
        self._early: dict[int, bytes] = {}
        self._decoder = Decoder()

    def feed(self, offset: int, data: bytes) -> Iterator[tuple[str, bytes]]:
        self._early[offset] = max(data, self._early.get(offset, b""), key=len)
        while self._early and (first := min(self._early)) <= self.offset:
            if new := self._early.pop(first)[self.offset - first :]:
                self.offset += len(new)
                yield from self._decoder.feed(new)


class Unconfirmed:
    """The end of a stream, kept until the other side has it."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._start = self._sent = 0

    @property
    def has_unsent(self) -> bool:
        return self._sent < self._start + len(self.data)

    def next_piece(self, size: int) -> tuple[int, bytes]:
        offset, begin = self._sent, self._sent - self._start
        piece = bytes(self.data[begin : begin + size])
        self._sent += len(piece)
        return offset, piece

    def confirm(self, offset: int) -> None:
        if offset > self._start:
            del self.data[: offset - self._start]
            self._start, self._sent = offset, max(offset, self._sent)

    def rewind(self) -> None:
        self._sent = self._start


async def write_messages(descriptor: int, outbox: Outbox) -> NoReturn:
    while True:
        kind, body = await outbox.get()
        await write_all(descriptor, header(kind, body) + body)


async def write_all(descriptor: int, data: bytes) -> None:
    loop, rest = asyncio.get_running_loop(), memoryview(data)
    os.set_blocking(descriptor, False)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            await _until_ready(descriptor, loop.add_writer, loop.remove_writer)


async def read_messages(descriptor: int, start: bytes = b"") -> AsyncIterator[tuple[str, bytes]]:
    """`start` comes before what is read. Ends at end of file."""
    loop, decoder, data = asyncio.get_running_loop(), Decoder(), start
    while True:
        for message in decoder.feed(data):
            yield message
        await _until_ready(descriptor, loop.add_reader, loop.remove_reader)
        if not (data := os.read(descriptor, 1 << 18)):
            return


async def _until_ready(
    descriptor: int,
    watch: Callable[[int, Callable[[], None]], object],
    unwatch: Callable[[int], object],
) -> None:
    ready = asyncio.Event()
    watch(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)
