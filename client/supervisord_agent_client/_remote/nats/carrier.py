"""Carrying a tunnel through NATS, to a box's relay. Each session has a connection of its own.

NATS keeps a sender's messages in order, but limits their size and can lose them. So each side cuts
its frames into parts and numbers its messages. A missing number ends the session.
"""

import asyncio
from typing import NoReturn

from nats.aio.msg import Msg

from ...protocol import wire
from ...protocol.errors import SvaError
from ..tunnel import Absent, Broken, Carrier, Kind, Outbox, Refused, Silent, Tunnel, race
from . import CONTROL, REPLIES
from .address import parse
from .connection import Connection, connected

_NUMBER = "Sva-Number"
_KIND = "Sva-Kind"
# Small parts show that a slow link is still alive.
_MAX_PART = 256 << 10
_MAX_REPLY = 1 << 30


class Side:
    """The client's or the relay's side of one session."""

    def __init__(self, connection: Connection, subject: str, reply: str = "") -> None:
        self.subject = subject
        self._connection = connection
        self._reply = reply
        self._sent = 0
        self._received = 0
        self._parts = bytearray()

    async def deliver(self, outbox: Outbox) -> None:
        """Publish what comes into the outbox, up to a `close`."""
        while True:
            kind, data = await outbox.get()
            await self.publish(kind, data)
            if kind == Kind.CLOSE:
                return

    async def publish(self, kind: Kind, data: bytes = b"") -> None:
        size = min(_MAX_PART, self._connection.max_payload)
        for start in range(0, len(data) or 1, size):
            self._sent += 1
            is_last = start + size >= len(data)
            headers = {_NUMBER: str(self._sent), _KIND: kind if is_last else Kind.PART}
            await self._connection.nats.publish(
                self.subject, data[start : start + size], self._reply, headers
            )

    def receive(self, message: Msg, limit: int) -> tuple[str | None, bytes]:
        """The message's kind, and the whole of its data unless it is only a part."""
        headers = message.headers or {}
        kind = headers.get(_KIND)
        self._received += 1
        if kind != Kind.CLOSE and headers.get(_NUMBER) != str(self._received):
            raise Broken("A message was lost on the way.")
        self._parts += message.data
        if len(self._parts) > limit:
            raise Broken(f"A message is over the limit of {limit >> 20} MiB.")
        if kind == Kind.PART:
            return kind, b""
        data, self._parts = bytes(self._parts), bytearray()
        return kind, data


class NatsCarrier(Carrier):
    def __init__(self, host: str, patience: float) -> None:
        self._address = parse(host, with_box=True)
        self._box = self._address.box
        super().__init__(str(self._box), patience)
        self.silence = f"The box {self._box} does not answer, so it may be paused. Wake it."

    async def carry(self, tunnel: Tunnel) -> None:
        async with connected(self._address) as connection:
            self.has_connected = True
            inbox = f"{REPLIES}.{self._box}.{wire.new_token()}"
            side = Side(connection, f"{CONTROL}.{self._box}", inbox)
            messages = asyncio.Queue[Msg]()
            await connection.nats.subscribe(inbox, cb=messages.put)
            sending, receiving = self._send(side, tunnel), self._receive(messages, side, tunnel)
            try:
                await race(receiving, connection.lost(), connection.denied(), sending)
            finally:
                if tunnel.opened.is_set() and connection.nats.is_connected:
                    await side.publish(Kind.CLOSE)

    def explain_time_out(self, is_open: bool, last_error: SvaError | None) -> str:
        cause = last_error or "Check that neither it nor its daemon is stopped."
        return f"The box {self._box} did not answer for {self._patience:g} s. {cause}"

    async def _send(self, side: Side, tunnel: Tunnel) -> None:
        """The rest waits for the answer to `open`, which says where to send it."""
        await side.publish(*await tunnel.outbox.get())
        try:
            await asyncio.wait_for(tunnel.opened.wait(), self.answer_timeout)
        except TimeoutError:
            raise Silent(self.silence) from None
        await side.deliver(tunnel.outbox)

    async def _receive(self, messages: asyncio.Queue[Msg], side: Side, tunnel: Tunnel) -> NoReturn:
        while True:
            message = await messages.get()
            if (message.headers or {}).get("Status") == "503":  # The server's "no responders".
                if tunnel.opened.is_set():
                    raise Broken("Its relay has gone.")
                raise Absent(
                    f"The box {self._box} is not connected to {self._address}. Wake it, and check "
                    "that it runs `sva relay --control`."
                )
            kind, data = side.receive(message, _MAX_REPLY)
            match kind:
                case Kind.OPEN:
                    # A box could otherwise have our requests sent to another box.
                    token = data.decode(errors="replace").removeprefix(f"{side.subject}.")
                    if tunnel.opened.is_set() or not (token.isascii() and token.isalnum()):
                        raise Broken("Its relay gave an address that is not its own.")
                    side.subject += f".{token}"
                case Kind.REFUSE:
                    raise Refused(data.decode(errors="replace"))
                case Kind.CLOSE | Kind.NO_DAEMON:
                    raise Broken(data.decode(errors="replace"))
            tunnel.receive(kind, data)
