"""A fleet's events, one worker's end of their consumer, and its watch for those that are lost.

A server passes over a removed event in silence, and does not say later which events were
acknowledged. So each acknowledgement is also noted in a ledger. An event is lost if it is in
neither the stream nor the ledger.
"""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeVar

import msgspec
from msgspec.structs import replace
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig, ConsumerInfo, StreamInfo
from nats.js.errors import NotFoundError

from .._remote.nats import ACKS, EVENTS, LEDGER, STREAM
from .._remote.nats.connection import FAILURES, REQUEST_TIMEOUT, Connection
from ..protocol.records import Job

log = logging.getLogger(__name__)

Record = TypeVar("Record", bound=msgspec.Struct)

_COUNT_INTERVAL = 5.0
# A new event reaches the consumer's count, and an acknowledgement the ledger, a moment late.
_COUNTING_LAG = 0.25
# The ledger is read a page at a time, by a subject's wildcard.
_PAGE = 10_000

# These are in the consumer's metadata, so that they outlive a worker.
_SETTLED = "sva.settled"
"""`SEQ LOST`: every event up to SEQ was acknowledged or lost, and this many were lost."""
_ANNOUNCED = "sva.announced"
"""How many lost events the acknowledged notices stand for."""


class FleetEvent(msgspec.Struct, frozen=True, omit_defaults=True):
    """A box's event or, with no `job`, its relay's notice: `box.rebuilt` or `box.events_lost`.

    After a notice, the box's events go on from `seq` + 1. The notice `fleet.events_lost` is about
    the stream, so its `box` and `store_id` are empty.
    """

    box: str
    store_id: str
    seq: int
    type: str
    at: str
    job: Job | None = None
    previous_store_id: str | None = None
    """Of `box.rebuilt`. If it equals `store_id`, the disk was rolled back."""
    lost: int = 0
    """Of `box.events_lost`: how many, up to and including `seq`.

    Of `fleet.events_lost`: how many.
    """
    shortened: list[str] = []
    """The job's fields that were cut to fit the event into one message."""
    receipt: str = ""
    """Where `ack` goes. It is not part of the message."""


def decode(kind: type[Record], subject: str, data: bytes) -> Record | None:
    """The server vouches for the subject, so that names the box, whatever the message says."""
    box = subject.rpartition(".")[2]
    try:
        return replace(msgspec.json.decode(data, type=kind), box=box)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        log.warning("Skipped a message of the box %s that is no %s: %s", box, kind.__name__, error)
        return None


