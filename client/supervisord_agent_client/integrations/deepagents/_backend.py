"""Each `execute` as a job."""

import os
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Self

from deepagents.backends.protocol import (
    ExecuteResponse,
    SandboxBackendProtocol,
)
from langgraph.runtime import ExecutionInfo

from ... import AsyncClient, Exec, OutputExpired
from ...home import StrPath
from ...hosts import Via
from ...protocol.conversation import OUTPUT_LIMIT
from ...protocol.wire import new_token
from ...tools import PlainShell, ToolResult, with_remarks
from ...units import Duration, parse_duration
from .._reply import Reply
from ._blocking import block_on
from ._caller import current_file_call, current_task, digest, key_for
from ._file_tools import FileTools

_LABELS = {"sdk": "deepagents"}
_THREAD = "sva.thread"
# deepagents' own backend keeps the program's variables, and so its API keys, from commands.
_INHERITED = ("HOME", "LANG", "PATH", "SVA_CONFIG", "SVA_HOME", "TMPDIR", "USER")
_TIMED_OUT = 124  # As from `timeout`, and from deepagents' own backend.
_PROVIDERS_OUTPUT = 90_000  # deepagents' own backend cuts output at 100,000 bytes.
_MAX_REPLIES = 10_000  # A reply is needed only until all its calls have begun.


class SvaBackend(FileTools):
    """Runs each command as a job. Cancelling a call ends only the wait, so it can be resumed."""

    def __init__(
        self,
        owner: str | None = None,
        *,
        via: SandboxBackendProtocol | Via | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        extra_env: Mapping[str, str] | None = None,
        timeout: Duration = 600.0,
        mask_secrets: bool = True,
        **client_options: Any,
    ) -> None:
        """`via` can be another backend, whose box has sva. `client_options` go to `AsyncClient`.

        Commands run in `cwd`, with `env` and `extra_env`, for `timeout` unless the model gives one.
        """
        self._timeout = parse_duration(timeout, "timeout")
        self._mask_secrets = mask_secrets
        route = _exec_of(via) if isinstance(via, SandboxBackendProtocol) else via
        self.client = AsyncClient(owner, via=route, **client_options)
        if env is None and not self.client.host:
            env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self._shell = partial(PlainShell, self.client, cwd=cwd, env=env, extra_env=extra_env)
        self._replies = OrderedDict[str, Reply]()
        """By checkpoint, those that follow an interruption. Their calls share what they found."""

    @property
    def id(self) -> str:
        return f"sva:{self.client.owner}@{self.client.host or 'localhost'}"

    def close(self) -> None:
        """Close the connection. Jobs keep running."""
        block_on(self.client.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return block_on(self.aexecute(command, timeout=timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:  # noqa: ASYNC109
        """Inside a graph, the command has a key and its output is made fit for a model."""
        task, file_call = current_task(), current_file_call.get()
        is_for_the_model = task is not None and file_call is None
        limit = self._timeout if timeout is None else timeout or None  # 0 means no limit.
        masks = self._mask_secrets and is_for_the_model
        shell = self._shell(mask_secrets=masks, shell_timeout=None)
        reply = await self._reply_of(task if is_for_the_model else None)
        with key_for(task, file_call.request if file_call else command) as key, reply.answering():
            result = await reply.run(shell, command, key, limit)
            news, ended = await reply.news(shell)
            response = await self._response(with_remarks(result, news), is_for_the_model)
            if is_for_the_model:
                ended |= await self._abandoned()
            await shell.acknowledge(reply.told | ended)
        if file_call:
            file_call.job = result.job
        return response

    async def _reply_of(self, task: ExecutionInfo | None) -> Reply:
        if task is None or task.thread_id is None:  # There is no conversation to look back on.
            return Reply(self.client, new_token(), _LABELS, is_ordered=False)
        labels = _LABELS | {_THREAD: digest(str(task.thread_id))}
        reply = Reply(self.client, task.checkpoint_id, labels, is_ordered=False)
        # A subagent has a context of its own, so it must leave the news to the main agent.
        reply.gives_news = task.checkpoint_ns.count("tools:") <= 1
        await reply.look_back(labels)
        if reply.interrupted:
            self._replies.setdefault(task.checkpoint_id, reply)
        if len(self._replies) > _MAX_REPLIES:
            self._replies.popitem(last=False)
        return self._replies.get(task.checkpoint_id, reply)

    async def _abandoned(self) -> set[str]:
        """Unread results that belong to no thread. They would keep the box busy.

        To acknowledge them loses nothing, because a resume finds them by their keys.
        """
        unread = await self.client.list(labels=_LABELS, unread=True)
        return {job.id for job in unread if _THREAD not in job.labels}

    async def _response(self, result: ToolResult, is_for_the_model: bool) -> ExecuteResponse:
        output, note = (str(result.structured.get(part, "")) for part in ("tail", "message"))
        if (job := result.job) is None:
            return ExecuteResponse(f"Error: {note}", exit_code=1)
        is_cut = job.output_bytes > OUTPUT_LIMIT
        if not is_for_the_model:
            exact = bytearray()
            with suppress(OutputExpired):
                async for chunk in self.client.follow(job.id):
                    exact += chunk
            output, note = exact.decode(errors="replace"), job.reason or ""
            is_cut = len(exact) < job.output_bytes
        # A job that was stopped may have exited with 0, which deepagents would call a success.
        exit_code = {"timed_out": _TIMED_OUT, "cancelled": None}.get(job.state, job.exit_code)
        return ExecuteResponse(f"{output}\n[{note}]" if note else output, exit_code, is_cut)


def _exec_of(provider: SandboxBackendProtocol) -> Exec:
    def run(command: str) -> str:
        return provider.execute(command).output

    return Exec(run, name=provider.id, max_output=_PROVIDERS_OUTPUT)
