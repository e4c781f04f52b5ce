"""`AsyncFleet`, and the blocking `Fleet`, which runs one on a thread."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import CancelledError, Future
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

from msgspec import Struct

from .._client.asynchronous import AsyncClient
from .._client.blocking import Client
from .._client.link import REMOTE_TIMEOUT
from .._remote.nats import BUCKET, REPORTS, accounts, check_name, streams
from .._remote.nats.accounts import SYSTEM, Account, Signer
from .._remote.nats.address import parse
from .._remote.nats.connection import FAILURES, REQUEST_TIMEOUT, Connection, connect, connected
from .._remote.tunnel import Refused, race
from ..home import StrPath
from ..protocol.errors import Invalid, Unavailable
from ..protocol.records import Idle, Status
from ..units import Duration, parse_duration
from ._events import Consumer, FleetEvent, acknowledge, acknowledge_loss, decode

T = TypeVar("T")
Act = Callable[[Connection], Coroutine[Any, Any, T]]

_CLOSED = "This fleet is closed. Make a new one."
_RETRY_PAUSE = 0.25


class BoxReport(Struct, frozen=True):
    """How a box was at the time `at`. A paused box must be woken at `idle.next_due`."""

    box: str
    at: str
    status: Status
    idle: Idle
    control: bool
    """Whether its relay takes requests."""


@dataclass(frozen=True)
class BoxLogin:
    """What a box's relay needs. Give it either one of these secrets."""

    box: str
    url: str = field(repr=False)
    """The servers and the credentials, for `SVA_NATS`."""
    creds: str = field(repr=False)
    """The credentials alone, as the text of a file for `password_file=` or `creds=`."""


class AsyncFleet:
    """A connection to a fleet's NATS servers, which the tasks of one event loop can share."""

    def __init__(
        self, url: str, *, patience: Duration = REMOTE_TIMEOUT, signing_key: StrPath | None = None
    ) -> None:
        """Nothing connects until the first call, which makes the stream and bucket if needed.

        A call raises `Unavailable` once the servers have failed it for `patience`. Only `add_box`
        and `remove_box` need the file `signing_key`.
        """
        self._address = parse(url, with_box=False)
        self._signer = None if signing_key is None else Signer(signing_key)
        self._patience = parse_duration(patience, "patience")
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._has_streams = False
        self._is_closed = False

    def host(self, box: str) -> str:
        """The box as a `host=`. It holds the secret, if the fleet's URL does."""
        return self._address.url(box)

    def client(self, box: str, owner: str | None = None, **options: Any) -> AsyncClient:
        """A new client of a box whose relay has `--control`. Close it when you are done."""
        return AsyncClient(owner, host=self.host(box), **options)

    async def add_box(self, box: str) -> BoxLogin:
        """Let a box in. Until it is removed, adding it again gives the same login."""
        signer, before = await self._change(box, is_open=True)
        await self._persist(streams.prepare)  # A box cannot make them.
        credentials = signer.credentials(before.opened())
        # Our files are not on the box, but it must use TLS if we do.
        scheme = "tls" if self._address.uses_tls else "nats"
        address = replace(
            self._address, scheme=scheme, login=f"{box}:{credentials.word()}", files={}
        )
        return BoxLogin(box, address.url(), credentials.file())

    async def remove_box(self, box: str) -> bool:
        """Drop a box's connections, and void its login for good. Returns whether it had one.

        Its events stay in the stream. Its report is deleted.
        """
        _, before = await self._change(box, is_open=False)
        await self._persist(partial(_delete_report, box))
        return before.is_open

    async def boxes(self) -> list[BoxReport]:
        """The last report of each box, by name. Paused boxes are listed too."""
        return await self._persist(_read_reports, may_be_mistyped=True)

    async def events(
        self, durable: str, *, redeliver_after: Duration = 30.0
    ) -> AsyncGenerator[FleetEvent, None]:
        """Every box's events. Workers that give the same `durable` name share them.

        A new name starts at the oldest event. An event that gets no `ack` within `redeliver_after`
        is delivered again, to any of the workers. The notice `fleet.events_lost` stands for events
        that the stream removed before any of them acknowledged them.
        """
        check_name(durable, "consumer")
        if not (ack_wait := parse_duration(redeliver_after, "redeliver_after")):
            raise Invalid("redeliver_after is 0. Give the longest time that a save may take.")
        async with aclosing(Consumer(durable, ack_wait)) as consumer:
            while True:
                if event := await self._persist(consumer.fetch):
                    yield event

    async def ack(self, event: FleetEvent) -> None:
        """Say that the event is handled. Call it after saving what you need."""
        if not event.receipt:
            raise Invalid("This event has no receipt. Give one that events() returned.")
        act = acknowledge if event.box else acknowledge_loss
        await self._persist(partial(act, receipt=event.receipt))

    async def close(self) -> None:
        """Close the connection. Clients from `client` stay open."""
        self._is_closed = True
        if self._connection is not None:
            await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _change(self, box: str, *, is_open: bool) -> tuple[Signer, Account]:
        accounts.check_box(box)
        if (signer := self._signer) is None:
            raise Invalid("Adding or removing a box takes the fleet's key. Give signing_key=.")
        login = f"system:{signer.credentials(Account(SYSTEM).opened()).word()}"
        files = {k: path for k, path in self._address.files.items() if k in ("ca", "cert", "key")}
        address = replace(self._address, login=login, files=files)

        async def attempt() -> Account:
            async with AsyncExitStack() as stack:
                try:
                    system = await stack.enter_async_context(connected(address))
                except Refused as error:
                    raise Refused(f"{error} The signing key must be this fleet's own.") from None
                return await race(accounts.change(system, signer, box, is_open), system.lost())

        return signer, await self._retry(attempt)

    async def _persist(self, act: Act[T], *, may_be_mistyped: bool = False) -> T:
        return await self._retry(partial(self._attempt, act), may_be_mistyped)

    async def _retry(
        self, attempt: Callable[[], Coroutine[Any, Any, T]], may_be_mistyped: bool = False
    ) -> T:
        """Try again through an outage.

        With `may_be_mistyped`, give up at once if no server has ever answered.
        """
        deadline = time.monotonic() + self._patience
        while not self._is_closed:
            try:
                return await race(attempt())  # `race` cancels even if nats-py swallows that.
            except Unavailable as error:
                is_mistyped = may_be_mistyped and self._connection is None
                if is_mistyped or isinstance(error, Refused) or time.monotonic() > deadline:
                    raise Unavailable(str(error)) from None
            await asyncio.sleep(_RETRY_PAUSE)
        raise Unavailable(_CLOSED)

    async def _attempt(self, act: Act[T]) -> T:
        async with self._connecting:
            if self._connection is None or self._connection.nats.is_closed:
                self._connection = await connect(self._address)
                self._has_streams = False
            connection = self._connection
        try:
            if not self._has_streams:
                await streams.prepare(connection)
                self._has_streams = True
            # nats-py leaves a request on a lost connection to time out.
            return await race(act(connection), connection.lost())
        except FAILURES as error:
            self._has_streams = False
            raise connection.explain(error) from None


