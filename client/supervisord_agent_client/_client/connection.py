"""The ZeroMQ sockets to one daemon process. Nothing here blocks or reconnects."""

from typing import Protocol

import zmq

from ..protocol.records import Endpoints
from ..protocol.wire import has_message

Socket = zmq.Socket[bytes]
Error = zmq.ZMQError
Arrivals = tuple[list[bytes], list[bytes], bool]
"""The replies and the broadcasts that have come, and whether the daemon then hung up."""

_HUNG_UP = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED | zmq.EVENT_CONNECT_RETRIED


class Channel(Protocol):
    """What a link needs of a connection, whether that is the one below or a tunnel to one."""

    descriptors: list[int]

    def send(self, frame: bytes) -> None: ...

    def has_reply(self) -> bool: ...

    def take_arrivals(self) -> Arrivals: ...

    def set_subscribed(self, subscribed: bool) -> None: ...

    def close(self) -> None: ...


class Connection:
    def __init__(self, endpoints: Endpoints) -> None:
        self._events_endpoint = endpoints.events
        self._events: Socket | None = None
        self._context = zmq.Context()
        self._context.setsockopt(zmq.LINGER, 0)
        self._control = self._context.socket(zmq.DEALER)
        self._control.set(zmq.SNDHWM, 0)  # Callers wait for replies, which bounds the queue.
        self._monitor = self._control.get_monitor_socket(_HUNG_UP)
        self._control.connect(endpoints.control)
        self.descriptors = [self._control.fileno(), self._monitor.fileno()]
        """One of these becomes readable when there may be something to receive."""

    def send(self, frame: bytes) -> None:
        self._control.send(frame)

    def has_reply(self) -> bool:
        return has_message(self._control)

    def take_arrivals(self) -> Arrivals:
        hung_up = has_message(self._monitor)  # First, so that we read every reply before it.
        replies, broadcasts = [], []
        while has_message(self._control):
            replies.append(self._control.recv())
        while self._events is not None and has_message(self._events):
            self._events.recv()  # The topic.
            broadcasts.append(self._events.recv())
        return replies, broadcasts, hung_up

    def set_subscribed(self, subscribed: bool) -> None:
        if subscribed and self._events is None:
            self._events = self._context.socket(zmq.SUB)
            self._events.subscribe(b"")
            self._events.connect(self._events_endpoint)
            self.descriptors.append(self._events.fileno())
        elif not subscribed and self._events is not None:
            self.descriptors.pop()
            self._events.close()
            self._events = None

    def close(self) -> None:
        self._control.disable_monitor()
        self._context.destroy()
