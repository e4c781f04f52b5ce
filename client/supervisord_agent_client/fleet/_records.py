"""What boxes tell their fleet. Decoding skips unknown fields, so a newer relay can add some."""

from msgspec import Struct

from ..protocol.records import Idle, Job, Status


class FleetEvent(Struct, frozen=True, omit_defaults=True):
    """A box's event or, with no `job`, its relay's notice: `box.rebuilt` or `box.events_lost`.

    After a notice, the box's events go on from `seq` + 1. The notice `fleet.events_lost` is about
    the stream, so its `box` and `store_id` are empty.
    """

    box: str
    store_id: str
    seq: int
    type: str
    at: str
    job: Job | None = None
    previous_store_id: str | None = None
    """Of `box.rebuilt`. If it equals `store_id`, the disk was rolled back."""
    lost: int = 0
    """Of `box.events_lost`: how many, up to and including `seq`.

    Of `fleet.events_lost`: how many.
    """
    shortened: list[str] = []
    """The job's fields that were cut to fit the event into one message."""
    receipt: str = ""
    """Where `ack` goes. It is not part of the message."""


class BoxReport(Struct, frozen=True):
    """How a box was at the time `at`. A paused box must be woken at `idle.next_due`."""

    box: str
    at: str
    status: Status
    idle: Idle
    control: bool
    """Whether its relay takes requests."""
