"""A child process for calls that must not run in the daemon.

A thread will not do for these. One that computes holds the GIL. One that is stuck on a dead mount
can outlast even SIGKILL, and would keep the home's lock.
"""

import asyncio
import itertools
import os
import pickle
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, TypeVarTuple

from supervisord_agent.system import reaper
from supervisord_agent_client import SvaError

from . import worker_main

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Worker:
    """It starts at the first call, and exits with the daemon. Its calls run side by side."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._starting = asyncio.Lock()
        self._writer: asyncio.StreamWriter | None = None
        self._numbers = itertools.count()
        self._pending: dict[int, asyncio.Future[tuple[Any, Exception | None]]] = {}

    async def call(self, function: Callable[[*Args], T], *args: *Args) -> T:
        """The worker imports `function` by name, and after an upgrade gets the new version's."""
        writer = await self._connect()
        number = next(self._numbers)
        self._pending[number] = outcome = asyncio.get_running_loop().create_future()
        try:
            if writer.is_closing():
                raise self._died()
            writer.write(worker_main.frame((number, pickle.dumps((function, args)))))
            result: T
            result, error = await outcome
        finally:
            del self._pending[number]
        if error is not None:
            raise error
        return result

    async def _connect(self) -> asyncio.StreamWriter:
        async with self._starting:
            if self._writer is None or self._writer.is_closing():
                try:
                    reader, self._writer = await self._start()
                except OSError as error:
                    raise SvaError(
                        f"The daemon cannot start its helper {self._name}: {error}. "
                        "Mend that, and try again."
                    ) from None
                self._receiving = asyncio.create_task(self._receive(reader, self._writer))
            return self._writer

    async def _start(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                reaper.reap_later(await asyncio.to_thread(self._spawn, theirs))
                return await asyncio.open_unix_connection(sock=ours)
            except BaseException:
                ours.close()
                raise

    def _spawn(self, stdin: socket.socket) -> int:
        return os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", "-m", worker_main.__name__, self._name],
            os.environ,
            file_actions=[
                (os.POSIX_SPAWN_DUP2, stdin.fileno(), 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            ],
            setpgroup=0,  # Out of reach of a Ctrl-C that is meant for the daemon.
            setsigmask=(),
        )

    async def _receive(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    length = int.from_bytes(await reader.readexactly(worker_main.HEADER_SIZE))
                    number, *outcome = pickle.loads(await reader.readexactly(length))
                    if (waiting := self._pending.get(number)) and not waiting.done():
                        waiting.set_result(tuple(outcome))
        finally:
            writer.close()
            for waiting in self._pending.values():
                if not waiting.done():
                    waiting.set_result((None, self._died()))

    def _died(self) -> SvaError:
        return SvaError(f"The daemon's helper {self._name} died. See its log, and try again.")
