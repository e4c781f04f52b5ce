"""An executor for the `ShellTool` of openai-agents, whose commands run once.

agent = Agent("assistant", tools=[ShellTool(executor=SvaExecutor("chat-42"))])

A call's id is its key. But the SDK saves a reply only with all its results, so after a crash the
model asks again under new ids. `Reply` gives those calls the interrupted runs.
"""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

from .. import AsyncClient, Job, Unavailable
from ..platforms import missing_extra
from ..tools import PlainShell, ToolResult, message, native, with_remarks
from ._reply import Reply

try:
    from agents import ShellCallOutcome, ShellCommandOutput, ShellCommandRequest, ShellResult
except ModuleNotFoundError:
    raise missing_extra("openai-agents") from None

History = Sequence[Any]

_LABELS = {"sdk": "openai-agents"}
_INPUT = "sva.input"
"""The label that says where in the conversation a job's run began."""
_OUTAGE = "The box did not answer, so this may have started. If you send it again, it runs once."


class SvaExecutor:
    def __init__(
        self, conversation: str, client: AsyncClient | None = None, **options: Any
    ) -> None:
        """The jobs belong to the owner `conversation`. `options` are those of `AgentTools`."""
        self._client = (client or AsyncClient()).for_owner(conversation)
        self._shell = PlainShell(self._client, **options)
        self._latest: tuple[object, Reply] | None = None
        """The model's latest reply, after its run and its number in that run."""
        self._heard: set[str] = set()
        """The jobs whose ends the model has heard of."""

    async def __call__(self, request: ShellCommandRequest) -> ShellResult:
        call = native.read(request.data.raw or request.data, native.ShellCall)
        try:
            results = [call] if isinstance(call, ToolResult) else await self._answer(request, call)
        except Unavailable:  # The SDK would give it to the model as the command's own failure.
            self._latest = None  # So that the next call finds what this one started.
            results = [message(_OUTAGE)] * len(request.data.action.commands)
        return ShellResult([*map(_output, request.data.action.commands, results)])

    async def _answer(
        self, request: ShellCommandRequest, call: native.ShellCall
    ) -> list[ToolResult]:
        reply = await self._reply_of(request)
        results: list[ToolResult] = []
        with reply.answering():
            try:
                run = partial(reply.run, self._shell)
                await native.shell_call(run, call, _key(request), results)
            except asyncio.CancelledError:  # The SDK drops the results of the earlier calls too.
                self._heard -= reply.told
                raise
            news, ended = await reply.news(self._shell)
            results[0] = with_remarks(results[0], news)
            if length := call.action.max_output_length:
                results = await self._shell.fit(results, length)
            outputs = map(native.command_output, results)
            if not length or sum(len(it["stdout"] + it["stderr"]) for it in outputs) <= length:
                reply.told |= ended  # Or the SDK cuts the news.
            self._heard |= reply.told
            # Until now, a crash would have left each of these for the next reply to find.
            with suppress(Unavailable):  # The next reply tries again.
                await self._shell.acknowledge(reply.told)
        return results

    async def _reply_of(self, request: ShellCommandRequest) -> Reply:
        run = request.ctx_wrapper
        if self._latest and self._latest[0] == (run, run.usage.requests):
            return self._latest[1]
        reply = Reply(self._client, uuid4().hex, _LABELS | {_INPUT: _mark(run.turn_input)})
        await reply.look_back(_LABELS, self._heard, partial(_is_forgotten, run.turn_input))
        self._latest = (run, run.usage.requests), reply
        return reply


def _is_forgotten(history: History, job: Job) -> bool:
    """Whether a session has saved the input of the job's run, but not the job's reply."""
    length = int(job.labels[_INPUT].partition("/")[0])
    if length >= len(history) or _mark(history[:length]) != job.labels[_INPUT]:
        return False
    saved = [it for it in history[length:] if it.get("role") in (None, "assistant")]
    if saved and saved[-1].get("role"):  # The run got as far as its answer.
        return False
    calls = [
        f"shell_call/{id}/{use}/" for id, uses in _uses(history).items() for use in range(uses)
    ]
    return not job.key.startswith(tuple(calls))


def _mark(history: History) -> str:
    return f"{len(history)}/{_digest(history[-1:])}"


def _key(request: ShellCommandRequest) -> str:
    """Some models give every call the same id, so the key also counts its earlier uses."""
    id, uses = request.data.call_id, _uses(request.ctx_wrapper.turn_input)
    return f"shell_call/{id}/{uses[id]}/{_digest(request.data.action.commands)}"


def _uses(history: History) -> Counter[str]:
    return Counter(it.get("call_id") for it in history if it.get("type") == "shell_call_output")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _output(command: str, result: ToolResult) -> ShellCommandOutput:
    entry = native.command_output(result)
    outcome = ShellCallOutcome(**entry["outcome"])
    return ShellCommandOutput(entry["stdout"], entry["stderr"], outcome, command)
