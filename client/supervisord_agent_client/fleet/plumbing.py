"""For `sva setup`."""

from .._remote.nats.address import parse

__all__ = ["parse"]
