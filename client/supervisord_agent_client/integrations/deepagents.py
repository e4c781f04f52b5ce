"""A deepagents backend whose commands run once, also when the agent is killed and resumed.

agent = create_deep_agent(model, backend=SvaBackend(), checkpointer=checkpointer)

The keys come from LangGraph's current task, and not from a middleware. So there is none to forget,
and subagents, which do not get their parent's middleware, have keys too.
"""

import asyncio
import errno
import hashlib
import inspect
import os
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from pathlib import PurePosixPath
from typing import Any, Self, TypeVar, cast

from .. import AsyncClient, Exec, Job, OutputExpired
from ..home import StrPath
from ..hosts import Via
from ..platforms import missing_extra
from ..protocol.conversation import OUTPUT_LIMIT, refuse_masks
from ..protocol.errors import Invalid
from ..protocol.wire import new_token
from ..tools import PlainShell, ToolResult, with_remarks
from ..units import Duration, parse_duration
from ._reply import Reply

try:
    from deepagents.backends.protocol import (
        EditResult,
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
        GrepResult,
        ReadResult,
        SandboxBackendProtocol,
        WriteResult,
    )
    from deepagents.backends.sandbox import BaseSandbox
    from langgraph.runtime import ExecutionInfo, get_runtime
except ModuleNotFoundError:
    raise missing_extra("deepagents") from None

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

_LABELS = {"sdk": "deepagents"}
_THREAD = "sva.thread"
# deepagents' own backend keeps the program's variables, and so its API keys, from commands.
_INHERITED = ("HOME", "LANG", "PATH", "SVA_CONFIG", "SVA_HOME", "TMPDIR", "USER")
_TIMED_OUT = 124  # As from `timeout`, and from deepagents' own backend.
_PROVIDERS_OUTPUT = 90_000  # deepagents' own backend cuts output at 100,000 bytes.
# deepagents saves what the model was shown in these folders, so masks belong there.
_TRANSCRIPT_FOLDERS = {"conversation_history", "large_tool_results"}
_FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
}


@dataclass
class _FileCall:
    """`BaseSandbox` runs commands for it and parses their output, which must be exact."""

    request: str
    """It stays the same when the call is resumed. Its commands may not: some name random files."""
    job: Job | None = None


_file_call = ContextVar[_FileCall | None]("file_call", default=None)


def _file_tool(method: Method) -> Method:
    def context_for(*args: Any, **kwargs: Any) -> Context:
        _, *arguments = inspect.signature(method).bind(*args, **kwargs).args
        context = copy_context()
        context.run(_file_call.set, _FileCall(ascii([method.__name__, *arguments])))
        return context

    @wraps(method)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        return context_for(*args, **kwargs).run(method, *args, **kwargs)

    @wraps(method)
    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        context = context_for(*args, **kwargs)
        return await asyncio.create_task(method(*args, **kwargs), context=context)

    return cast(Method, awaiting if inspect.iscoroutinefunction(method) else blocking)


