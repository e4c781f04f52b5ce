"""What a fleet keeps in JetStream: the events, the reports and the ledger of acknowledgements."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from nats.js import JetStreamContext
from nats.js.api import DiscardPolicy, StreamConfig
from nats.js.errors import APIError, NotFoundError

from ...protocol.errors import Invalid
from . import ACKS, BUCKET, EVENTS, LEDGER, REPORTS, STREAM
from .connection import FAILURES, Connection

log = logging.getLogger(__name__)

_NOT_A_CLUSTER = 10074
# No code will do, because a cluster gives the same one when it only lacks a server.
_NO_ROOM = "insufficient storage"

_LEAST_SIZE = 16 << 20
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
    jetstream = connection.jetstream
    for config, size in ((_LEDGER, 8 << 20), (_REPORTS, 256 << 20), (_EVENTS, 8 << 30)):
        try:
            found = (await jetstream.stream_info(str(config.name))).config
        except NotFoundError:
            await _store(jetstream.add_stream, config.evolve(num_replicas=3), size)
            continue
        if config is _EVENTS and not found.allow_direct:
            raise Invalid(f"Relays cannot read the stream {STREAM}. Turn on its allow_direct.")
        if _limits(found) == _limits(config):
            try:
                await _add_bounds(jetstream, found, size)
            except FAILURES as error:  # This user may be allowed only to read it.
                cause = connection.explain(error)
                log.warning("The stream %s has no bounds. %s", config.name, cause)


def _limits(config: StreamConfig) -> list[float]:
    limits = (config.max_age, config.max_bytes, config.max_msgs, config.max_msgs_per_subject)
    return [max(0, limit or 0) for limit in limits]


async def _add_bounds(jetstream: JetStreamContext, config: StreamConfig, size: int) -> None:
    """The bounds come on top of what the stream holds, so that adding them removes nothing."""
    name = str(config.name)
    held = (await jetstream.stream_info(name, subjects_filter=">")).state
    most, age = max((held.subjects or {}).values(), default=0), 0.0
    with suppress(NotFoundError):
        if held.messages and (oldest := (await jetstream.get_msg(name, held.first_seq)).time):
            age = max(0, time.time() - oldest.timestamp())
    await _store(jetstream.update_stream, config, size, held.bytes, most, age)


async def _store(
    save: Callable[[StreamConfig], Awaitable[object]],
    config: StreamConfig,
    size: int,
    held_bytes: int = 0,
    held_by_one: int = 0,
    age: float = 0,
) -> None:
    """Save it with bounds. Ask for less until the server has the room and the replicas."""
    while True:
        config = config.evolve(max_bytes=held_bytes + size, max_msg_size=_MAX_REPORT)
        # A report never expires, since it says when to wake a paused box. Nor does the ledger,
        # which must outlast the events that it vouches for.
        if config.name == STREAM:
            config.max_age = int(age) + _MAX_AGE
            config.max_msgs_per_subject = held_by_one + size // _SHARES // _MAX_EVENT
            config.max_msg_size = _MAX_EVENT
        try:
            await save(config)
            return
        except APIError as error:
            if error.err_code == _NOT_A_CLUSTER and config.num_replicas != 1:
                config.num_replicas = 1
            elif _NO_ROOM in str(error.description) and size > _LEAST_SIZE:
                size //= 2
            else:
                raise
