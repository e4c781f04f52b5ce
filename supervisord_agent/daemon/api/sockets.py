"""The daemon's two ZeroMQ sockets: one answers requests, and the other announces events."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import zmq
from zmq.utils.monitor import parse_monitor_message

from supervisord_agent.store.writer import Store
from supervisord_agent.system.walls import Peer
from supervisord_agent_client import Event, Invalid, SvaError
from supervisord_agent_client.protocol import wire

log = logging.getLogger(__name__)

Request = wire.Request[wire.Op[Any]]

_BACKLOG = 1024
_MESSAGES_PER_TURN = 64
_REPLY_FLUSH_MS = 500
_MONITOR = "inproc://accepted"


class _BoundSocket(ABC):
    """A socket on the event loop, without a future for each message.

    ZeroMQ's descriptor is edge-triggered, and a send can consume the edge. So check after it.
    """

    def __init__(self, socket: zmq.Socket[bytes], endpoint: str) -> None:
        self._socket = socket
        self._loop = asyncio.get_running_loop()
        self._look_is_due = self._beat_is_due = False
        socket.set(zmq.BACKLOG, _BACKLOG)
        socket.bind(endpoint)
        self._loop.add_reader(socket.fileno(), self._look)
        self._look_soon()

    @abstractmethod
    def _on_message(self, frames: list[zmq.Frame]) -> None: ...

    @abstractmethod
    def _beat(self) -> None:
        """Send heartbeats, and call `_beat_later` if more are needed."""

    def send(self, first: bytes, message: object) -> bool:
        """Returns false if the peer has gone. `first` names the peer, or the topic."""
        encoded = msgspec.json.encode(message)
        self._look_soon()
        try:
            self._socket.send(first, zmq.SNDMORE)
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            return False
        self._socket.send(encoded)
        return True

    def close(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()

    def _look_soon(self) -> None:
        if not self._look_is_due:
            self._look_is_due = True
            self._loop.call_soon(self._look)

    def _look(self) -> None:
        self._look_is_due = False
        for _ in range(_MESSAGES_PER_TURN):
            if self._socket.closed or not wire.has_message(self._socket):
                return
            self._on_message(self._socket.recv_multipart(copy=False))
        self._look_soon()

    def _beat_later(self) -> None:
        def beat() -> None:
            self._beat_is_due = False
            if not self._socket.closed:
                self._beat()

        if not self._beat_is_due:
            self._beat_is_due = True
            self._loop.call_later(wire.HEARTBEAT_INTERVAL, beat)


class Publisher(_BoundSocket):
    """It never waits for a subscriber: one that misses events replays them."""

    def __init__(
        self, context: zmq.Context[zmq.Socket[bytes]], endpoint: str, store: Store
    ) -> None:
        self._store = store
        self._prefixes: set[bytes] = set()
        socket = context.socket(zmq.XPUB)
        socket.set(zmq.XPUB_VERBOSE, 1)  # Report every subscription, not only a topic's first.
        socket.set(zmq.MAXMSGSIZE, 4096)
        socket.set(zmq.LINGER, 0)
        super().__init__(socket, endpoint)
        store.listeners.append(self._publish)

    def _publish(self, event: Event) -> None:
        if self._prefixes and not self._socket.closed:
            self.send(wire.topic(event), event)

    def _on_message(self, frames: list[zmq.Frame]) -> None:
        action, prefix = frames[0].bytes[:1], frames[0].bytes[1:]
        if action == b"\1":
            self._prefixes.add(prefix)
            if wire.HEARTBEAT_TOPIC.startswith(prefix):
                self._beat()  # So that a new subscriber learns at once whether it missed any.
        elif action == b"\0":
            self._prefixes.discard(prefix)

    def _beat(self) -> None:
        """Send the newest `seq`, so that a subscriber notices if it has lost the latest event."""
        if any(wire.HEARTBEAT_TOPIC.startswith(prefix) for prefix in self._prefixes):
            heartbeat = wire.Heartbeat(self._store.id, self._store.seq, "heartbeat")
            self.send(wire.HEARTBEAT_TOPIC, heartbeat)
            self._beat_later()


class Caller(NamedTuple):
    server: "ControlServer"
    connection: bytes
    peer: Peer | None

    def tell(self, **fields: object) -> bool:
        return self.server.send(self.connection, {"v": wire.VERSION, **fields})

    def still_connected(self) -> bool:
        """It finds out by sending a heartbeat."""
        return self.tell()

    def suggest_replacing(self) -> None:
        self.tell(replace=True)

    def refuse(self, request_id: int | None, error: SvaError) -> None:
        message = str(error).encode(errors="backslashreplace").decode()
        self.tell(id=request_id, error=wire.Failure(error.code, message, error.job_id, error.key))


class ControlServer(_BoundSocket):
    """It parses each request, runs it as a task, and sends the reply."""

    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        endpoint: str,
        request_type: type[Request],
        handler: Callable[[Request, Caller], Awaitable[object]],
    ) -> None:
        self._decoder = msgspec.json.Decoder(request_type)
        self._handler = handler
        self._in_flight: dict[asyncio.Task[None], tuple[Caller, int]] = {}
        self._peers: dict[int, Peer] = {}
        """The process behind each connection, by its descriptor."""
        socket = context.socket(zmq.ROUTER)
        socket.set(zmq.ROUTER_MANDATORY, 1)  # Sending is the only way to learn that a peer left.
        socket.set(zmq.SNDHWM, 0)  # No reply is dropped, and no send blocks.
        # ZeroMQ hangs up silently at this size, so keep it well above the limit that we report.
        socket.set(zmq.MAXMSGSIZE, 4 * wire.MAX_FRAME)
        socket.set(zmq.LINGER, _REPLY_FLUSH_MS)
        socket.monitor(_MONITOR, zmq.EVENT_ACCEPTED)
        self._accepted = context.socket(zmq.PAIR)
        self._accepted.set(zmq.RCVHWM, 0)  # Or ZeroMQ's thread could wait for this one.
        self._accepted.connect(_MONITOR)
        super().__init__(socket, endpoint)
        self._loop.add_reader(self._accepted.fileno(), self._identify_newcomers)
        self._identify_newcomers()

    def close(self) -> None:
        """Requests in flight get no reply. Their clients send them again to the next daemon."""
        for task in self._in_flight:
            task.cancel()
        self._loop.remove_reader(self._accepted.fileno())
        self._socket.disable_monitor()
        self._accepted.close()
        super().close()

    def _identify_newcomers(self) -> None:
        """As soon as they are accepted. By its first request, a peer's PID could be another's."""
        while wire.has_message(self._accepted):
            descriptor = parse_monitor_message(self._accepted.recv_multipart())["value"]
            self._peers[descriptor] = Peer(descriptor)

    def _sender_of(self, frame: zmq.Frame) -> Peer | None:
        """`None` if it has hung up, and its descriptor no longer leads to it."""
        self._identify_newcomers()
        peer = self._peers.get(int(frame.get(zmq.SRCFD)))
        pid = int(str(frame.get("Peer-Address")).rpartition(":")[2])
        return peer if peer is not None and peer.pid == pid else None

    def _on_message(self, frames: list[zmq.Frame]) -> None:
        connection, *body = (frame.bytes for frame in frames)
        caller = Caller(self, connection, self._sender_of(frames[-1]))
        try:
            request = _parse(body, self._decoder)
        except Invalid as error:
            caller.refuse(_envelope(body[-1]).id, error)
            return
        if isinstance(request.request, wire.Abandon):
            for task, (sender, request_id) in self._in_flight.items():
                if request_id == request.request.request_id and sender.connection == connection:
                    task.cancel()
        task = asyncio.create_task(self._serve(caller, request))
        self._in_flight[task] = caller, request.id
        task.add_done_callback(self._in_flight.pop)
        self._beat_later()

    async def _serve(self, caller: Caller, request: Request) -> None:
        try:
            caller.tell(id=request.id, result=await self._handler(request, caller))
        except SvaError as error:
            caller.refuse(request.id, error)
        except Exception as error:
            log.exception("A %s request failed.", type(request.request).__name__)
            message = f"The daemon failed at this request: {error!r}. See its log, and try again."
            caller.refuse(request.id, SvaError(message))

    def _beat(self) -> None:
        """Show waiting clients that the daemon lives, and stop waiting for those that left."""
        callers = {caller.connection: caller for caller, _ in self._in_flight.values()}
        gone = {connection for connection, each in callers.items() if not each.still_connected()}
        for task, (caller, _) in self._in_flight.items():
            if caller.connection in gone:
                task.cancel()
        if self._in_flight:
            self._beat_later()


class _Envelope(msgspec.Struct):
    """What can be learnt from a request that is otherwise not understood."""

    id: wire.Count | None = None
    v: int = wire.VERSION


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
