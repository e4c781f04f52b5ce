"""What the model has not been shown yet: its owner's results, and prompts that jobs wait at."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import aclosing
from typing import Protocol, TypeVar

from .. import AsyncClient
from ..records import UNFINISHED_STATES, EventType, InboxHead, Job

T = TypeVar("T")

_REPORTED_EVENTS: tuple[EventType, ...] = ("job.finished", "job.needs_input")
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

    async def results(self, limit: int | None, first: str | None = None) -> InboxHead:
        """The finished jobs that have not been reported, in finishing order."""
        limit = _EVERYTHING if limit is None else limit
        while True:
            head = await self._client.peek_inbox(limit, but=set(self._unacknowledged), first=first)
            if self._unacknowledged.isdisjoint(job.id for job in head.jobs):
                return head  # Otherwise, another call has reported one of them meanwhile.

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
                unread_ids.append(job.id)
            elif job.needs_input:
                self._prompts[job.id] = job.prompts
        self._unacknowledged.update(unread_ids)
        return tuple(unread_ids)

    def forget_unacknowledged(self) -> None:
        self._unacknowledged.clear()

    async def acknowledge(self, ids: Collection[str]) -> None:
        try:
            if ids:
                await self._client.ack(ids)
        finally:
            self._unacknowledged.difference_update(ids)

    async def watch(
        self, check: Callable[[], Awaitable[T | None]], ids: Collection[str] | None = None
    ) -> T:
        """Call `check` until it returns a value: now, and each time a job ends or needs input."""
        owner = self._client.owner if ids is None else None  # By default, watch the owner's jobs.
        async with aclosing(self._client.events(owner=owner)) as events:
            while (found := await check()) is None:
                async for event in events:
                    if event.type in _REPORTED_EVENTS and (ids is None or event.job.id in ids):
                        break
            return found
