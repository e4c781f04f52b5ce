"""Where clients connect. One that the daemon has no descriptor for waits in the kernel's queue."""

import asyncio
import logging
import os
import resource
import socket
from contextlib import suppress

import zmq

from supervisord_agent.system import accept_gate

from .. import troubles

log = logging.getLogger(__name__)

_BACKLOG = 1024
_ALWAYS_OPEN = 32
# Of the other descriptors, no client gets the highest. They are left for jobs and their files.
_RESERVED_SHARE = 0.25
# No event says that a descriptor has been closed.
_RECHECK = 0.1


class Listener:
    def __init__(self, server: zmq.Socket[bytes], endpoint: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        path = endpoint.removeprefix("ipc://")
        self._task = f"accept more clients on {os.path.basename(path)}"
        unpublished = f"{path[:-1]}~"  # No longer than the path, which may only just fit.
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        try:
            with suppress(FileNotFoundError):
                os.unlink(unpublished)
            self._socket.bind(unpublished)
            self._socket.listen(_BACKLOG)
            given = os.dup(self._socket.fileno())  # ZeroMQ closes it.
            server.set(zmq.USE_FD, given)
            server.bind(endpoint)
            self._gate = accept_gate.install(given)
            os.rename(unpublished, path)
        except OSError as error:
            self._socket.close()
            raise zmq.ZMQError(error.errno) from error
        if self._gate is None:
            log.info("This kernel gives no way to limit the clients of %s.", path)
        else:
            self._loop.add_reader(self._socket.fileno(), self._on_caller, self._gate)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()

    def _on_caller(self, gate: accept_gate.AcceptGate) -> None:
        """The loop calls this again and again, until ZeroMQ's thread has taken every caller."""
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._loop.call_later(_RECHECK, self._recheck, gate)
        if self._next_descriptor() < limit - _RESERVED_SHARE * max(1, limit - _ALWAYS_OPEN):
            gate.admit_one()
            os.sched_yield()
            return
        gate.shut()
        self._loop.remove_reader(self._socket.fileno())
        troubles.report(
            self._task,
            f"it is near its limit of {limit:,} descriptors, so new clients wait. "
            "Close some, or start it with a higher `ulimit -Hn`",
        )

    def _recheck(self, gate: accept_gate.AcceptGate) -> None:
        gate.shut()  # An admission that nobody used must not outlive the check that allowed it.
        self._loop.add_reader(self._socket.fileno(), self._on_caller, gate)
        # If callers still wait, `_on_caller` cancels this.
        self._timer = self._loop.call_later(_RECHECK, troubles.clear, self._task)

    def _next_descriptor(self) -> float:
        """The kernel always gives out the lowest free number."""
        try:
            number = os.dup(self._socket.fileno())
        except OSError:
            return float("inf")
        os.close(number)
        return number
