"""A bound ZeroMQ socket on the event loop, without a future for each message."""

import asyncio
from collections.abc import Callable

import zmq

from supervisord_agent_client.protocol.wire import has_message

_BACKLOG = 1024
_MESSAGES_PER_TURN = 64


class BoundSocket:
    """ZeroMQ's descriptor is edge-triggered, and a send can consume the edge. So check after it."""

    def __init__(
        self,
        socket: zmq.Socket[bytes],
        endpoint: str,
        on_message: Callable[[list[zmq.Frame]], None],
    ) -> None:
        self._socket = socket
        self._on_message = on_message
        self._loop = asyncio.get_running_loop()
        self._look_is_due = False
        socket.set(zmq.BACKLOG, _BACKLOG)
        socket.bind(endpoint)
        self._loop.add_reader(socket.fileno(), self._look)
        self._look_soon()

    def send(self, first: bytes, second: bytes) -> bool:
        """Returns false if the peer has gone. On a ROUTER socket, `first` names the peer."""
        self._look_soon()
        try:
            self._socket.send(first, zmq.SNDMORE)
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            return False
        self._socket.send(second)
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
            if self._socket.closed or not has_message(self._socket):
                return
            self._on_message(self._socket.recv_multipart(copy=False))
        self._look_soon()
