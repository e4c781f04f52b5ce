"""The calls that pause a job, change its priority, or change a queue's slots."""

from typing import cast

from ..protocol import wire
from ..protocol.records import Job, Queue
from .calls import JobId, _resolve_ids
from .link import Steps
from .session import Session


def pause(self: Session, id: JobId) -> Steps[Job]:
    """Stop all of a running job's processes, and its time limit, until `resume`.

    Its `state` stays `running`, and `paused` is true. A finished job is returned as it is.
    """
    (id,) = yield from _resolve_ids(self, id)
    return (yield from self._ask(wire.Pause(id), Job))


def resume(self: Session, id: JobId) -> Steps[Job]:
    """Undo `pause`. A job that is not paused is returned as it is."""
    (id,) = yield from _resolve_ids(self, id)
    return (yield from self._ask(wire.Resume(id), Job))


def set_priority(self: Session, id: JobId, priority: int) -> Steps[Job]:
    """Change a queued job's priority. Higher leaves the queue sooner."""
    (id,) = yield from _resolve_ids(self, id)
    return (yield from self._ask(wire.SetPriority(id, priority), Job))


def set_queue(self: Session, name: str, slots: int) -> Steps[Queue]:
    """Make a queue, or change its slots. This overrides the settings until `reset_queue`."""
    return self._ask(wire.SetSlots(name, slots), Queue)


def reset_queue(self: Session, name: str) -> Steps[Queue | None]:
    """Undo `set_queue`. Returns `None` if the queue is gone, because the settings lack it."""
    return self._ask(wire.ResetSlots(name), cast(type[Queue], Queue | None))
