"""`job_wait`, and waiting for news: until a job ends, needs input or prints a pattern."""

import asyncio
from contextlib import suppress

from supervisord_agent_client import Matches, text
from supervisord_agent_client.protocol.conversation import (
    SILENT_ENOUGH_TO_WAKE,
    Answer,
    GetNews,
    Report,
    Waited,
    WaitForJob,
)

from ...api.table import Call, handles
from ...output.search import Pattern
from ...supervision.live_job import LiveJob
from ...wait_deadline import Deadline
from .reading import read_before
from .silence import ENDS_A_WAIT, first_silent
from .turn import Turn, ends_by_itself, tool

# Characters shown of a running job's output. Few, or repeated waits would fill the model's context.
_PROGRESS_LIMIT = 2_000
_LISTED = 20
_MATCHES = 100
# Even a wait of 0 must leave a search the time to find what is there already.
_SHORTEST_SEARCH = 0.25
# How far back to look for the start of a half-read line, and for an old match.
_LONGEST_LINE = 2_000
_OLD_BYTES = 1 << 20


@handles
async def news(call: Call, op: GetNews) -> Answer:
    turn, deadline = await Turn.begin(call, op), Deadline(call.wait)
    while True:
        changed = call.daemon.inboxes.changed(call.owner)
        # List the jobs before reading the inbox, so we cannot miss a job that ends in between.
        unfinished = [live.job for live in turn.unfinished()]
        held_back = call.daemon.inboxes.held_back(call.owner)
        unread = await turn.unread(op.limit)
        jobs, more = unread.jobs, unread.total - len(unread.jobs)
        jobs += [job for job in unfinished if turn.marks.has_new_prompt(job) and job not in jobs]
        # Nobody need be held up for a result that will go to its own caller.
        is_attended = call.daemon.inboxes.is_attended
        tasks = {job.id for job in unfinished if ends_by_itself(job) and not is_attended(job.id)}
        left = tasks if op.tasks_only else unfinished
        watched = [live for live in turn.unfinished() if live.job.id in tasks and not jobs]
        silent, soonest = await first_silent(turn, watched, SILENT_ENOUGH_TO_WAKE, once=True)
        if silent and not silent.job.done:
            jobs.append(silent.job)
        if jobs or deadline.passed or (op.or_idle and not left and not held_back):
            notices = [await turn.notice(job, summary=op.summaries) for job in jobs[: op.limit]]
            return Answer(notices=notices, more_notices=more)
        await deadline.wait(changed, at_most=soonest)


@tool
async def wait(turn: Turn, op: WaitForJob) -> Waited:
    named, searches = [await turn.find(each) for each in op.ids or ()], []
    if op.until:
        pattern = await Pattern.compile("pattern", op.until)
        searches = [_Search(turn, live, pattern) for live in named or turn.unfinished()]
    deadline = Deadline(turn.call.wait)
    while True:
        jobs = named or turn.unfinished()
        watched = named or [each.live for each in searches]
        changes = [turn.daemon.inboxes.changed(turn.call.owner), *(it.changed for it in watched)]
        unfinished = [live.job for live in jobs if not live.job.done]
        if live := await _with_news(turn, jobs, are_named=bool(named)):
            if not (reader := await turn.reader(live)).job.done:
                return Waited(await reader.new())
            turn.marks.advance(reader.job, 1, "/end")
            return Waited(await reader.result(), since=await turn.since(live.job, is_awaited=True))
        can_end = any(ends_by_itself(job) and not job.paused for job in unfinished)
        if is_stalled := not unfinished or not (op.keep_waiting or can_end):
            break
        with suppress(TimeoutError):
            async with asyncio.timeout(max(_SHORTEST_SEARCH, deadline.left)):
                for search in searches:
                    if report := await search.look():
                        return Waited(report)
        if deadline.passed and sum(not live.job.done for live in jobs) == len(unfinished):
            break
        silent, soonest = await first_silent(turn, jobs, ENDS_A_WAIT, patient=op.keep_waiting)
        if silent and not silent.job.done:
            return Waited(await (await turn.reader(silent)).new(_PROGRESS_LIMIT), outcome="silent")
        await deadline.wait(*changes, at_most=soonest)
    answer = Waited(outcome="stalled" if is_stalled else "timeout", unfinished=len(unfinished))
    for search in searches[:_LISTED]:
        answer.old_matches |= await search.old_match()
    if len(jobs) == 1:
        answer.report = await (await turn.reader(jobs[0])).new(_PROGRESS_LIMIT)
    else:
        answer.jobs = await turn.described([live.job for live in jobs[:_LISTED]])
    return answer


async def _with_news(turn: Turn, jobs: list[LiveJob], *, are_named: bool) -> LiveJob | None:
    if not are_named:
        if unread := (await turn.unread(limit=1)).jobs:
            return await turn.daemon.supervisor.current(unread[0])
    elif ended := [live for live in jobs if live.job.done]:
        # A model may ask again with ids whose results it already has.
        for live in ended:
            if not turn.marks.position(live.job, "/end"):
                return live
        if len(ended) == len(jobs):
            return ended[0]
    return next((live for live in jobs if turn.marks.has_new_prompt(live.job)), None)


class _Search:
    """For lines of one job that match, and that are new to the model."""

    def __init__(self, turn: Turn, live: LiveJob, pattern: Pattern) -> None:
        self.live = live
        self._turn = turn
        self._pattern = pattern
        self._attempt = self._offset = 0

    async def look(self) -> Report | None:
        live = self.live
        if live.job.state != "running":
            return None
        if self._attempt != (attempt := live.job.attempt):
            self._attempt, self._offset = attempt, await self._start()
        found, searched_to = await self._find(self._offset, _MATCHES)
        if not found.lines:
            self._offset = found.next_offset
            live.watch("output", searched_to)
            return None
        job = (await self._turn.reader(live)).job
        if job.done:  # Its result says more.
            return None
        self._turn.marks.advance(job, found.spans[-1][1], "/until")
        return Report(job, "until", matches=found)

    async def old_match(self) -> dict[str, str]:
        if not (seen := self._seen_to()):
            return {}
        found, _ = await self._find(max(0, seen - _OLD_BYTES), 10_000)
        spans = zip(found.lines, found.spans, strict=True)
        old = [line for line, (start, _) in spans if start < seen]
        return {self.live.job.id: old[-1]} if old else {}

    async def _find(self, offset: int, limit: int) -> tuple[Matches, int]:
        mask = await self._turn.mask(self.live.job)
        return await self.live.search(self._pattern, offset, limit, mask)

    def _seen_to(self) -> int:
        marks, job = self._turn.marks, self.live.job
        return max(marks.position(job), marks.position(job, "/until"))

    async def _start(self) -> int:
        """A line that the model has read only half of is new, unless that half already matched."""
        seen = self._seen_to()
        before = await read_before(self.live, seen, _LONGEST_LINE) if seen else b""
        if not (half := before[max(before.rfind(b"\n"), before.rfind(b"\r")) + 1 :]):
            return seen
        first, _ = await self.live.search(self._pattern, seen - len(half), 1)
        return seen if first.lines == [text.plain(half)] else seen - len(half)
