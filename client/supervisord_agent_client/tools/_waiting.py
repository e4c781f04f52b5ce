"""`job_wait`: one call that returns when a job ends, needs input or prints a pattern."""

import asyncio
from collections.abc import Coroutine, Iterable
from functools import partial
from typing import Any, NamedTuple

from .. import AsyncClient
from ..protocol.records import Job, Matches
from ..text import plain, shorten
from ._definitions import JobWait
from ._reading import Reader, as_text
from ._results import ToolResult, job_result, listing, message
from ._unread import Unread, ends_by_itself

# Characters shown of a running job's output. Few, or repeated waits would fill the model's context.
_PROGRESS_LIMIT = 2_000
_LISTED = 20
# Even a wait of 0 must leave a search the time to find what is there already.
_SHORTEST_WAIT = 0.25
# How far back to look for the start of a half-read line, and for an old match.
_LONGEST_LINE = 2_000
_OLD_BYTES = 1 << 20


class _Match(NamedTuple):
    job: Job
    pattern: str
    found: Matches


class _Stalled(NamedTuple):
    """These jobs will not end or show a new prompt unless somebody acts."""

    jobs: list[Job]


_Finding = Job | _Match | _Stalled


class Waiter:
    def __init__(
        self, client: AsyncClient, unread: Unread, reader: Reader, max_wait: float
    ) -> None:
        self._client = client
        self._unread = unread
        self._reader = reader
        self._max_wait = max_wait
        self._returned: set[str] = set()

    async def wait(self, asked: JobWait) -> ToolResult:
        seconds = self._max_wait if asked.wait is None else min(asked.wait, self._max_wait)
        jobs = await self._jobs(asked.job_ids)
        ids = [job.id for job in jobs] if asked.job_ids else None
        check = partial(self._check, ids, keep_waiting=bool(asked.until or asked.wait))
        # These tasks race, so they change no state. Only the winner's finding is recorded, below.
        searches = [self._search(job, asked.until) for job in jobs] if asked.until else []
        match await _first([*searches, self._unread.watch(check, ids)], seconds) or await check():
            case Job(id=job_id):
                job = await self._client.get(job_id)
                if not job.done:
                    return await self._reader.new(job)
                self._returned.add(job.id)
                return await self._reader.result(job)
            case _Match(job, pattern, found):
                end = found.spans[-1][1] if found.spans else found.next_offset
                self._reader.peeked_to.advance(job, end)
                remarks = [f"Those lines match {pattern!r}, oldest first."]
                if len(found.lines) == 1:
                    remarks = [f"That line matches {pattern!r}."]
                if found.more:
                    remarks.append("Later output is not searched yet: ask again.")
                return job_result(job, as_text(found.lines), *remarks)
            case _Stalled([]):
                return message("You have no running job and no unread result: nothing to wait for.")
            case _Stalled(jobs):
                return await self._report(
                    jobs,
                    "Nothing here will end by itself. To wait all the same, as for a person to "
                    "type, call job_wait with `wait`.",
                )
            case _:
                jobs = await self._jobs(ids)
                remarks = await self._no_match(jobs, asked.until) if asked.until else []
                return await self._report(jobs, *remarks)

    async def _jobs(self, names: list[str] | None) -> list[Job]:
        if names is None:
            return await self._unread.unfinished()
        return [await self._client.get(name) for name in names]

    async def _check(self, ids: list[str] | None, *, keep_waiting: bool) -> _Finding | None:
        jobs = await self._jobs(ids)
        unfinished = [job for job in jobs if not job.done]
        if ids is None:
            # Read the inbox after listing the jobs, so we cannot miss a job that ends in between.
            ended = (await self._unread.results(limit=1)).jobs
        else:  # A model may ask again with ids whose results it already has.
            ended = [job for job in jobs if job.done and job.id not in self._returned]
        if unread := ended or list(filter(self._unread.has_new_prompt, unfinished)):
            return unread[0]
        if not unfinished:
            return jobs[0] if jobs else _Stalled([])
        can_end = any(ends_by_itself(job) and not job.paused for job in unfinished)
        return None if keep_waiting or can_end else _Stalled(unfinished)

    async def _search(self, job: Job, pattern: str) -> _Finding | None:
        offset = await self._news_start(job, pattern)
        found = await self._client.search(job.id, pattern, offset, wait=None)
        job = await self._client.get(job.id)
        return _Match(job, pattern, found) if found.lines and not job.done else None

    def _seen_to(self, job: Job) -> int:
        return max(self._reader.read_to.of(job), self._reader.peeked_to.of(job))

    async def _news_start(self, job: Job, pattern: str) -> int:
        """The offset from which a match is new to the model.

        A line that it has read only half of counts as new, unless that half already matched.
        """
        if not (seen := self._seen_to(job)):
            return 0
        before = await self._client.read(
            job.id, max(0, seen - _LONGEST_LINE), min(seen, _LONGEST_LINE)
        )
        half = before[max(before.rfind(b"\n"), before.rfind(b"\r")) + 1 :]
        if not half or before.next_offset != seen:
            return seen
        first = await self._client.search(job.id, pattern, seen - len(half), limit=1)
        return seen if first.lines == [plain(half)] else seen - len(half)

    async def _no_match(self, jobs: list[Job], pattern: str) -> list[str]:
        remarks = [f"No new line matches {pattern!r} yet."]
        for job in jobs[:_LISTED]:
            if not (seen := self._seen_to(job)):
                continue
            found = await self._client.search(job.id, pattern, max(0, seen - _OLD_BYTES), 10_000)
            spans = zip(found.lines, found.spans, strict=False)  # An older daemon sends none.
            if old := [line for line, (start, _) in spans if start < seen]:
                remarks.append(
                    f"Job {job.id} has only an OLD match, printed before your last read: "
                    f"{shorten(old[-1], 200)!r}."
                )
        return remarks

    async def _report(self, jobs: list[Job], *remarks: str) -> ToolResult:
        if len(jobs) == 1:
            job = await self._client.get(jobs[0].id)
            return await self._reader.new(job, *remarks, limit=_PROGRESS_LIMIT)
        running = sum(not job.done for job in jobs)
        headline = f"{running} {'job is' if running == 1 else 'jobs are'} STILL RUNNING."
        advice = remarks or ["Do not start them again: call job_wait, or do other work."]
        return message("\n".join([headline, listing(jobs[:_LISTED]), *advice]))


async def _first(
    waits: Iterable[Coroutine[Any, Any, _Finding | None]], seconds: float
) -> _Finding | None:
    """The first result other than `None` that comes in time."""
    tasks = [asyncio.create_task(each) for each in waits]
    try:
        for finished in asyncio.as_completed(tasks, timeout=max(seconds, _SHORTEST_WAIT)):
            if (result := await finished) is not None:
                return result
    except TimeoutError:
        pass
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return None
