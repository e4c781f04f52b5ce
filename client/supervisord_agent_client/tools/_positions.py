"""How far the model has read each job's output."""

from ..protocol.records import Job
from ._unread import Counters


class Positions:
    """Offsets in the output, which only move forward. Each attempt of a job has its own."""

    def __init__(self, counters: Counters, purpose: str = "") -> None:
        self._counters = counters
        self._purpose = purpose

    def of(self, job: Job) -> int:
        return self._counters.get(self._key(job)) or 0

    def advance(self, job: Job, offset: int) -> None:
        if offset > self.of(job):
            self._counters[self._key(job)] = offset

    def _key(self, job: Job) -> str:
        return f"{job.id}/{job.attempt}{self._purpose}"
