"""What the model has not been shown yet: its owner's results, and prompts that jobs wait at."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import aclosing
from typing import Protocol, TypeVar

from .. import AsyncClient
from ..protocol.records import UNFINISHED_STATES, EventType, InboxHead, Job

T = TypeVar("T")

_REPORTED_EVENTS: tuple[EventType, ...] = ("job.finished", "job.needs_input", "job.crash_loop")
_EVERYTHING = 1 << 32


class Counters(Protocol):
    """A number for each job, such as that of the prompt that was last shown. A dict will do."""

    def get(self, job_id: str, /) -> int | None: ...
    def __setitem__(self, job_id: str, number: int, /) -> None: ...


def ends_by_itself(job: Job) -> bool:
    return not job.is_service and not job.needs_input


class Unread:
    def __init__(self, client: AsyncClient, prompts: Counters) -> None:
        self._client = client
        self._prompts = prompts
        # Reported results stay in the inbox to survive a crash. This set prevents repeats.
        self._unacknowledged: set[str] = set()
        # The same for crash loops. These ids must not hide the results that come later.
        self._warned_of: set[str] = set()

    async def results(self, limit: int | None, first: str | None = None) -> InboxHead:
        """The finished jobs and crash loops that have not been reported, in order."""
        while True:
            asked = _EVERYTHING if limit is None else limit + len(self._warned_of)
            head = await self._client.peek_inbox(asked, but=set(self._unacknowledged), first=first)
            # Ask again if another call has reported one of them meanwhile.
            if self._unacknowledged.isdisjoint(job.id for job in head.jobs):
                new = [job for job in head.jobs if job.done or job.id not in self._warned_of]
                return InboxHead(new[:limit], head.total - len(head.jobs) + len(new))

    async def unfinished(self) -> list[Job]:
        """The owner's unfinished jobs, newest first."""
        return await self._client.list(UNFINISHED_STATES, limit=100_000)

    def has_new_prompt(self, job: Job) -> bool:
        return job.needs_input and self._prompts.get(job.id) != job.prompts

    def mark_reported(self, jobs: Iterable[Job]) -> tuple[str, ...]:
        """Record that the model is being shown these jobs. Returns the ids to acknowledge."""
        unread_ids = []
        for job in jobs:
            if job.done:
                self._unacknowledged.add(job.id)
            elif job.is_crash_looping:
                self._warned_of.add(job.id)
            if job.done or job.is_crash_looping:
                unread_ids.append(job.id)
            if job.needs_input:
                self._prompts[job.id] = job.prompts
        return tuple(unread_ids)

    def forget_unacknowledged(self) -> None:
        self._unacknowledged.clear()
        self._warned_of.clear()

    async def acknowledge(self, ids: Collection[str]) -> None:
        try:
            if ids:
                await self._client.ack(ids)
        finally:
            self._unacknowledged.difference_update(ids)
            self._warned_of.difference_update(ids)

    async def watch(
        self, check: Callable[[], Awaitable[T | None]], ids: Collection[str] | None = None
    ) -> T:
        """Call `check` until it returns a value: now, and each time that a job has news."""
        owner = self._client.owner if ids is None else None  # By default, watch the owner's jobs.
        async with aclosing(self._client.events(owner=owner)) as events:
            while (found := await check()) is None:
                async for event in events:
                    if event.type in _REPORTED_EVENTS and (ids is None or event.job.id in ids):
                        break
            return found
