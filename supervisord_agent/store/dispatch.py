"""One pass of the dispatcher: fire the schedules that are due, then fill the free slots."""

from typing import NamedTuple

from supervisord_agent.files import hold
from supervisord_agent.system.clock import timestamp

from . import activity, queues, schedules
from .writer import Transaction


class NextPass(NamedTuple):
    at: str | None
    after_unlock: bool
    """Whether jobs are waiting for the lock of a hold."""


def start_due(tx: Transaction) -> NextPass:
    # Note the time first, so that a job which falls due during this pass gets the next one.
    began = timestamp()
    schedules.fire_due(tx)
    held = not queues.fill_slots(tx)
    held_until = hold.until(tx.home) if held else None
    wake_at = min(filter(None, [held_until, activity.next_due(tx.db, began)]), default=None)
    return NextPass(wake_at, held and held_until is None)
