"""Many boxes, each of which runs `sva relay`. This needs the `nats` extra.

with Fleet("nats://harness:PASSWORD@nats.example.com") as fleet:
    for event in fleet.events(durable="harness"):
        save(event)
        fleet.ack(event)
"""

from .._remote import nats as _  # noqa: F401  # First, because it explains a missing extra.
from ._events import FleetEvent
from ._fleet import AsyncFleet, BoxLogin, BoxReport, Fleet

__all__ = ["AsyncFleet", "BoxLogin", "BoxReport", "Fleet", "FleetEvent"]
