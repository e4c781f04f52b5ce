"""The tunnel to another machine's daemon: its messages, and the client's end of it.

A session stands for one connection to the daemon. The client opens it, and the far end passes its
frames to and from the daemon. When a session ends, the client opens another and sends its requests
again, as it does after any disconnect. A `Carrier` takes the messages there and back, in order.
"""

import asyncio
import selectors
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from enum import StrEnum
from typing import Any, TypeVar

from msgspec import Struct

from .._client.connection import Arrivals
from .._client.origin import Origin
from ..protocol import wire
from ..protocol.errors import SvaError, Unavailable

T = TypeVar("T")

_CLOSE_TIMEOUT = 3.0


class Kind(StrEnum):
    """docs/fleet.md describes those that NATS carries."""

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
    IDLE = "idle"
    RELEASE = "release"
    SHUTDOWN = "shutdown"
    FILE = "file"
    NO_DAEMON = "no-daemon"
    """Ends a login's session that found no daemon to connect to."""


Outbox = asyncio.Queue[tuple[Kind, bytes]]


class Opening(Struct):
    """What `open` asks of a login. A relay has made these choices itself."""

    home: str | None
    autostart: bool
    start: bool
    """Whether to start a daemon now, if none runs or an older one does."""


class Look(Struct):
    """The answer to `look`."""

    origin: Origin
    listens: bool


class Question(Struct):
    """What `sva idle` asks of a box."""

    strict: bool
    quiet: float
    users: bool
    wait: float | None = 0
    """For how long its daemon may wait for its jobs to be done. `None` sets no limit."""
    hold: float | None = None


class Refused(Unavailable):
    """A server, its certificate or the far end said no, so trying again is unlikely to help."""


class Absent(Unavailable):
    """The network is there, but the box is not."""

    box = "absent"


class Broken(Unavailable):
    """The tunnel has ended, and another may work."""


class Silent(Broken):
    """The far end has stopped answering."""

    box = "silent"


class HungUp(Broken):
    """The client has no more use for the tunnel."""


class Carrier(ABC):
    """A way to one machine. It carries each of a link's tunnels in turn."""

    longest_wait: float | None = None
    """If the far end can speak only when it is asked: how long it may keep its answer back."""

    def __init__(self, name: str, patience: float) -> None:
        self.name = name
        self.answer_timeout = max(2 * wire.HEARTBEAT_INTERVAL, patience / 5)
        """The far end counts as silent after this long."""
        self.has_connected = False
        """Whether this way has ever worked. Until it has, a failure is probably a mistake."""
        self.expects_outages = False
        """The client has `wake=`, so an opening that stalls is more likely dead than slow."""
        self.may_be_paused = False
        """The client's last request asked whether it could pause the box."""
        self.silence = self.hang = f"{name} does not answer, so it may be paused. Wake it."
        self._patience = patience
        self._home = ""

    @abstractmethod
    async def carry(self, tunnel: "Tunnel") -> None:
        """Send what comes into its outbox, and pass it what arrives. Raise when that fails."""

    def pass_on(self, tunnel: "Tunnel", kind: str, body: bytes) -> None:
        if kind == Kind.REFUSE:
            raise Refused(f"On {self.name}: {body.decode(errors='replace')}")
        if kind == Kind.OPEN:
            self.has_connected, self._home = True, body.decode(errors="replace")
        tunnel.receive(kind, body)

    def explain_time_out(self, is_open: bool, last_error: SvaError | None) -> str:
        name, seconds = self.name, f"{self._patience:g} s"
        if is_open:
            return (
                f"No daemon answered in {self._home} on {name} for {seconds}. Start one there with "
                "`sva daemon --detach`, or check that it is not stopped and see its daemon.log."
            )
        return f"{name} was out of reach for {seconds}. {last_error or self.hang}"


