"""`job_wait`: one call that returns on an ending, a prompt or a pattern."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from .._async import AsyncClient
from ..records import Job
from ._news import News
from ._reading import Reader, as_text
from ._results import ToolResult, job_result, listing, message

T = TypeVar("T")

_PROGRESS_LIMIT = 2_000
"""Characters of a running job's output, which a long wait would otherwise pile up in a context."""
_LISTED = 20


class Waiter:
    def __init__(self, client: AsyncClient, news: News, reader: Reader) -> None:
        self._client = client
        self._news = news
        self._reader = reader
        self._matched_to: dict[tuple[str, int, str], int] = {}

    async def wait(self, names: list[str] | None, seconds: float, until: str | None) -> ToolResult:
        jobs = await self._jobs(names)
        ids = [job.id for job in jobs] if names else None
        waits = [self._match(job, until, None) for job in jobs] if until else []

        async def look() -> Job | ToolResult | None:
            return await self._look(ids, patient=until is not None)

        found = await _first([*waits, self._news.watch(look, ids)], seconds) or await look()
        if isinstance(found, ToolResult):
            return found
        if found is not None:
            job = await self._client.get(found.id)
            return self._reader.tail(job) if job.done else await self._reader.new(job)
        return await self._still_going(await self._jobs(ids), until)

    async def _jobs(self, names: list[str] | None) -> list[Job]:
        if names is None:
            return await self._news.unfinished()
        return [await self._client.get(name) for name in names]

    async def _look(self, ids: list[str] | None, *, patient: bool) -> Job | ToolResult | None:
        """The job with news, or the reason why no news can come."""
        jobs = await self._jobs(ids)
        # The inbox comes second, so that a job which ends in between is in one of the two.
        ended = [job for job in jobs if job.done] if ids else await self._news.endings()
        if news := ended or list(filter(self._news.has_new_prompt, jobs)):
            return news[0]
        if not jobs:
            return message("You have no running job and no unread result: nothing to wait for.")
        if ids or patient or any(job.kind == "task" and not job.needs_input for job in jobs):
            return None
        return message(
            f"None of your jobs will end by itself:\n{listing(jobs[:_LISTED])}\n"
            "To wait for one anyway, name it in job_ids."
        )

    async def _match(self, job: Job, pattern: str, seconds: float | None) -> ToolResult | None:
        mark = (job.id, job.attempt, pattern)
        offset = self._matched_to.get(mark, 0)
        found = await self._client.search(job.id, pattern, offset, limit=1, wait=seconds)
        job = await self._client.get(job.id)
        if job.done or not found.lines:
            return None
        self._matched_to[mark] = max(found.next_offset, job.output_bytes)
        return job_result(job, as_text(found.lines), f"That line matches {pattern!r}.")

    async def _still_going(self, jobs: list[Job], until: str | None) -> ToolResult:
        remarks = [f"No new line matches {until!r} yet."] if until else []
        if len(jobs) == 1:
            job = await self._client.get(jobs[0].id)
            return await self._reader.new(job, *remarks, limit=_PROGRESS_LIMIT)
        advice = "Do not start them again: call job_wait, or do other work."
        lines = [f"{len(jobs)} jobs are STILL RUNNING:", listing(jobs[:_LISTED]), *remarks, advice]
        return message("\n".join(lines))


async def _first(waits: Iterable[Coroutine[Any, Any, T | None]], seconds: float) -> T | None:
    """The first result other than `None` that comes in time."""
    tasks = [asyncio.create_task(each) for each in waits]
    try:
        # Even no wait at all must leave time to find what is there already.
        for finished in asyncio.as_completed(tasks, timeout=max(seconds, 0.25)):
            if (result := await finished) is not None:
                return result
    except TimeoutError:
        pass
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return None
