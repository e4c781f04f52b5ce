"""`AsyncFleet`. The blocking `Fleet` runs one on a thread."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self, TypeVar

import msgspec

from .._client.asynchronous import AsyncClient
from .._client.link import REMOTE_TIMEOUT
from .._remote.nats import streams
from .._remote.nats.address import parse
from .._remote.nats.connection import FAILURES, REQUEST_TIMEOUT, Connection, connect
from .._remote.nats.subjects import BUCKET, check_name
from .._remote.tunnel import Refused, race
from ..protocol.errors import Invalid, Unavailable
from ..units import Duration, parse_duration
from ._consumer import Consumer, acknowledge, acknowledge_loss
from ._records import BoxReport, FleetEvent

log = logging.getLogger(__name__)

T = TypeVar("T")
Act = Callable[[Connection], Coroutine[Any, Any, T]]
Record = TypeVar("Record", BoxReport, FleetEvent)

CLOSED = "This fleet is closed. Make a new one."

_RETRY_PAUSE = 0.25


class AsyncFleet:
    """A connection to a fleet's NATS servers, which the tasks of one event loop can share."""

    def __init__(self, url: str, *, patience: Duration = REMOTE_TIMEOUT) -> None:
        """Nothing connects until the first call, which makes the stream and bucket if needed.

        A call raises `Unavailable` once the servers have failed it for `patience`.
        """
        self._address = parse(url, with_box=False)
        self._patience = parse_duration(patience, "patience")
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._ever_connected = False
        self._has_streams = False
        self._is_closed = False

    def host(self, box: str) -> str:
        """The box as a `host=`. It holds the secret, if the fleet's URL does."""
        return self._address.url(box)

    def client(self, box: str, owner: str | None = None, **options: Any) -> AsyncClient:
        """A new client of a box whose relay has `--control`. Close it when you are done."""
        return AsyncClient(owner, host=self.host(box), **options)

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
        consumer = Consumer(durable, ack_wait)
        try:
            while True:
                if (delivery := await self._persist(consumer.fetch)) is None:
                    continue
                message, receipt, lost = delivery
                if message is None:
                    yield _notice_of_loss(lost, receipt)
                elif event := _decode(FleetEvent, message.subject, message.data):
                    yield msgspec.structs.replace(event, receipt=receipt)
                else:
                    await self._persist(partial(acknowledge, receipt=receipt))
        finally:
            await consumer.close()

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

    async def _persist(self, act: Act[T], *, may_be_mistyped: bool = False) -> T:
        """Try again through an outage.

        With `may_be_mistyped`, give up at once if no server has ever answered.
        """
        deadline = time.monotonic() + self._patience
        while not self._is_closed:
            try:
                return await race(self._attempt(act))  # It makes sure of a cancellation.
            except Unavailable as error:
                is_hopeless = isinstance(error, Refused) or (
                    may_be_mistyped and not self._ever_connected
                )
                if is_hopeless or time.monotonic() > deadline:
                    raise Unavailable(str(error)) from None
            await asyncio.sleep(_RETRY_PAUSE)
        raise Unavailable(CLOSED)

    async def _attempt(self, act: Act[T]) -> T:
        async with self._connecting:
            if self._connection is None or self._connection.nats.is_closed:
                self._connection = await connect(self._address)
                self._ever_connected, self._has_streams = True, False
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


def _notice_of_loss(lost: int, receipt: str) -> FleetEvent:
    at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return FleetEvent("", "", 0, "fleet.events_lost", at, lost=lost, receipt=receipt)


async def _read_reports(connection: Connection) -> list[BoxReport]:
    bucket = await connection.jetstream.key_value(BUCKET)
    # As `Any`, because its methods have no types.
    watcher: Any = await bucket.watch("*", ignore_deletes=True, inactive_threshold=REQUEST_TIMEOUT)
    reports = {}
    try:
        while (entry := await watcher.updates(REQUEST_TIMEOUT)) is not None:
            if report := _decode(BoxReport, entry.key, entry.value or b""):
                reports[report.box] = report
    finally:
        with suppress(*FAILURES):
            await watcher.stop()
    return [reports[box] for box in sorted(reports)]


def _decode(kind: type[Record], subject: str, data: bytes) -> Record | None:
    """The server vouches for the subject, so that names the box, whatever the message says."""
    box = subject.rpartition(".")[2]
    try:
        return msgspec.structs.replace(msgspec.json.decode(data, type=kind), box=box)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        log.warning("Skipped a message of the box %s that is no %s: %s", box, kind.__name__, error)
        return None
