"""What the live view knows about the jobs, kept fresh by events."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import aclosing

from msgspec.structs import replace

from supervisord_agent_client import AsyncClient, Job, NotFound
from supervisord_agent_client.protocol.records import UNFINISHED_STATES

from ..display import phrases

_FINISHED_KEPT = 200
_UNFINISHED_KEPT = 20_000
_MEASURE_EVERY = 1.9  # Just under two of the app's clock ticks, so every other tick.


class Board:
    def __init__(self, client: AsyncClient, only_owner: str | None) -> None:
        self._client = client
        self._only_owner = only_owner
        self._next_measure = 0.0
        self.jobs: dict[str, Job] = {}
        """By id. Once `measure` has fetched a job, its `tail` holds only the last line."""

    async def follow_events(self, changed: Callable[[], object]) -> None:
        everyone = self._only_owner is None
        async with aclosing(self._client.events(owner=self._only_owner)) as events:
            # List after subscribing, so that no change is missed.
            newest = await self._client.list(all_owners=everyone, limit=_FINISHED_KEPT)
            unfinished = await self._client.list(
                UNFINISHED_STATES, all_owners=everyone, limit=_UNFINISHED_KEPT
            )
            self.jobs = {job.id: job for job in newest + unfinished}
            changed()
            async for event in events:
                self.jobs[event.job.id] = event.job
                changed()

    def ordered(self) -> list[Job]:
        """Running jobs, queued ones, and then the latest results. Older results are forgotten."""
        unfinished = [job for job in self.jobs.values() if not job.done]
        unfinished.sort(key=lambda job: (job.state == "queued", job.created_at))
        finished = [job for job in self.jobs.values() if job.done]
        finished.sort(key=lambda job: job.finished_at or "", reverse=True)
        for job in finished[_FINISHED_KEPT:]:
            del self.jobs[job.id]
        return unfinished + finished[:_FINISHED_KEPT]

    async def measure(self, jobs: Iterable[Job]) -> None:
        """Fetch what events do not carry: usage, the last line, and what a queued job waits for.

        A finished job is fetched once, so an idle daemon gets no requests.
        """
        if due := time.monotonic() >= self._next_measure:
            self._next_measure = time.monotonic() + _MEASURE_EVERY
        stale = (job for job in jobs if job.tail is None or (due and not job.done))
        await asyncio.gather(*map(self._measure, stale))

    async def _measure(self, job: Job) -> None:
        try:
            fresh = await self._client.get(job.id)
        except NotFound:  # Clean-up has removed the job.
            fresh = job
        if self.jobs.get(job.id) is job:  # Do not overwrite an event, which may be newer.
            self.jobs[job.id] = replace(fresh, tail=phrases.last_line(fresh.tail or ""))
