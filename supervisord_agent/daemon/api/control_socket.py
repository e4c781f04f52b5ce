"""The control socket. It parses each request, runs it as a task, and sends the reply."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import zmq

from supervisord_agent.system.walls import Peer
from supervisord_agent_client import Invalid, SvaError
from supervisord_agent_client.protocol import wire

from .peers import Peers
from .sockets import BoundSocket

log = logging.getLogger(__name__)

StillConnected = Callable[[], bool]

_REPLY_FLUSH_MS = 500
_HEARTBEAT = msgspec.json.encode({"v": wire.VERSION})
_REPLACE_ME = msgspec.json.encode({"v": wire.VERSION, "replace": True})

Request = wire.Request[wire.Op[Any]]


class _Envelope(msgspec.Struct):
    """What can be learnt from a request that is otherwise not understood."""

    id: wire.Count | None = None
    v: int = wire.VERSION


class Caller:
    def __init__(self, socket: BoundSocket, connection: bytes, peer: Peer | None) -> None:
        self.connection = connection
        self.peer = peer
        self._socket = socket

    def still_connected(self) -> bool:
        return self._socket.send(self.connection, _HEARTBEAT)

    def suggest_replacing(self) -> None:
        self._socket.send(self.connection, _REPLACE_ME)


class ControlServer:
    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        endpoint: str,
        request_type: type[Request],
        handler: Callable[[Request, Caller], Awaitable[object]],
    ) -> None:
        self._decoder = msgspec.json.Decoder(request_type)
        self._handler = handler
        self._in_flight: dict[bytes, dict[asyncio.Task[None], int]] = {}
        self._timer: asyncio.TimerHandle | None = None
        socket = context.socket(zmq.ROUTER)
        socket.set(zmq.ROUTER_MANDATORY, 1)  # Sending is the only way to learn that a peer left.
        socket.set(zmq.SNDHWM, 0)  # No reply is dropped, and no send blocks.
        # ZeroMQ hangs up silently at this size, so keep it well above the limit that we report.
        socket.set(zmq.MAXMSGSIZE, 4 * wire.MAX_FRAME)
        socket.set(zmq.LINGER, _REPLY_FLUSH_MS)
        self._peers = Peers(socket)
        try:
            self._socket = BoundSocket(socket, endpoint, self._on_message)
        except zmq.ZMQError:
            self._peers.close()
            raise

    def close(self) -> None:
        """Requests in flight get no reply. Their clients send them again to the next daemon."""
        if self._timer is not None:
            self._timer.cancel()
        for tasks in self._in_flight.values():
            for task in tasks:
                task.cancel()
        self._peers.close()
        self._socket.close()

    def _on_message(self, message: list[zmq.Frame]) -> None:
        frames = [frame.bytes for frame in message]
        caller = Caller(self._socket, frames[0], self._peers.sender_of(message[-1]))
        peer = caller.connection
        try:
            request = _parse(frames[1:], self._decoder)
        except Invalid as error:
            self._refuse(peer, _envelope(frames[-1]).id, error)
            return
        if isinstance(request.request, wire.Abandon):
            for task, request_id in self._in_flight.get(peer, {}).items():
                if request_id == request.request.request_id:
                    task.cancel()
        task = asyncio.create_task(self._serve(caller, request))
        self._in_flight.setdefault(peer, {})[task] = request.id
        task.add_done_callback(partial(self._forget, peer))
        self._schedule_beat()

    async def _serve(self, caller: Caller, request: Request) -> None:
        peer = caller.connection
        try:
            result = await self._handler(request, caller)
            self._reply(peer, request.id, result=result)
        except SvaError as error:
            self._refuse(peer, request.id, error)
        except Exception as error:
            log.exception("A %s request failed.", type(request.request).__name__)
            message = f"The daemon failed at this request: {error!r}. See its log, and try again."
            self._refuse(peer, request.id, SvaError(message))

    def _forget(self, peer: bytes, task: asyncio.Task[None]) -> None:
        del self._in_flight[peer][task]
        if not self._in_flight[peer]:
            del self._in_flight[peer]

    def _reply(self, peer: bytes, request_id: int | None, **outcome: object) -> None:
        reply = {"v": wire.VERSION, "id": request_id, **outcome}
        self._socket.send(peer, msgspec.json.encode(reply))

    def _refuse(self, peer: bytes, request_id: int | None, error: SvaError) -> None:
        message = str(error).encode(errors="backslashreplace").decode()
        failure = wire.Failure(error.code, message, error.job_id, error.key)
        self._reply(peer, request_id, error=failure)

    def _schedule_beat(self) -> None:
        if self._timer is None and self._in_flight:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(wire.HEARTBEAT_INTERVAL, self._beat)

    def _beat(self) -> None:
        """Show waiting clients that the daemon lives, and stop waiting for those that left."""
        self._timer = None
        for peer, tasks in self._in_flight.items():
            if not self._socket.send(peer, _HEARTBEAT):
                for task in tasks:
                    task.cancel()
        self._schedule_beat()


def _envelope(frame: bytes) -> _Envelope:
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(frame, type=_Envelope)
    return _Envelope()


def _parse(frames: list[bytes], decoder: msgspec.json.Decoder[Request]) -> Request:
    if len(frames) != 1:
        raise Invalid(f"A request is one frame, not {len(frames)}. Send it from a DEALER socket.")
    if len(frames[0]) > wire.MAX_FRAME:
        raise Invalid(
            f"The request is {len(frames[0]):,} bytes, over the limit of "
            f"{wire.MAX_FRAME >> 20} MiB. Put large data in a file."
        )
    try:
        request = decoder.decode(frames[0])
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        _check_version(_envelope(frames[0]).v)
        cause = str(error).replace("$.request.job.", "").replace("$.request.", "")[:500]
        raise Invalid(f"Bad request: {cause}. Correct that, and send it again.") from None
    _check_version(request.v)
    return request


def _check_version(version: int) -> None:
    if version != wire.VERSION:
        raise Invalid(
            f"This daemon speaks protocol version {wire.VERSION}, not {version}. Upgrade it, then "
            "restart it (`sva shutdown`), which leaves jobs running."
        )
