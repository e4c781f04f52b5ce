"""A session between a client and a relay, which stands for one connection to the daemon.

NATS keeps a sender's messages in order, but limits their size and can lose them. So each side cuts
its frames into parts and numbers its messages. A missing number ends the session. The client then
opens another and sends its requests again, as it does after any disconnect.
"""

import asyncio
from enum import StrEnum

from msgspec import Struct
from nats.aio.msg import Msg

from ..._client.origin import Origin
from ...protocol.errors import Unavailable
from .connection import Connection

SESSION_TIMEOUT = 60.0
"""A relay closes a session whose client has been silent for this long."""

_NUMBER = "Sva-Number"
_KIND = "Sva-Kind"
# Small parts show that a slow link is still alive.
_MAX_PART = 256 << 10


class Kind(StrEnum):
    OPEN = "open"
    PART = "part"
    FRAME = "frame"
    LOOK = "look"
    SUBSCRIBE = "subscribe"
    UNSUBSCRIBE = "unsubscribe"
    EVENT = "event"
    PING = "ping"
    REFUSE = "refuse"
    CLOSE = "close"


class Look(Struct):
    """The answer to `look`."""

    origin: Origin
    listens: bool


class Broken(Unavailable):
    """The session has ended, and another may work."""


def kind_of(message: Msg) -> str | None:
    return (message.headers or {}).get(_KIND)


class Tunnel:
    """One side of a session."""

    def __init__(self, subject: str, reply: str = "") -> None:
        self.subject = subject
        self._reply = reply
        self._outbox: asyncio.Queue[tuple[Kind, bytes]] = asyncio.Queue()
        self._sent = 0
        self._received = 0
        self._parts = bytearray()

    def send(self, kind: Kind, data: bytes = b"") -> None:
        self._outbox.put_nowait((kind, data))

    async def deliver(self, connection: Connection) -> None:
        """Publish what `send` is given, in order, up to a `close`."""
        while True:
            kind, data = await self._outbox.get()
            await self.publish(connection, kind, data)
            if kind == Kind.CLOSE:
                return

    async def publish(self, connection: Connection, kind: Kind, data: bytes = b"") -> None:
        size = min(_MAX_PART, connection.max_payload)
        for start in range(0, len(data) or 1, size):
            self._sent += 1
            is_last = start + size >= len(data)
            headers = {_NUMBER: str(self._sent), _KIND: kind if is_last else Kind.PART}
            await connection.nats.publish(
                self.subject, data[start : start + size], self._reply, headers
            )

    def receive(self, message: Msg, limit: int) -> tuple[str | None, bytes]:
        """The message's kind, and the whole of its data unless it is only a part."""
        kind = kind_of(message)
        self._received += 1
        if kind != Kind.CLOSE and (message.headers or {}).get(_NUMBER) != str(self._received):
            raise Broken("A message was lost on the way.")
        self._parts += message.data
        if len(self._parts) > limit:
            raise Broken(f"A message is over the limit of {limit >> 20} MiB.")
        if kind == Kind.PART:
            return kind, b""
        data, self._parts = bytes(self._parts), bytearray()
        return kind, data
