"""Leaving a slow `shell` call open, and ending it later with its job's result.

An API refuses a result for a call that it cannot find or that has ended. So only the conversation
says which calls are open. A job whose call is not there gets a notification as usual.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from .. import AsyncClient
from ..protocol import conversation as ops
from ..protocol.conversation import Notice, Seen
from ..protocol.records import UNFINISHED_STATES
from ..tools import AgentTools, ToolResult, native
from ..tools.native import Json
from . import _formats
from ._formats import Answer, Api, ToolCall


class _Wait(Struct):
    timeout_seconds: float = math.inf


class OpenCalls(AgentTools):
    def __init__(self, client: AsyncClient, api: Api, **options: Any) -> None:
        super().__init__(client, **options)
        self._api = api
        self._open: dict[str, ToolCall] = {}
        """By the id of their job."""
        self._last_results = Seen()

    def offer(self, definitions: list[Json]) -> list[Json]:
        if self._api == "anthropic":
            longest = max(1, int(self._max_wait))
            wait = {"type": "wait_20261101", "name": "wait", "max_wait_seconds": longest}
            return [*definitions, wait]
        return [each | {"async": True} if each["name"] == "shell" else each for each in definitions]

    def look_at(self, messages: Sequence[object]) -> None:
        self._open = _formats.open_calls(messages)
        if self._last_results != Seen():  # They were not saved, so their output is still unread.
            self.withdraw(self._last_results)
            self._last_results = Seen()

    async def acknowledge(self, ids: Collection[str]) -> None:
        self._last_results = Seen()
        await super().acknowledge(ids)

    def keep_open(self, answer: Answer) -> None:
        """Only if the call's result is the end of its job, which a server's or a REPL's is not."""
        call, job = answer.call, answer.results[0].job
        is_allowed = call.caller in (None, {"type": "direct"}) and (
            self._api == "anthropic" or call.is_async
        )
        is_task = job and not (job.done or job.is_service or job.ready or job.pty)
        if is_allowed and call.name == "shell" and job and is_task:
            answer.open_until = job.id
            self._open[job.id] = call

    async def last_results(self, unsent: Iterable[Answer] = ()) -> AsyncIterator[Answer]:
        """An answer for each open call whose job has ended. It replaces one that is `unsent`."""
        handles = {answer.open_until: answer.results[0] for answer in unsent if answer.open_until}
        for job_id in await self._ended():
            if handle := handles.get(job_id):
                self.withdraw(handle.seen)
            result = await self.call("job_wait", {"job_ids": [job_id], "wait": 0})
            self._last_results.add(result.seen)
            yield Answer(self._open.pop(job_id), [result])

    async def _ended(self) -> list[str]:
        """The inbox would not tell, because `job_wait` or another client may have read a result."""
        if not self._open:
            return []
        unfinished = await self._client.list(
            UNFINISHED_STATES, ids=self._open, limit=len(self._open), without_usage=True
        )
        return [id for id in self._open if id not in {job.id for job in unfinished}]

    async def wait_for_news(self, *, or_idle: bool = False, tasks_only: bool = False) -> bool:
        return bool(
            await self._ended()
            or await super().wait_for_news(or_idle=or_idle, tasks_only=tasks_only)
            or await self._ended()
        )

    async def wait(self, arguments: object) -> ToolResult:
        """Anthropic's tool `wait`. The results that end the wait go with their own calls."""
        if isinstance(asked := native.read(arguments, _Wait), ToolResult):
            return asked
        seconds, text = min(asked.timeout_seconds, self._max_wait), "The wait timed out."
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                has_news = await self.wait_for_news(or_idle=True, tasks_only=True)
                text = "A job has news." if has_news else "No job is running that ends by itself."
        news = await self._ask(ops.GetNews(ops.NOTICES_PER_ANSWER, summaries=True))
        return self._result(news, [text])

    def _take(self, answer: ops.Answer) -> Iterable[Notice]:
        answer.notices = [
            each for each in answer.notices if not (each.job.done and each.job.id in self._open)
        ]
        return super()._take(answer)

    @property
    def _meanwhile(self) -> str:
        return "Do not start it again: do other work or wait, and its result will follow."
