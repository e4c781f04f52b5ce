"""Reaching the daemon of another machine through NATS. docs/fleet.md describes the messages."""

from importlib.util import find_spec

from ...platforms import missing_extra

if find_spec("nats") is None:
    raise missing_extra("nats")
