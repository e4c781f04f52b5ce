"""What a fleet keeps in JetStream: the stream of events, and the bucket of reports."""

from nats.js.api import DiscardPolicy, StreamConfig
from nats.js.errors import APIError, NotFoundError

from ..errors import Invalid
from .connection import Connection
from .subjects import BUCKET, EVENTS, REPORTS, STREAM

_NOT_A_CLUSTER = 10074
_ALREADY_EXISTS = 10058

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


async def create_missing(connection: Connection) -> None:
    """Those that exist keep their settings. In a cluster, a new one has three replicas."""
    for config in (_EVENTS, _REPORTS):
        try:
            found = await connection.jetstream.stream_info(str(config.name))
        except NotFoundError:
            await _create(connection, config, replicas=3)
        else:
            if config is _EVENTS and not found.config.allow_direct:
                raise Invalid(f"Relays cannot read the stream {STREAM}. Turn on its allow_direct.")


async def _create(connection: Connection, config: StreamConfig, replicas: int) -> None:
    try:
        await connection.jetstream.add_stream(config, num_replicas=replicas)
    except APIError as error:
        if error.err_code == _NOT_A_CLUSTER and replicas > 1:
            await _create(connection, config, replicas=1)
        elif error.err_code != _ALREADY_EXISTS:
            raise