class Tunnel:
    """A link's `Channel`, with a thread of its own. Nothing here blocks, except `join`."""

    def __init__(self, carrier: Carrier, wake: Callable[[], None]) -> None:
        self.descriptors: list[int] = []  # It calls `wake` instead.
        self.outbox = Outbox()
        self.opened = asyncio.Event()
        """Set once the far end has answered."""
        self.failure: SvaError | None = None
        self.session_ended_by: Kind | None = None
        """Unless there is a `failure` too, the tunnel can take another session."""
        self.last_sent = time.monotonic()
        self.unanswered_since: float | None = None
        self.is_resting = False
        """Its carrier hears nothing more until something is sent."""
        self.has_advanced = False
        """Part of a long message has got through."""
        self.file_replies: deque[bytes] = deque()
        self._carrier = carrier
        self._wake = wake
        self._replies: deque[bytes] = deque()
        self._broadcasts: deque[bytes] = deque()
        self._subscribed = False
        self._ended = asyncio.Event()
        # `poll` keeps nothing in the kernel that a forked child could disturb.
        self._loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        self._thread = threading.Thread(target=self._run_thread, name="sva-tunnel", daemon=True)

    def start(self) -> None:
        """What has been sent so far goes with the carrier's first trip."""
        if self._thread.ident is None:
            self._thread.start()

    def open_session(self, opening: bytes) -> None:
        self.session_ended_by, self.unanswered_since, self._subscribed = None, None, False
        self.send(opening, Kind.OPEN)

    def send(self, frame: bytes, kind: Kind = Kind.FRAME) -> None:
        self.last_sent, self.is_resting = time.monotonic(), False
        if self.opened.is_set() and kind != Kind.UNSUBSCRIBE:  # The one kind that gets no answer.
            self.unanswered_since = self.unanswered_since or self.last_sent
        self._call(lambda: self.outbox.put_nowait((kind, frame)))

    def has_reply(self) -> bool:
        return bool(self._replies or self.file_replies)

    def take_arrivals(self) -> Arrivals:
        hung_up = self.failure is not None or self.session_ended_by is not None
        replies = [self._replies.popleft() for _ in range(len(self._replies))]
        broadcasts = [self._broadcasts.popleft() for _ in range(len(self._broadcasts))]
        return replies, broadcasts, hung_up

    def set_subscribed(self, subscribed: bool) -> None:
        if subscribed != self._subscribed:
            self._subscribed = subscribed
            self.send(b"", Kind.SUBSCRIBE if subscribed else Kind.UNSUBSCRIBE)

    def close(self) -> None:
        if self.session_ended_by is None:  # Only the far end closes a session and keeps the tunnel.
            self.end()

    def end(self, failure: SvaError | None = None) -> None:
        self.failure = self.failure or failure or HungUp("The client hung up.")
        self._call(self._ended.set)

    def join(self) -> None:
        if self._thread.is_alive():
            self._thread.join(_CLOSE_TIMEOUT)

    def _call(self, function: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop has closed, and `failure` says why.
            self._loop.call_soon_threadsafe(function)

    # The rest runs on the tunnel's own thread.

    def receive(self, kind: str | None, data: bytes) -> None:
        self.unanswered_since = None
        match kind:
            case Kind.OPEN:
                self.opened.set()
                self._wake()
            case Kind.PART:
                self.has_advanced = True
            case Kind.FILE:
                self.file_replies.append(data)
                self._wake()
            case Kind.FRAME | Kind.EVENT:
                (self._replies if kind == Kind.FRAME else self._broadcasts).append(data)
                self._wake()
            case Kind.CLOSE | Kind.NO_DAEMON:
                self.session_ended_by = Kind(kind)
                self._wake()

    def rest(self) -> None:
        self.is_resting = True
        self._wake()

    def _run_thread(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(race(self._carrier.carry(self), self._ended.wait()))
        except SvaError as error:
            self.end(error)
        except Exception as error:  # If this went unreported, every call would time out.
            self.end(Unavailable(f"Cannot reach the host: {error!r}. Try again."))
        self._wake()


async def race(*work: Coroutine[Any, Any, T]) -> T:
    """Run until the first of them returns or raises, and do the same."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        # Cancel again and again, because nats-py can swallow a cancellation.
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=0.1)
        for task in tasks:
            if not task.cancelled():
                task.exception()  # Keep asyncio from logging it.
    return next(task for task in tasks if task in done).result()
