"""A tunnel's messages over a program's stdin and stdout. Each is one line: `sva:KIND BODY`.

A body is JSON or a sentence. Any other line was printed by a shell's start-up files.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from typing import NoReturn

from .tunnel import Kind, Outbox

_PREFIX = b"sva:"


async def write_messages(descriptor: int, outbox: Outbox) -> NoReturn:
    loop = asyncio.get_running_loop()
    os.set_blocking(descriptor, False)
    while True:
        kind, body = await outbox.get()
        # Start a new line, because a profile may have printed text without a newline.
        rest = memoryview(b"\n%s%s %s\n" % (_PREFIX, kind.encode(), body.replace(b"\n", b" ")))
        while rest:
            try:
                rest = rest[os.write(descriptor, rest) :]
            except BlockingIOError:
                await _until_ready(descriptor, loop.add_writer, loop.remove_writer)


async def read_messages(descriptor: int) -> AsyncIterator[tuple[str, bytes]]:
    """Ends at end of file."""
    loop = asyncio.get_running_loop()
    unread = bytearray()
    while True:
        await _until_ready(descriptor, loop.add_reader, loop.remove_reader)
        if not (data := os.read(descriptor, 1 << 16)):
            return
        unread += data
        if not data.endswith(b"\n"):
            yield Kind.PING, b""  # On a slow link, the real pings wait behind this long message.
        if b"\n" in data:
            *lines, unread = unread.split(b"\n")
            for line in lines:
                if line.startswith(_PREFIX):
                    kind, _, body = bytes(line).removeprefix(_PREFIX).partition(b" ")
                    yield kind.decode(errors="replace"), body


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