class SvaBackend(BaseSandbox):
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
        self._replies: dict[str, Reply] = {}
        """By checkpoint, those that follow an interruption. Their calls share what they found."""

    @property
    def id(self) -> str:
        return f"sva:{self.client.owner}@{self.client.host or 'localhost'}"

    def close(self) -> None:
        """Close the connection. Jobs keep running."""
        _block_on(self.client.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return _block_on(self.aexecute(command, timeout=timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:  # noqa: ASYNC109
        """Inside a graph, the command has a key and its output is made fit for a model."""
        task, file_call = _current_task(), _file_call.get()
        is_for_the_model = task is not None and file_call is None
        shell = self._shell(
            mask_secrets=self._mask_secrets and is_for_the_model,
            shell_timeout=self._timeout if timeout is None else timeout or None,  # 0 is no limit.
        )
        request = _digest(file_call.request if file_call else command)
        # A resume gives the task the same id, and no other call has it.
        key = f"{task.task_id}/{request}/{_answered(task)[request]}" if task else new_token()
        reply = await self._reply_of(task if is_for_the_model else None)
        with reply.answering():
            result = await reply.run(shell, command, key, None)
            news, ended = await reply.news(shell)
            response = await self._response(with_remarks(result, news), is_for_the_model)
            await shell.acknowledge(reply.told | ended | await self._abandoned(is_for_the_model))
        if task:
            _answered(task)[request] += 1
        if file_call:
            file_call.job = result.job
        return response

    async def _reply_of(self, task: ExecutionInfo | None) -> Reply:
        if task is None or task.thread_id is None:  # No later call can be told from another's.
            return Reply(self.client, new_token(), _LABELS)
        labels = _LABELS | {_THREAD: _digest(str(task.thread_id))}
        reply = Reply(self.client, task.checkpoint_id, labels)
        await reply.look_back(labels)
        if reply.interrupted:
            self._replies.setdefault(task.checkpoint_id, reply)
        return self._replies.get(task.checkpoint_id, reply)

    async def _abandoned(self, is_time_to_look: bool) -> set[str]:
        """Results that would keep the box busy, though no thread will ask but by their keys."""
        unread = await self.client.list(labels=_LABELS, unread=True) if is_time_to_look else []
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

    ls, als = _file_tool(BaseSandbox.ls), _file_tool(BaseSandbox.als)
    glob, aglob = _file_tool(BaseSandbox.glob), _file_tool(BaseSandbox.aglob)
    delete = _file_tool(BaseSandbox.delete)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return _block_on(self.aread(file_path, offset, limit))

    @_file_tool
    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        result = await super().aread(file_path, offset, limit)
        if (data := result.file_data) and data["encoding"] != "base64":
            (data["content"],) = await self._masked([(file_path, data["content"])])
        return result

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        return _block_on(self.agrep(pattern, path, glob, max_count=max_count))

    @_file_tool
    async def agrep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        result = await super().agrep(pattern, path, glob, max_count=max_count)
        matches = result.matches or []
        try:
            texts = await self._masked([(match["path"], match["text"]) for match in matches])
        except Invalid as refusal:
            return GrepResult(error=f"Error: {refusal}")
        for match, text in zip(matches, texts, strict=True):
            match["text"] = text
        return result

    async def _masked(self, quotes: list[tuple[str, str]]) -> list[str]:
        """The texts, as the model may see them. Each follows the path of its file."""
        call = _file_call.get()
        if quotes and self._mask_secrets and _current_task() and call and call.job:
            return await self._shell().mask_quotes(call.job, quotes)
        return [text for _, text in quotes]

    def write(self, file_path: str, content: str) -> WriteResult:
        return _block_on(self.awrite(file_path, content))

    @_file_tool
    async def awrite(self, file_path: str, content: str) -> WriteResult:
        if refusal := self._refusal_to_write(file_path, content):
            return WriteResult(error=refusal)
        return await super().awrite(file_path, content)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        return _block_on(self.aedit(file_path, old_string, new_string, replace_all))

    @_file_tool
    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        if refusal := self._refusal_to_write(file_path, old_string + new_string):
            return EditResult(error=refusal)
        return await super().aedit(file_path, old_string, new_string, replace_all)

    def _refusal_to_write(self, path: str, text: str) -> str | None:
        if self._mask_secrets and _TRANSCRIPT_FOLDERS.isdisjoint(PurePosixPath(path).parts):
            try:
                refuse_masks(text)
            except Invalid as refusal:
                return f"Error: {refusal}"
        return None

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return _block_on(self.aupload_files(files))

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [
            FileUploadResponse(path, (await _transfer(self.client.write_file, path, content))[1])
            for path, content in files
        ]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return _block_on(self.adownload_files(paths))

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [
            FileDownloadResponse(path, *await _transfer(self.client.read_file, path))
            for path in paths
        ]


def _exec_of(provider: SandboxBackendProtocol) -> Exec:
    def run(command: str) -> str:
        return provider.execute(command).output

    return Exec(run, name=provider.id, max_output=_PROVIDERS_OUTPUT)


def _current_task() -> ExecutionInfo | None:
    with suppress(RuntimeError, KeyError):  # Outside any runnable, or in one that is no graph.
        if runtime := get_runtime():
            return runtime.execution_info
    return None


@lru_cache(maxsize=10_000)
def _answered(task: ExecutionInfo) -> Counter[str]:
    """How many results this attempt at a task has had for each command.

    A tool that repeats a command thus gets a new key, but a retry after an error gets the old one.
    """
    return Counter()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


async def _transfer(
    call: Callable[..., Coroutine[Any, Any, T]], path: str, *content: bytes
) -> tuple[T | None, str | None]:
    """The call's result, or deepagents' name for its error."""
    if not path.startswith("/") or "\0" in path:
        return None, "invalid_path"
    try:
        return await call(path, *content), None
    except OSError as error:
        return None, _FILE_ERRORS.get(error.errno, str(error))


def _block_on(coroutine: Coroutine[Any, Any, T]) -> T:
    """`PlainShell` has no blocking form, and an `AsyncClient` works on any loop."""

    def run() -> T:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(coroutine)

    if not _has_a_loop():
        return run()
    with ThreadPoolExecutor(1) as thread:  # This one has a loop already, as in a notebook.
        return thread.submit(copy_context().run, run).result()


def _has_a_loop() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
