"""Child processes for calls that must not run in the daemon.

A thread will not do for these. One that computes holds the GIL. One that is stuck on a dead mount
can outlast even SIGKILL, and would keep the home's lock.

A process with threads cannot safely fork. So the daemon forks a copy of itself before it has any,
and workers fork from that. They have all of the daemon's code, whatever has become of its files.
"""

import asyncio
import errno
import gc
import itertools
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar, TypeVarTuple

from supervisord_agent.system import linux, packet_sockets
from supervisord_agent_client import SvaError

T = TypeVar("T")
Args = TypeVarTuple("Args")

_HEADER_SIZE = 4
_LONGEST_NAME = 15

_fork_server: socket.socket


def start_fork_server() -> None:
    """Call this once the daemon's modules are imported, and before it starts a thread."""
    global _fork_server
    _fork_server, theirs = socket.socketpair(type=packet_sockets.KIND)
    gc.freeze()  # A collection writes to every object, which would unshare the two copies.
    with theirs:
        if os.fork() == 0:
            _become("sva-workers", theirs.fileno(), _fork_workers)
    _fork_server.setblocking(False)


def watch_fork_server(on_loss: Callable[[SvaError], None]) -> None:
    """Only a new daemon can have another."""
    loop = asyncio.get_running_loop()

    def report() -> None:
        loop.remove_reader(_fork_server.fileno())
        on_loss(
            SvaError("The helper sva-workers was killed, so the daemon has stopped. Jobs run on.")
        )

    loop.add_reader(_fork_server.fileno(), report)


class Worker:
    """It starts at the first call, and exits with the daemon. Its calls run side by side."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._starting = asyncio.Lock()
        self._writer: asyncio.StreamWriter | None = None
        self._numbers = itertools.count()
        self._pending: dict[int, asyncio.Future[tuple[Any, Exception | None]]] = {}

    async def call(self, function: Callable[[*Args], T], *args: *Args) -> T:
        """`function`, its arguments and its result are pickled."""
        writer = await self._connect()
        number = next(self._numbers)
        self._pending[number] = outcome = asyncio.get_running_loop().create_future()
        try:
            if writer.is_closing():
                raise self._died()
            writer.write(_frame((number, pickle.dumps((function, args)))))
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
                    raise _cannot_start(f"its helper {self._name}", error) from None
                self._receiving = asyncio.create_task(self._receive(reader, self._writer))
            return self._writer

    async def _start(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                socket.send_fds(_fork_server, [self._name.encode()], [theirs.fileno()])
            ours.setblocking(False)
            if failure := int.from_bytes(await asyncio.get_running_loop().sock_recv(ours, 1)):
                raise OSError(failure, os.strerror(failure))
            return await asyncio.open_unix_connection(sock=ours)
        except BaseException:
            ours.close()
            raise

    async def _receive(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    length = int.from_bytes(await reader.readexactly(_HEADER_SIZE))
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


def _cannot_start(what: str, error: Exception) -> SvaError:
    return SvaError(f"The daemon cannot start {what}: {error}. Mend that, and try again.")


def _frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return len(body).to_bytes(_HEADER_SIZE) + body


# The rest runs in the children.


def _become(name: str, connection: int, serve: Callable[[socket.socket], None]) -> NoReturn:
    """Keep none of the parent's files, such as the home's lock, except for its log."""
    try:
        linux.set_name(name.encode())
        os.setpgid(0, 0)  # Out of reach of a Ctrl-Z that is meant for the daemon.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # It ends with the daemon.
            signal.signal(number, signal.SIG_IGN)
        os.dup2(connection, 0)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        with suppress(ConnectionError):
            serve(socket.socket(fileno=0))
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)  # Without waiting for calls that are stuck.


def _fork_workers(daemon: socket.socket) -> None:
    """The first byte on a worker's connection is 0, or else the `errno` of the fork."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the workers.
    while (request := socket.recv_fds(daemon, _LONGEST_NAME, 1))[0]:
        name, (connection,), *_ = request
        try:
            if os.fork() == 0:
                _become(name.decode(), connection, _work)
        except OSError as error:
            with suppress(ConnectionError):
                os.write(connection, bytes([error.errno or errno.EAGAIN]))
        os.close(connection)


def _work(daemon: socket.socket) -> None:
    sending = threading.Lock()

    def reply(number: int, result: object, error: Exception | None) -> None:
        with sending, suppress(ConnectionError):
            daemon.sendall(_frame((number, result, error)))

    def run(number: int, call: bytes) -> None:
        try:
            function, args = pickle.loads(call)
            reply(number, function(*args), None)
        except Exception as error:
            reply(number, None, error)

    daemon.sendall(b"\0")
    with daemon.makefile("rb") as requests, suppress(EOFError, pickle.PickleError):
        while header := requests.read(_HEADER_SIZE):
            number, call = pickle.loads(requests.read(int.from_bytes(header)))
            try:
                threading.Thread(target=run, args=(number, call)).start()
            except RuntimeError as error:  # The user's limit on processes counts threads.
                reply(number, None, _cannot_start("a thread", error))
