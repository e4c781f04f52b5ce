"""Many boxes, each of which runs `sva relay`. This needs the `nats` extra.

with Fleet("nats://harness:PASSWORD@nats.example.com") as fleet:
    for event in fleet.events(durable="harness"):
        save(event)
        fleet.ack(event)
"""

from ._asynchronous import AsyncFleet
from ._blocking import Fleet
from ._records import BoxReport, FleetEvent

__all__ = ["AsyncFleet", "BoxReport", "Fleet", "FleetEvent"]