class Consumer:
    """It fetches one event at a time, so a slow worker holds up none that another could take."""

    def __init__(self, durable: str, ack_wait: float) -> None:
        self._durable = durable
        self._config = ConsumerConfig(ack_wait=ack_wait)
        self._pulls: JetStreamContext.PullSubscription | None = None
        self._connection: Connection | None = None
        self._held: Msg | None = None
        """An event that waits behind the notice of those that were lost before it."""
        self._reported = 0
        self._count_at = 0.0
        self._drift = 0
        """An event's number in the stream less its delivery's, given the losses we know of."""

    async def fetch(self, connection: Connection) -> FleetEvent | None:
        """`None` means that there is nothing to deliver yet."""
        try:
            if self._pulls is None or connection is not self._connection:
                await self.aclose()
                self._connection, self._count_at = connection, 0
                self._pulls = await connection.jetstream.pull_subscribe(
                    f"{EVENTS}.*", self._durable, STREAM, self._config
                )
            if time.monotonic() >= self._count_at:
                # This fails in a cluster that has no leader, where a fetch is only silent.
                return await self._notice(connection.jetstream)
            if self._held is None:
                with suppress(TimeoutError):
                    (self._held,) = await self._pulls.fetch(1, REQUEST_TIMEOUT)
                if self._held is None or _drift_of(self._held) > self._drift:
                    return await self._notice(connection.jetstream)
        except FAILURES:
            await self.aclose()
            raise
        message, self._held = self._held, None
        seq = message.metadata.sequence.stream
        receipt = f"{message.reply} {ACKS}.{self._durable}.{seq // _PAGE}.{seq}"
        if event := decode(FleetEvent, message.subject, message.data):
            return replace(event, receipt=receipt)
        await acknowledge(connection, receipt)
        return None

    async def aclose(self) -> None:
        pulls, self._pulls = self._pulls, None
        if pulls is not None:
            with suppress(*FAILURES):
                await pulls.unsubscribe()

    async def _notice(self, jetstream: JetStreamContext) -> FleetEvent | None:
        """A notice of the lost events that have not been reported yet, if there are any."""
        # In this order, an event that arrives in between cannot look like a lost one.
        stream = await jetstream.stream_info(STREAM)
        consumer, settled, total = await self._count(jetstream, stream)
        if total > self._reported:
            await asyncio.sleep(_COUNTING_LAG)
            consumer, settled, total = await self._count(jetstream, stream)
        kept = consumer.config.metadata or {}
        announced = int(kept.get(_ANNOUNCED, 0))
        changes = {_SETTLED: settled}
        if not consumer.num_pending:
            # The count is exact, and falls when a worker acknowledges an event after its removal.
            self._reported = min(self._reported, total)
            if announced > total:
                changes[_ANNOUNCED] = str(total)
        if not changes.items() <= kept.items():
            await _record(jetstream, self._durable, changes)
        self._count_at = time.monotonic() + _COUNT_INTERVAL
        lost = total - max(self._reported, announced)
        self._reported = max(self._reported, total)
        if lost <= 0:
            return None
        log.warning("The stream removed %d events before %s handled them.", lost, self._durable)
        at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        receipt = f"{self._durable} {total}"
        return FleetEvent("", "", 0, "fleet.events_lost", at, lost=lost, receipt=receipt)

    async def _count(
        self, jetstream: JetStreamContext, stream: StreamInfo
    ) -> tuple[ConsumerInfo, str, int]:
        """The consumer, its next `_SETTLED`, and how many events it has lost in all."""
        consumer = await jetstream.consumer_info(STREAM, self._durable)
        assert consumer.ack_floor is not None
        assert consumer.delivered is not None
        floor, delivered = consumer.ack_floor.stream_seq, consumer.delivered.stream_seq
        self._drift = delivered - consumer.delivered.consumer_seq
        if (kept := (consumer.config.metadata or {}).get(_SETTLED)) is None:
            # A consumer of this name may have been deleted, with the stream or alone.
            await jetstream.purge_stream(LEDGER, subject=f"{ACKS}.{self._durable}.>")
        settled, lost = map(int, kept.split()) if kept else (floor, 0)
        floor, state = max(floor, settled), stream.state
        removed = (state.num_deleted or 0) + max(0, state.first_seq - 1 - settled)
        subjects = {consumer.config.filter_subject, *(stream.config.subjects or ())}
        # If the consumer passes over other subjects, the count means nothing.
        if not removed or subjects - {f"{EVENTS}.*", f"{EVENTS}.>"}:
            return consumer, f"{min(floor, state.last_seq)} {lost}", lost
        lost += await _lost_between(jetstream, self._durable, settled, floor)
        held = await _lost_between(jetstream, self._durable, floor, delivered)
        ahead = max(0, min(removed, state.last_seq - delivered - (consumer.num_pending or 0)))
        self._drift += ahead
        return consumer, f"{floor} {lost}", lost + held + ahead


async def acknowledge(connection: Connection, receipt: str) -> None:
    reply, _, entry = receipt.partition(" ")
    await connection.nats.publish(entry)
    await connection.nats.request(reply, timeout=REQUEST_TIMEOUT)


async def acknowledge_loss(connection: Connection, receipt: str) -> None:
    durable, _, total = receipt.partition(" ")
    await _record(connection.jetstream, durable, {_ANNOUNCED: total})


def _drift_of(message: Msg) -> int:
    """The drift rises when the server skips an event, which shows a loss before the next count."""
    return message.metadata.sequence.stream - message.metadata.sequence.consumer


async def _lost_between(jetstream: JetStreamContext, durable: str, after: int, last: int) -> int:
    lost = next_stored = 0
    for page in range((after + 1) // _PAGE, last // _PAGE + 1):
        ledger = await jetstream.stream_info(LEDGER, subjects_filter=f"{ACKS}.{durable}.{page}.*")
        noted = {int(subject.rpartition(".")[2]) for subject in ledger.state.subjects or ()}
        for seq in range(max(after + 1, page * _PAGE), min(last + 1, (page + 1) * _PAGE)):
            if seq in noted:
                continue
            if next_stored < seq:
                next_stored = last + 1
                with suppress(NotFoundError):
                    found = await jetstream.get_msg(STREAM, seq, f"{EVENTS}.*", next=True)
                    next_stored = found.seq or next_stored
            if next_stored != seq:
                lost += 1
    return lost


async def _record(jetstream: JetStreamContext, durable: str, changes: dict[str, str]) -> None:
    config = (await jetstream.consumer_info(STREAM, durable)).config
    await jetstream.add_consumer(STREAM, config, metadata=(config.metadata or {}) | changes)
