"""An executor for the `ShellTool` of openai-agents, whose commands run once.

agent = Agent("assistant", tools=[ShellTool(executor=SvaExecutor("chat-42"))])

A call's id is its key. But the SDK saves a reply only with all its results, so after a crash the
model asks again under new ids. The commands that the interrupted reply had started get those runs.
"""

import asyncio
import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4

from .. import AsyncClient, Job, Unavailable
from ..platforms import missing_extra
from ..protocol.records import UNFINISHED_STATES
from ..text import one_line, shorten
from ..tools import PlainShell, ToolResult, message, native, with_remarks

try:
    from agents import ShellCallOutcome, ShellCommandOutput, ShellCommandRequest, ShellResult
except ModuleNotFoundError:
    raise missing_extra("openai-agents") from None

_REPLY = "sva.reply"
"""The label that the jobs of one reply share."""
_RAN_BEFORE = "An interrupted call had started this command, so this is the result of that run."
_NOT_AGAIN = "Not run, because it has run already. To run it anew, send it again."
_OUTAGE = "The box did not answer, so this may have started. If you send it again, it runs once."

_awaited: list[str] = []
"""The ids of the replies and jobs that this process is waiting for, in any executor."""


@dataclass
class _Reply:
    """One reply of the model, which can have several calls."""

    place: tuple[object, int]
    interrupted: list[Job]
    """Jobs of earlier replies that the model has no result of, oldest first."""
    follows_other_work: bool
    """Whether a command has started since those, and may have changed their input."""
    id: str = field(default_factory=lambda: uuid4().hex)
    told: set[str] = field(default_factory=set)
    """The jobs whose ends its calls have reported."""


class SvaExecutor:
    def __init__(
        self, conversation: str, client: AsyncClient | None = None, **options: Any
    ) -> None:
        """The jobs belong to the owner `conversation`. `options` are those of `AgentTools`."""
        self._client = (client or AsyncClient()).for_owner(conversation)
        self._shell = PlainShell(self._client, **options)
        self._reply: _Reply | None = None
        self._told: set[str] = set()
        """The jobs whose ends the model has heard of."""

    async def __call__(self, request: ShellCommandRequest) -> ShellResult:
        call = native.read(request.data.raw or request.data, native.ShellCall)
        try:
            results = [call] if isinstance(call, ToolResult) else await self._answer(request, call)
        except Unavailable:  # The SDK would give it to the model as the command's own failure.
            self._reply = None  # So that the next call finds what this one started.
            results = [message(_OUTAGE)] * len(request.data.action.commands)
        return ShellResult([*map(_output, request.data.action.commands, results)])

    async def _answer(
        self, request: ShellCommandRequest, call: native.ShellCall
    ) -> list[ToolResult]:
        place = request.ctx_wrapper, request.ctx_wrapper.usage.requests
        if (reply := self._reply) is None or reply.place != place:
            reply = self._reply = await self._begin(place)
        awaited = [reply.id, *(job.id for job in reply.interrupted)]
        results: list[ToolResult] = []
        _awaited.extend(awaited)
        try:
            await native.shell_call(partial(self._run, reply), call, _key(request), results)
        except asyncio.CancelledError:  # The SDK drops the results of the reply's earlier calls.
            self._told -= reply.told
            raise
        finally:
            for id in awaited:
                _awaited.remove(id)
        news = [await self._news_of(job) for job in reply.interrupted]
        results[0] = with_remarks(results[0], news)
        if length := call.action.max_output_length:
            results = await self._shell.fit(results, length)
        entries = map(native.command_output, results)
        if not length or sum(len(each["stdout"] + each["stderr"]) for each in entries) <= length:
            reply.told |= {job.id for job in reply.interrupted if job.done}  # Or the SDK cuts it.
        reply.told |= {id for result in results for id in result.endings}
        self._told |= reply.told
        # Until now, a crash would have left each of these for the next reply to find.
        with suppress(Unavailable):  # `_begin` tries again.
            await self._shell.acknowledge(reply.told)
        return results

    async def _run(
        self, reply: _Reply, command: str, key: str, time_limit: float | None
    ) -> ToolResult:
        if runs := [job for job in reply.interrupted if job.command == command]:
            oldest, newest = runs[0], runs[-1]
            if newest.done and reply.follows_other_work:
                reply.told |= {job.id for job in runs}
                return message(_NOT_AGAIN)
            if not (await self._client.wait(newest.id, time_limit)).done:
                await self._client.cancel(newest.id, reason="It ran past this call's time limit.")
            reply.interrupted.remove(oldest)  # Each run stands in for one request.
            reply.told |= {oldest.id, newest.id}
            if result := await self._shell.recover(newest.key):
                return with_remarks(result, [_RAN_BEFORE])
        reply.follows_other_work = True
        labels = {_REPLY: reply.id}
        return await self._shell.run(command, key=key, labels=labels, time_limit=time_limit)

    async def _begin(self, place: tuple[object, int]) -> _Reply:
        async def find(**filters: Any) -> dict[str, Job]:
            jobs = await self._client.list(without_usage=True, **filters)
            ours = [job for job in jobs if _REPLY in job.labels]
            return {it.id: it for it in ours if {it.id, it.labels[_REPLY]}.isdisjoint(_awaited)}

        jobs = await find(state=UNFINISHED_STATES) | await find(unread=True)
        await self._shell.acknowledge(jobs.keys() & self._told)
        newest = await find(limit=1) if jobs else {}
        latest_reply = [jobs[id].labels[_REPLY] for id in newest if id in jobs.keys() - self._told]
        if latest_reply:  # The results of its earlier calls were lost with it.
            jobs |= await find(labels={_REPLY: latest_reply[0]})
        interrupted = [job for job in jobs.values() if job.id not in self._told]
        return _Reply(place, sorted(interrupted, key=lambda job: job.created_at), not latest_reply)

    async def _news_of(self, job: Job) -> str:
        command = shorten(one_line(await self._shell.mask(job.command)), 200)
        start = f"An interrupted call had started `{command}`."
        if not job.done:
            return f"{start} It is still running. To wait for its result, send the same command."
        code = "" if job.exit_code is None else f" with exit code {job.exit_code}"
        return f"{start} It ended as {job.state}{code}, and its output is in {job.dir}/output."


def _key(request: ShellCommandRequest) -> str:
    """Some models give every call the same id, so the key also counts its earlier uses."""
    id, earlier = request.data.call_id, request.ctx_wrapper.turn_input
    uses = sum(
        item.get("type") == "shell_call_output" and item.get("call_id") == id for item in earlier
    )
    digest = hashlib.sha256(ascii(request.data.action.commands).encode()).hexdigest()[:12]
    return f"shell_call/{id}/{uses}/{digest}"


def _output(command: str, result: ToolResult) -> ShellCommandOutput:
    entry = native.command_output(result)
    outcome = ShellCallOutcome(**entry["outcome"])
    return ShellCommandOutput(entry["stdout"], entry["stderr"], outcome, command)
