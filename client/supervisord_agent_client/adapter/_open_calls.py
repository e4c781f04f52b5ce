"""Leaving a slow `shell` call open, and ending it later with its job's result.

An API refuses a result for a call that it cannot find or that has ended. So only the conversation
says which calls are open. A job whose call is not there gets a notification as usual.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from .. import AsyncClient
from ..protocol import conversation as ops
from ..protocol.conversation import Notice, Seen
from ..tools import AgentTools, ToolResult, message
from . import _formats, _native
from ._formats import Answer, Api, ToolCall
from ._native import Json

CALL_LABEL = "sva.call"
"""Each job has the id of its call under this label."""
_NO_JOB = "No job is known for this call. It may or may not have run. Check before you repeat it."


class _Wait(Struct):
    timeout_seconds: float | None = None


class OpenCalls(AgentTools):
    def __init__(self, client: AsyncClient, api: Api, **options: Any) -> None:
        super().__init__(client, **options)
        self._api = api
        self._open: dict[str, ToolCall] = {}
        self._last_results = Seen()

    def offer(self, definitions: list[Json]) -> list[Json]:
        if self._api == "anthropic":
            longest = max(1, int(self._max_wait))
            wait = {"type": "wait_20261101", "name": "wait", "max_wait_seconds": longest}
            return [*definitions, wait]
        return [each | {"async": True} if each["name"] == "shell" else each for each in definitions]

    def look_at(self, messages: Sequence[object]) -> None:
        calls = _formats.open_calls(messages)
        self._open = {call.id: call for call in calls if call.name == "shell" and not call.toolset}
        if self._last_results != Seen():  # They were not saved, so their output is still unread.
            self.withdraw(self._last_results)
            self._last_results = Seen()

    async def acknowledge(self, ids: Collection[str]) -> None:
        self._last_results = Seen()
        await super().acknowledge(ids)

    def keep_open(self, answer: Answer) -> None:
        """Only if the call's result is the end of its job, which a server's or a REPL's is not."""
        call, job = answer.call, answer.results[0].job
        is_direct = call.caller in (None, {"type": "direct"})
        is_allowed = is_direct if self._api == "anthropic" else call.is_async
        if is_allowed and call.name == "shell" and job:
            answer.stays_open = not (job.done or job.is_service or job.ready or job.pty)
        if answer.stays_open:
            self._open[call.id] = call

    async def last_results(self, but: Collection[str] = ()) -> AsyncIterator[Answer]:
        """An answer for each open call whose job has ended."""
        for call in [each for each in self._open.values() if each.id not in but]:
            labels = {CALL_LABEL: call.id}
            if not (jobs := await self._client.list(labels=labels, limit=1, without_usage=True)):
                yield Answer(call, [message(_NO_JOB, is_error=True)])
            elif jobs[0].done:
                result = await self.call("job_wait", {"job_ids": [jobs[0].id], "wait": 0})
                self._last_results.add(result.seen)
                yield Answer(call, [result])

    async def wait(self, arguments: object) -> ToolResult:
        """Anthropic's tool `wait`. The results that end the wait go with their own calls."""
        if isinstance(asked := _native.read(arguments, _Wait), ToolResult):
            return asked
        seconds, text = asked.timeout_seconds, "The wait timed out."
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds or self._max_wait, self._max_wait)):
                has_news = await self.wait_for_news(or_idle=True, tasks_only=True)
                text = "A job has news." if has_news else "No job is running that ends by itself."
        news = await self._ask(ops.GetNews(ops.NOTICES_PER_ANSWER, summaries=True))
        return self._result(news, [text])

    def _take(self, answer: ops.Answer) -> Iterable[Notice]:
        answer.notices = [
            each
            for each in answer.notices
            if not (each.job.done and each.job.labels.get(CALL_LABEL) in self._open)
        ]
        return super()._take(answer)

    @property
    def _meanwhile(self) -> str:
        return "Do not start it again: do other work or wait, and its result will follow."
