"""A client's end of one session, with a NATS connection and a thread of its own."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from nats.aio.msg import Msg

from ...protocol import wire
from ...protocol.errors import SvaError, Unavailable
from .address import Address
from .connection import Refused, connected, race
from .subjects import CONTROL, REPLIES
from .tunnel import Broken, Kind, Tunnel

_MAX_REPLY = 1 << 30
_CLOSE_TIMEOUT = 1.0


class Absent(Unavailable):
    """No relay takes requests for this box."""


class Silent(Absent):
    """The relay is connected, but does not answer."""


class Bounced(Broken):
    """The relay had already gone when we sent it a message."""


class NatsChannel:
    """Nothing here blocks, except `join`. What is sent before the session opens waits for it."""

    def __init__(self, address: Address, wake: Callable[[], None]) -> None:
        self.descriptors: list[int] = []  # It calls `wake` instead.
        self.hang_up_descriptors: list[int] = []
        self.reached_server = False
        self.is_open = False
        self.failure: SvaError | None = None
        self.last_sent = time.monotonic()
        self.unanswered_since: float | None = None
        self._address = address
        self._wake = wake
        self._inbox = f"{REPLIES}.{address.box}.{wire.new_token()}"
        self._tunnel = Tunnel(f"{CONTROL}.{address.box}", self._inbox)
        self._replies: deque[bytes] = deque()
        self._broadcasts: deque[bytes] = deque()
        self._subscribed = False
        self._opened = asyncio.Event()
        self._ended = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run_thread, name="sva-nats", daemon=True)
        self._thread.start()

    def send(self, frame: bytes, kind: Kind = Kind.FRAME) -> None:
        self.last_sent = time.monotonic()
        if self.is_open and kind != Kind.UNSUBSCRIBE:  # The one kind that gets no answer.
            self.unanswered_since = self.unanswered_since or self.last_sent
        self._call(lambda: self._tunnel.send(kind, frame))

    def has_reply(self) -> bool:
        return bool(self._replies)

    def replies(self) -> list[bytes]:
        return [self._replies.popleft() for _ in range(len(self._replies))]

    def broadcasts(self) -> list[bytes]:
        return [self._broadcasts.popleft() for _ in range(len(self._broadcasts))]

    def set_subscribed(self, subscribed: bool) -> None:
        if subscribed != self._subscribed:
            self._subscribed = subscribed
            self.send(b"", Kind.SUBSCRIBE if subscribed else Kind.UNSUBSCRIBE)

    def hung_up(self) -> bool:
        return self.failure is not None

    def fail(self, failure: SvaError) -> None:
        self.failure = self.failure or failure
        self._wake()

    def close(self) -> None:
        self._call(self._ended.set)

    def join(self) -> None:
        self._thread.join(_CLOSE_TIMEOUT)

    def _call(self, function: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop has closed, and `failure` says why.
            self._loop.call_soon_threadsafe(function)

    # The rest runs on the channel's own thread.

    def _run_thread(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(race(self._run(), self._ended.wait()))
        except SvaError as error:
            self.fail(error)
        except Exception as error:  # If this went unreported, every call would time out.
            self.fail(Unavailable(f"Cannot reach the box: {error!r}. Try again."))

    async def _run(self) -> None:
        async with connected(self._address) as connection:
            self.reached_server = True
            await connection.nats.subscribe(self._inbox, cb=self._on_message)
            self.unanswered_since = time.monotonic()
            await self._tunnel.publish(connection, Kind.OPEN)

            async def deliver() -> None:
                await self._opened.wait()
                await self._tunnel.deliver(connection)

            try:
                await race(connection.lost(), connection.denied(), deliver())
            finally:
                if self.is_open and connection.nats.is_connected:
                    await self._tunnel.publish(connection, Kind.CLOSE)

    async def _on_message(self, message: Msg) -> None:
        if self.failure is not None:
            return
        self.unanswered_since = None
        try:
            if (message.headers or {}).get("Status") == "503":  # The server's "no responders".
                raise Bounced("Its relay has gone.") if self.is_open else self._absent()
            self._take(*self._tunnel.receive(message, _MAX_REPLY))
        except SvaError as error:
            self.fail(error)

    def _take(self, kind: str | None, data: bytes) -> None:
        match kind:
            case Kind.OPEN:
                # A box could otherwise have our requests sent to another box.
                token = data.decode(errors="replace").removeprefix(f"{self._tunnel.subject}.")
                if self.is_open or not (token.isascii() and token.isalnum()):
                    raise Broken("Its relay gave an address that is not its own.")
                self._tunnel.subject += f".{token}"
                self.is_open = True
                self._opened.set()
            case Kind.FRAME | Kind.EVENT:
                (self._replies if kind == Kind.FRAME else self._broadcasts).append(data)
                self._wake()
            case Kind.REFUSE:
                raise Refused(data.decode(errors="replace"))
            case Kind.CLOSE:
                raise Broken(data.decode(errors="replace"))

    def _absent(self) -> Absent:
        return Absent(
            f"The box {self._address.box} is not connected to {self._address}. Wake it, and check "
            "that it runs `sva relay --control`."
        )
