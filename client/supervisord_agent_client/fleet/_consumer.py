"""One worker's end of a durable consumer, and its watch for events that the stream has removed.

A server passes over a removed event in silence. But it numbers its deliveries, so a consumer whose
place in the stream has moved further than that number has skipped something.
"""

import asyncio
import logging
from contextlib import suppress

from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig, ConsumerInfo, StreamInfo

from .._remote.nats.connection import FAILURES, REQUEST_TIMEOUT, Connection
from .._remote.nats.subjects import EVENTS, STREAM

log = logging.getLogger(__name__)

# A consumer counts a new event a moment after the stream does, and it looks lost until then.
_COUNTING_LAG = 0.25

# These are in the consumer's metadata, so that they outlive a worker.
_LOST = "sva.events_lost"
"""The last notice's count, until it is acknowledged."""
_DRIFT = "sva.drift"
"""Events lost less events delivered again, when a worker last counted."""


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
        self._place: tuple[int, int] | None = None
        """The number of the last delivery that we know of, and its event's place in the stream."""
        self._lost_ahead = 0
        """Removed events that we have reported, and that the consumer has yet to pass."""

    async def fetch(self, connection: Connection) -> Msg | int:
        """An event, or else how many were lost. 0 means that there has been none for a while."""
        try:
            if self._pulls is None or connection is not self._connection:
                await self.close()
                self._connection = connection
                self._pulls = await connection.jetstream.pull_subscribe(
                    f"{EVENTS}.*", self._durable, STREAM, self._config
                )
                return await self._count_lost(connection)
            if self._held is None:
                try:
                    (self._held,) = await self._pulls.fetch(1, REQUEST_TIMEOUT)
                except TimeoutError:
                    # This fails in a cluster that has no leader, which is silent too.
                    return await self._count_lost(connection)
                if not self._move_to(self._held):
                    return await self._count_lost(connection)
        except FAILURES:
            await self.close()
            raise
        message, self._held = self._held, None
        return message

    async def close(self) -> None:
        pulls, self._pulls = self._pulls, None
        if pulls is not None:
            with suppress(*FAILURES):
                await pulls.unsubscribe()

    def _move_to(self, message: Msg) -> bool:
        """Fails if more events were skipped on the way than we have reported."""
        assert self._place is not None
        if message.metadata.num_delivered > 1:
            self._place = (self._place[0] + 1, self._place[1])
            return True
        place = (message.metadata.sequence.consumer, message.metadata.sequence.stream)
        if (skipped := _skipped(self._place, place)) > self._lost_ahead:
            return False
        self._place, self._lost_ahead = place, self._lost_ahead - skipped
        return True

    async def _count_lost(self, connection: Connection) -> int:
        # In this order, an event that arrives in between cannot look like a lost one.
        stream = await connection.jetstream.stream_info(STREAM)
        info = await connection.jetstream.consumer_info(STREAM, self._durable)
        if _has_removed_events(stream, info) and _missing_ahead(stream, info) > self._lost_ahead:
            await asyncio.sleep(_COUNTING_LAG)
            info = await connection.jetstream.consumer_info(STREAM, self._durable)
        place = _place_of(info)
        ahead = lost = 0
        if may_have_lost := _has_removed_events(stream, info):
            ahead = _missing_ahead(stream, info)
            lost = max(0, _skipped(self._place or place, place) + ahead - self._lost_ahead)
        drift = place[1] - place[0] + ahead
        kept = info.config.metadata or {}
        if self._place is None and may_have_lost:
            # A server can move a consumer on while it has no worker, as at a purge.
            lost = max(lost, drift - int(kept.get(_DRIFT, drift)))
        if lost or kept.get(_DRIFT) != str(drift):
            await _record(connection, info, {_DRIFT: drift} | ({_LOST: lost} if lost else {}))
        if self._place is None:
            lost = max(lost, int(kept.get(_LOST, 0)))
        if lost:
            log.warning("The stream removed %d events before %s got them.", lost, self._durable)
        self._place, self._lost_ahead = place, ahead
        return lost


def _has_removed_events(stream: StreamInfo, consumer: ConsumerInfo) -> bool:
    """False too if the consumer passes over other subjects, since the count then means nothing."""
    subjects = {consumer.config.filter_subject, *(stream.config.subjects or ())}
    takes_all = subjects <= {f"{EVENTS}.*", f"{EVENTS}.>"}
    return takes_all and bool(stream.state.first_seq > 1 or stream.state.num_deleted)


def _place_of(consumer: ConsumerInfo) -> tuple[int, int]:
    assert consumer.delivered is not None
    return consumer.delivered.consumer_seq, consumer.delivered.stream_seq


def _missing_ahead(stream: StreamInfo, consumer: ConsumerInfo) -> int:
    state, seq = stream.state, _place_of(consumer)[1]
    removed = (state.num_deleted or 0) + max(0, state.first_seq - 1 - seq)
    return max(0, min(removed, state.last_seq - seq - (consumer.num_pending or 0)))


def _skipped(before: tuple[int, int], after: tuple[int, int]) -> int:
    """At least this many. An event that another worker got again hides one."""
    deliveries = after[0] - before[0]  # Below 0 if the consumer was made anew or fell back.
    return max(0, after[1] - before[1] - deliveries) if deliveries >= 0 else 0


async def acknowledge_loss(connection: Connection, durable: str) -> None:
    info = await connection.jetstream.consumer_info(STREAM, durable)
    await _record(connection, info, {_LOST: 0})


async def _record(connection: Connection, info: ConsumerInfo, counts: dict[str, int]) -> None:
    metadata = (info.config.metadata or {}) | {key: str(count) for key, count in counts.items()}
    await connection.jetstream.add_consumer(STREAM, info.config, metadata=metadata)
