"""What a fleet keeps in JetStream: the events, the reports and the ledger of acknowledgements."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from nats.js.api import DiscardPolicy, StreamConfig, StreamInfo
from nats.js.errors import APIError, NotFoundError

from ...protocol.errors import Invalid
from .connection import FAILURES, Connection
from .subjects import ACKS, BUCKET, EVENTS, LEDGER, REPORTS, STREAM

log = logging.getLogger(__name__)

_NOT_A_CLUSTER = 10074
_ALREADY_EXISTS = 10058
_NO_ROOM = (10047, 10005)  # From one server, and from a cluster.

_MAX_AGE = 30 * 24 * 3600
_MAX_EVENT = 64 << 10
_MAX_REPORT = 1 << 20
# One box can fill only one of this many shares of the stream, even with the largest messages.
_SHARES = 8

_EVENTS = StreamConfig(name=STREAM, subjects=[f"{EVENTS}.*"], allow_direct=True)
# A bucket is a stream. The usual kind allows roll-ups, with which one box could erase the others.
_REPORTS = StreamConfig(
    name=f"KV_{BUCKET}",
    subjects=[f"{REPORTS}.>"],
    max_msgs_per_subject=1,
    discard=DiscardPolicy.NEW,
    deny_delete=True,
    allow_direct=True,
)
_LEDGER = StreamConfig(name=LEDGER, subjects=[f"{ACKS}.>"])


async def prepare(connection: Connection) -> None:
    """Make those that are missing, and bound those that have no bound at all."""
    for config, size in ((_LEDGER, 8 << 20), (_REPORTS, 256 << 20), (_EVENTS, 8 << 30)):
        try:
            found = await connection.jetstream.stream_info(str(config.name))
        except NotFoundError:
            await _create(connection, config, size, replicas=3)
            continue
        if config is _EVENTS and not found.config.allow_direct:
            raise Invalid(f"Relays cannot read the stream {STREAM}. Turn on its allow_direct.")
        if _limits(found.config) == _limits(config):
            try:
                await _add_bounds(connection, found, size)
            except FAILURES as error:  # This user may be allowed only to read it.
                log.warning(
                    "The stream %s has no bounds. %s", config.name, connection.explain(error)
                )


def _limits(config: StreamConfig) -> list[float]:
    limits = (config.max_age, config.max_bytes, config.max_msgs, config.max_msgs_per_subject)
    return [max(0, limit or 0) for limit in limits]


async def _create(connection: Connection, config: StreamConfig, size: int, replicas: int) -> None:
    def add(size: int) -> Awaitable[object]:
        return connection.jetstream.add_stream(_bounded(config, size), num_replicas=replicas)

    try:
        await _halve_until_it_fits(add, size)
    except APIError as error:
        if error.err_code == _NOT_A_CLUSTER and replicas > 1:
            await _create(connection, config, size, replicas=1)
        elif error.err_code != _ALREADY_EXISTS:
            raise


async def _add_bounds(connection: Connection, found: StreamInfo, size: int) -> None:
    """The bounds come on top of what the stream holds, so that adding them removes nothing."""
    jetstream, name = connection.jetstream, str(found.config.name)
    held = (await jetstream.stream_info(name, subjects_filter=">")).state
    most, age = max((held.subjects or {}).values(), default=0), 0.0
    with suppress(NotFoundError):
        if held.messages and (oldest := (await jetstream.get_msg(name, held.first_seq)).time):
            age = max(0, time.time() - oldest.timestamp())

    def update(size: int) -> Awaitable[object]:
        return jetstream.update_stream(_bounded(found.config, size, held.bytes, most, age))

    await _halve_until_it_fits(update, size)


def _bounded(
    config: StreamConfig, size: int, held_bytes: int = 0, held_by_one: int = 0, age: float = 0
) -> StreamConfig:
    if config.name != STREAM:
        # A report never expires, since it says when to wake a paused box. Nor does the ledger,
        # which must outlast the events that it vouches for.
        return config.evolve(max_bytes=held_bytes + size, max_msg_size=_MAX_REPORT)
    return config.evolve(
        max_bytes=held_bytes + size,
        max_age=int(age) + _MAX_AGE,
        max_msgs_per_subject=held_by_one + size // _SHARES // _MAX_EVENT,
        max_msg_size=_MAX_EVENT,
    )


async def _halve_until_it_fits(store: Callable[[int], Awaitable[object]], size: int) -> None:
    """A server refuses a bound that is more than it has room for."""
    try:
        await store(size)
    except APIError as error:
        if error.err_code not in _NO_ROOM or size <= 16 << 20:
            raise
        await _halve_until_it_fits(store, size // 2)
