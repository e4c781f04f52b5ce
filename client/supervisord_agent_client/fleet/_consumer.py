"""One worker's end of a durable consumer, and its watch for events that the stream has removed.

A server passes over a removed event in silence, and does not say later which events were
acknowledged. So each acknowledgement is also noted in a ledger. An event is lost if it is in
neither the stream nor the ledger.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import NamedTuple

from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig, ConsumerInfo, StreamInfo
from nats.js.errors import NotFoundError

from .._remote.nats.connection import FAILURES, REQUEST_TIMEOUT, Connection
from .._remote.nats.subjects import ACKS, EVENTS, LEDGER, STREAM

log = logging.getLogger(__name__)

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


class Delivery(NamedTuple):
    message: Msg | None
    """An event, or `None` for the notice of a loss."""
    receipt: str
    lost: int = 0


class _Count(NamedTuple):
    consumer: ConsumerInfo
    settled: str
    lost: int
    """In all, since the consumer was made."""
    ahead: int
    """Those that the consumer has yet to pass."""


class Consumer:
    """It fetches one event at a time, so a slow worker holds up none that another could take."""

    def __init__(self, durable: str, ack_wait: float) -> None:
        self._durable = durable
        self._config = ConsumerConfig(
            durable_name=durable, filter_subject=f"{EVENTS}.*", ack_wait=ack_wait
        )
        self._pulls: JetStreamContext.PullSubscription | None = None
        self._connection: Connection | None = None
        self._held: Msg | None = None
        """An event that waits behind the notice of those that were lost before it."""
        self._reported = 0
        self._count_at = 0.0
        self._drift = 0
        """How far the losses that we know of put an event's number past its delivery's."""

    async def fetch(self, connection: Connection) -> Delivery | None:
        """`None` means that there is nothing to deliver yet."""
        try:
            if self._pulls is None or connection is not self._connection:
                await self.close()
                self._connection, self._count_at = connection, 0
                self._pulls = await connection.jetstream.pull_subscribe(
                    f"{EVENTS}.*", self._durable, STREAM, self._config
                )
            if time.monotonic() >= self._count_at:
                # This fails in a cluster that has no leader, where a fetch is only silent.
                return await self._notice(connection)
            if self._held is None:
                with suppress(TimeoutError):
                    (self._held,) = await self._pulls.fetch(1, REQUEST_TIMEOUT)
                if self._held is None or _drift_of(self._held) > self._drift:
                    return await self._notice(connection)
        except FAILURES:
            await self.close()
            raise
        message, self._held = self._held, None
        seq = message.metadata.sequence.stream
        return Delivery(message, f"{message.reply} {ACKS}.{self._durable}.{seq // _PAGE}.{seq}")

    async def close(self) -> None:
        pulls, self._pulls = self._pulls, None
        if pulls is not None:
            with suppress(*FAILURES):
                await pulls.unsubscribe()

    async def _notice(self, connection: Connection) -> Delivery | None:
        """Of the losses that neither we nor an acknowledged notice have reported."""
        jetstream = connection.jetstream
        # In this order, an event that arrives in between cannot look like a lost one.
        stream = await jetstream.stream_info(STREAM)
        count = await _count_lost(jetstream, stream, self._durable)
        if count.lost > self._reported:
            await asyncio.sleep(_COUNTING_LAG)
            count = await _count_lost(jetstream, stream, self._durable)
        kept = count.consumer.config.metadata or {}
        announced = int(kept.get(_ANNOUNCED, 0))
        changes = {_SETTLED: count.settled}
        if not count.consumer.num_pending:
            # The count is exact, and falls when a worker acknowledges an event after its removal.
            self._reported = min(self._reported, count.lost)
            if announced > count.lost:
                changes[_ANNOUNCED] = str(count.lost)
        if not changes.items() <= kept.items():
            await _record(jetstream, self._durable, changes)
        place = count.consumer.delivered
        assert place is not None
        self._drift = place.stream_seq - place.consumer_seq + count.ahead
        self._count_at = time.monotonic() + _COUNT_INTERVAL
        lost = count.lost - max(self._reported, announced)
        self._reported = max(self._reported, count.lost)
        if lost <= 0:
            return None
        log.warning("The stream removed %d events before %s handled them.", lost, self._durable)
        return Delivery(None, f"{self._durable} {count.lost}", lost)


async def acknowledge(connection: Connection, receipt: str) -> None:
    reply, _, entry = receipt.partition(" ")
    await connection.nats.publish(entry)
    await connection.nats.request(reply, timeout=REQUEST_TIMEOUT)


async def acknowledge_loss(connection: Connection, receipt: str) -> None:
    durable, _, total = receipt.partition(" ")
    await _record(connection.jetstream, durable, {_ANNOUNCED: total})


def _drift_of(message: Msg) -> int:
    """It rises when the server passes over an event, so we need not wait for the next count."""
    return message.metadata.sequence.stream - message.metadata.sequence.consumer


async def _count_lost(jetstream: JetStreamContext, stream: StreamInfo, durable: str) -> _Count:
    consumer = await jetstream.consumer_info(STREAM, durable)
    assert consumer.ack_floor is not None
    assert consumer.delivered is not None
    floor, delivered = consumer.ack_floor.stream_seq, consumer.delivered.stream_seq
    if (kept := (consumer.config.metadata or {}).get(_SETTLED)) is None:
        # A consumer of this name may have been deleted, with the stream or alone.
        await jetstream.purge_stream(LEDGER, subject=f"{ACKS}.{durable}.>")
    settled, lost = map(int, kept.split()) if kept else (floor, 0)
    floor = max(floor, settled)
    state = stream.state
    removed = (state.num_deleted or 0) + max(0, state.first_seq - 1 - settled)
    if not (removed and _takes_all(consumer, stream)):
        return _Count(consumer, f"{min(floor, state.last_seq)} {lost}", lost, 0)
    passed = await _lost_between(jetstream, durable, settled, floor)
    held = await _lost_between(jetstream, durable, floor, delivered)
    ahead = max(0, min(removed, state.last_seq - delivered - (consumer.num_pending or 0)))
    return _Count(consumer, f"{floor} {lost + passed}", lost + passed + held + ahead, ahead)


async def _lost_between(jetstream: JetStreamContext, durable: str, after: int, last: int) -> int:
    lost = next_stored = 0
    for page in range((after + 1) // _PAGE, last // _PAGE + 1):
        ledger = await jetstream.stream_info(LEDGER, subjects_filter=f"{ACKS}.{durable}.{page}.*")
        noted = {int(subject.rpartition(".")[2]) for subject in ledger.state.subjects or ()}
        for seq in range(max(after + 1, page * _PAGE), min(last + 1, (page + 1) * _PAGE)):
            if seq in noted:
                continue
            if next_stored < seq:
                next_stored = await _next_stored(jetstream, seq) or last + 1
            lost += next_stored != seq
    return lost


async def _next_stored(jetstream: JetStreamContext, seq: int) -> int | None:
    try:
        return (await jetstream.get_msg(STREAM, seq, f"{EVENTS}.*", next=True)).seq
    except NotFoundError:
        return None


def _takes_all(consumer: ConsumerInfo, stream: StreamInfo) -> bool:
    """If the consumer passes over other subjects, the count means nothing."""
    subjects = {consumer.config.filter_subject, *(stream.config.subjects or ())}
    return subjects <= {f"{EVENTS}.*", f"{EVENTS}.>"}


async def _record(jetstream: JetStreamContext, durable: str, changes: dict[str, str]) -> None:
    config = (await jetstream.consumer_info(STREAM, durable)).config
    await jetstream.add_consumer(STREAM, config, metadata=(config.metadata or {}) | changes)
