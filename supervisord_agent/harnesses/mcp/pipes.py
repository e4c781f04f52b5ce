"""Stdin and stdout on the event loop. The SDK's streams use a thread three times per call."""

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any


class _Pipes(asyncio.Protocol):
    """Implements the parts of an async text file that the SDK uses."""

    def __init__(self) -> None:
        self.reader = asyncio.StreamReader(limit=sys.maxsize)
        self.writer: asyncio.WriteTransport
        self.closed = asyncio.Event()
        self._has_room = asyncio.Event()
        self._has_room.set()

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self.reader:
            yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        if not self.writer.is_closing():
            self.writer.write(text.encode())

    async def flush(self) -> None:
        await self._has_room.wait()

    async def is_written(self) -> bool:
        await self.flush()
        return not self.writer.is_closing()

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._has_room.set()
        self.closed.set()


@asynccontextmanager
async def standard_streams() -> AsyncIterator[Any]:
    """Yields `None` if stdin or stdout is a file or a terminal. The SDK then uses its streams."""
    modes = [os.fstat(descriptor).st_mode for descriptor in (0, 1)]
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        yield None
        return
    loop, pipes = asyncio.get_running_loop(), _Pipes()
    protocol = asyncio.StreamReaderProtocol(pipes.reader)
    reading, _ = await loop.connect_read_pipe(lambda: protocol, os.fdopen(os.dup(0), "rb"))
    pipes.writer, _ = await loop.connect_write_pipe(lambda: pipes, os.fdopen(os.dup(1), "wb"))
    # A result counts as reported once it is sent, so `flush` must wait for an empty buffer.
    pipes.writer.set_write_buffer_limits(0)
    try:
        yield pipes
    finally:
        reading.close()
        pipes.writer.close()
        await pipes.closed.wait()
