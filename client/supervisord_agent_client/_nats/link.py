"""For `Session`."""

from .._remote.nats.link import NatsLink

__all__ = ["NatsLink"]
