"""What `sva relay` needs of NATS, besides `Fleet`. It is not meant for other programs."""

from .._client.origin import own_origin
from .._nats import streams, subjects
from .._nats.address import Address, parse
from .._nats.connection import (
    FAILURES,
    Connection,
    OpenToAll,
    Outdated,
    Refused,
    connected,
    race,
    require_credentials,
)
from .._nats.far_end import serve_control
from .._nats.twins import Twins

__all__ = [
    "FAILURES",
    "Address",
    "Connection",
    "OpenToAll",
    "Outdated",
    "Refused",
    "Twins",
    "connected",
    "own_origin",
    "parse",
    "race",
    "require_credentials",
    "serve_control",
    "streams",
    "subjects",
]
