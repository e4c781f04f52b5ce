"""An executor for the `ShellTool` of openai-agents, whose commands run once.

agent = Agent("assistant", tools=[ShellTool(executor=SvaExecutor(session))])

A call's id is its key. But the SDK saves a reply only with all its results, so after a crash the
model asks again under new ids. `Reply` gives those calls the interrupted runs.
"""

import asyncio
import hashlib
import json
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
    from agents import (
        Session,
        ShellCallOutcome,
        ShellCommandOutput,
        ShellCommandRequest,
        ShellResult,
    )
except ModuleNotFoundError:
    raise missing_extra("openai-agents") from None

History = Sequence[Any]

_LABELS = {"sva.sdk": "openai-agents"}
_SAVED = "sva.saved"
"""The label that says how far the session went when a job began."""
_INPUT_ROLES = ("user", "system", "developer")
_OUTAGE = "The box did not answer, so this may have started. If you send it again, it runs once."


class SvaExecutor:
    def __init__(
        self, conversation: Session | str, client: AsyncClient | None = None, **options: Any
    ) -> None:
        """`conversation` is the runs' session, whose id owns the jobs, or just an owner's name.

        `options` are those of `AgentTools`.
        """
        self._session = None if isinstance(conversation, str) else conversation
        owner = conversation if isinstance(conversation, str) else conversation.session_id
        self._client = (client or AsyncClient()).for_owner(owner)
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
        saved: History = await self._session.get_items() if self._session else []
        # A session that ends in an answer has no run in progress, so this run is not its own.
        is_saving = saved and saved[-1].get("role") != "assistant"
        labels = _LABELS | ({_SAVED: _mark(saved)} if is_saving else {})
        reply = Reply(self._client, uuid4().hex, labels, is_ordered=True)
        await reply.look_back(_LABELS, self._heard, partial(_is_lost, saved) if saved else None)
        self._latest = (run, run.usage.requests), reply
        return reply


def _is_lost(saved: History, job: Job) -> bool:
    """Whether the session has the input of a new run in the place where the job's reply belongs."""
    mark = job.labels.get(_SAVED, "0/")
    length = int(mark.partition("/")[0])
    has_gone_on = length < len(saved) and _mark(saved[:length]) == mark
    return has_gone_on and saved[length].get("role") in _INPUT_ROLES


def _mark(history: History) -> str:
    return f"{len(history)}/{_digest(history[-1:])}"


def _key(request: ShellCommandRequest) -> str:
    """Some models give every call the same id, so the key also counts its earlier uses."""
    id, earlier = request.data.call_id, request.ctx_wrapper.turn_input
    uses = sum(
        item.get("type") == "shell_call_output" and item.get("call_id") == id for item in earlier
    )
    return f"shell_call/{id}/{uses}/{_digest(request.data.action.commands)}"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _output(command: str, result: ToolResult) -> ShellCommandOutput:
    entry = native.command_output(result)
    outcome = ShellCallOutcome(**entry["outcome"])
    return ShellCommandOutput(entry["stdout"], entry["stderr"], outcome, command)
