"""Announcing events. It never waits for a subscriber: one that misses events replays them."""

import asyncio

import msgspec
import zmq

from supervisord_agent.store.writer import Store
from supervisord_agent_client import Event
from supervisord_agent_client.protocol import wire

from .sockets import BoundSocket


class Publisher:
    def __init__(
        self, context: zmq.Context[zmq.Socket[bytes]], endpoint: str, store: Store
    ) -> None:
        self._store = store
        self._prefixes: set[bytes] = set()
        self._timer: asyncio.TimerHandle | None = None
        socket = context.socket(zmq.XPUB)
        socket.set(zmq.XPUB_VERBOSE, 1)  # Report every subscription, not only a topic's first.
        socket.set(zmq.MAXMSGSIZE, 4096)
        socket.set(zmq.LINGER, 0)
        self._socket = BoundSocket(socket, endpoint, self._on_subscription)
        store.listeners.append(self._publish)

    def close(self) -> None:
        self._store.listeners.remove(self._publish)
        if self._timer is not None:
            self._timer.cancel()
        self._socket.close()

    def _publish(self, event: Event) -> None:
        if self._prefixes:
            self._socket.send(wire.topic(event), msgspec.json.encode(event))

    def _on_subscription(self, frames: list[zmq.Frame]) -> None:
        action, prefix = frames[0].bytes[:1], frames[0].bytes[1:]
        if action == b"\1":
            self._prefixes.add(prefix)
            if wire.HEARTBEAT_TOPIC.startswith(prefix):
                self._beat()  # So that a new subscriber learns at once whether it missed any.
        elif action == b"\0":
            self._prefixes.discard(prefix)

    def _beat(self) -> None:
        """Send the newest `seq`, so that a subscriber notices if it has lost the latest event."""
        if self._timer is not None:
            self._timer.cancel()
        if any(wire.HEARTBEAT_TOPIC.startswith(prefix) for prefix in self._prefixes):
            heartbeat = wire.Heartbeat(self._store.id, self._store.seq, "heartbeat")
            self._socket.send(wire.HEARTBEAT_TOPIC, msgspec.json.encode(heartbeat))
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(wire.HEARTBEAT_INTERVAL, self._beat)