class Fleet:
    """A connection to a fleet's NATS servers, which any number of threads can share.

    `AsyncFleet` describes the calls.
    """

    def __init__(
        self, url: str, *, patience: Duration = REMOTE_TIMEOUT, signing_key: StrPath | None = None
    ) -> None:
        self._fleet = AsyncFleet(url, patience=patience, signing_key=signing_key)
        self._loop = asyncio.new_event_loop()
        self._closing = Future[None]()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run_thread, name="sva-fleet", daemon=True)
        self._thread.start()

    def host(self, box: str) -> str:
        return self._fleet.host(box)

    def client(self, box: str, owner: str | None = None, **options: Any) -> Client:
        return Client(owner, host=self.host(box), **options)

    def add_box(self, box: str) -> BoxLogin:
        return self._block_on(lambda: self._fleet.add_box(box))

    def remove_box(self, box: str) -> bool:
        return self._block_on(lambda: self._fleet.remove_box(box))

    def boxes(self) -> list[BoxReport]:
        return self._block_on(self._fleet.boxes)

    def events(
        self, durable: str, *, redeliver_after: Duration = 30.0
    ) -> Generator[FleetEvent, None, None]:
        events = self._fleet.events(durable, redeliver_after=redeliver_after)
        while True:  # The event loop closes `events` once this generator has let go of it.
            yield self._block_on(events.__anext__)

    def ack(self, event: FleetEvent) -> None:
        self._block_on(lambda: self._fleet.ack(event))

    def close(self) -> None:
        """Calls in progress raise `Unavailable`. Clients from `client` stay open."""
        with self._lock:
            if not self._closing.done():
                self._closing.set_result(None)
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _block_on(self, call: Callable[[], Awaitable[T]]) -> T:
        async def run() -> T:
            return await call()

        with self._lock:
            if self._closing.done():
                raise Unavailable(_CLOSED)
            outcome = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return outcome.result()
        except CancelledError:
            raise Unavailable(_CLOSED) from None
        finally:
            outcome.cancel()  # After a Ctrl-C, the call is still running.

    def _run_thread(self) -> None:
        async def serve() -> None:
            async with self._fleet:
                await asyncio.wrap_future(self._closing)

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())


async def _delete_report(box: str, connection: Connection) -> None:
    """A bucket's own delete would leave a marker for each box that there ever was."""
    await connection.jetstream.purge_stream(f"KV_{BUCKET}", subject=f"{REPORTS}.{box}")


async def _read_reports(connection: Connection) -> list[BoxReport]:
    bucket = await connection.jetstream.key_value(BUCKET)
    if not (await bucket.status()).values:
        return []
    # As `Any`, because its methods have no types.
    watcher: Any = await bucket.watch(">", inactive_threshold=REQUEST_TIMEOUT)
    reports = {}
    try:
        # The watcher's mark of the end, `None`, can come before entries that are on their way.
        is_last = False
        while not is_last:
            if entry := await watcher.updates(REQUEST_TIMEOUT):
                is_last = entry.delta == 0
                if entry.value and (report := decode(BoxReport, entry.key, entry.value)):
                    reports[report.box] = report
    finally:
        with suppress(*FAILURES):
            await watcher.stop()
    return [reports[box] for box in sorted(reports)]
