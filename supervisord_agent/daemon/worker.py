"""Doing slow work away from the event loop: in steps on a thread, or in a worker process.

A thread will not do for all work. One that computes holds the GIL. One that is stuck on a dead
mount can outlast even SIGKILL, and would keep the home's lock.

A process with threads cannot safely fork. So the daemon forks a copy of itself before it has any,
and workers fork from that. They have all of the daemon's code, whatever has become of its files.

Each call has a connection of its own, which the fork server passes on to the worker.
"""

import asyncio
import gc
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from typing import NoReturn, TypeVar, TypeVarTuple

from supervisord_agent.system import linux
from supervisord_agent_client import SvaError

T = TypeVar("T")
Args = TypeVarTuple("Args")

_TURN = 0.02
_MOST_CALLS = 64  # At once, for each worker. Each takes a descriptor.
_LONGEST_NAME = 15

_fork_server: socket.socket


async def run_in_steps(steps: Iterator[object], threads: Executor | None = None) -> None:
    """Exhaust a blocking iterator, taking turns with the other work of the threads that run it."""

    def take_turn() -> bool:
        end = time.monotonic() + _TURN
        return any(time.monotonic() > end for _ in steps)

    while await asyncio.get_running_loop().run_in_executor(threads, take_turn):
        pass


def start_fork_server() -> None:
    """Call this once the daemon's modules are imported, and before it starts a thread."""
    global _fork_server
    gc.freeze()  # A collection writes to every object, which would unshare the two copies.
    _fork_server = _fork(b"sva-workers", _pass_on_calls)
    _fork_server.setblocking(False)


async def watch_fork_server(on_loss: Callable[[SvaError], None]) -> None:
    """The daemon has threads by now, so it cannot fork another. It must stop instead."""
    with suppress(ConnectionError):
        await asyncio.get_running_loop().sock_recv(_fork_server, 1)
    on_loss(SvaError("The helper sva-workers was killed, so the daemon has stopped. Jobs run on."))


class Worker:
    """It starts at the first call, and exits with the daemon. Its calls run side by side."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._turns = asyncio.Semaphore(_MOST_CALLS)

    async def call(self, function: Callable[[*Args], T], *args: *Args) -> T:
        """`function`, its arguments and its result are pickled."""
        async with self._turns:
            return await self.call_at_once(function, *args)

    async def call_at_once(self, function: Callable[[*Args], T], *args: *Args) -> T:
        """It waits for no turn, so the caller must keep such calls few."""
        result: T
        try:
            result, error = pickle.loads(await self._exchange(pickle.dumps((function, args))))
        except (ConnectionError, EOFError, pickle.UnpicklingError):
            error = SvaError(f"The daemon's helper {self._name} died. See its log, and try again.")
        except OSError as failure:
            error = _cannot_call(self._name, failure)
        if error is not None:
            raise error
        return result

    async def _exchange(self, request: bytes) -> bytes:
        loop, reply = asyncio.get_running_loop(), bytearray()
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                socket.send_fds(_fork_server, [self._name.encode()], [theirs.fileno()])
            ours.setblocking(False)
            await loop.sock_sendall(ours, request)
            while piece := await loop.sock_recv(ours, 1 << 18):
                reply += piece
        return bytes(reply)


def _cannot_call(name: str, error: Exception) -> SvaError:
    return SvaError(f"The daemon cannot call its helper {name}: {error}. Mend that, and try again.")


def _fork(name: bytes, serve: Callable[[socket.socket], None]) -> socket.socket:
    """Returns the socket that a new process serves."""
    ours, theirs = socket.socketpair(type=linux.PACKETS)
    with theirs:
        if os.fork() == 0:
            _become(name, theirs.fileno(), serve)
    return ours


# The rest runs in the children.


def _become(name: bytes, connection: int, serve: Callable[[socket.socket], None]) -> NoReturn:
    """Keep none of the parent's files, such as the home's lock, except for its log."""
    try:
        linux.set_name(name)
        os.setpgid(0, 0)  # Out of reach of a Ctrl-Z that is meant for the daemon.
        # It ends with the daemon, and the kernel reaps its children.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        os.dup2(connection, 0)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        serve(socket.socket(fileno=0))
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)  # Without waiting for calls that are stuck.


def _calls(parent: socket.socket) -> Iterator[tuple[bytes, socket.socket]]:
    """The name of each call's worker, and its connection."""
    while (request := socket.recv_fds(parent, _LONGEST_NAME, 1))[0]:
        name, descriptors, *_ = request
        yield from ((name, socket.socket(fileno=each)) for each in descriptors)


def _pass_on_calls(daemon: socket.socket) -> None:
    workers: dict[bytes, socket.socket] = {}
    for name, call in _calls(daemon):
        try:
            try:
                socket.send_fds(workers[name], [name], [call.fileno()])
            except (KeyError, ConnectionError):  # It has not started yet, or has died.
                workers[name] = _fork(name, _work)
                socket.send_fds(workers[name], [name], [call.fileno()])
        except OSError as error:
            _answer(call, _cannot_call(name.decode(), error))
        call.close()


def _work(fork_server: socket.socket) -> None:
    for name, call in _calls(fork_server):
        try:
            threading.Thread(target=_answer, args=[call]).start()
        except RuntimeError as error:  # The user's limit on processes counts threads.
            _answer(call, _cannot_call(name.decode(), error))


def _answer(call: socket.socket, refusal: SvaError | None = None) -> None:
    with suppress(ConnectionError), call, call.makefile("rb") as request:
        try:
            function, args = pickle.load(request)
            reply = pickle.dumps((None, refusal) if refusal else (function(*args), None))
        except Exception as error:
            reply = pickle.dumps((None, error))
        call.sendall(reply)
