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
from contextvars import ContextVar, copy_context
from functools import lru_cache, wraps
from pathlib import PurePosixPath
from typing import Any, Self, TypeVar, cast

from .. import AsyncClient, Exec, Job, KeyConflict, Options, OutputExpired, SvaError, Unavailable
from ..home import StrPath
from ..hosts import Via
from ..platforms import missing_extra
from ..protocol.conversation import OUTPUT_LIMIT, refuse_masks
from ..protocol.errors import Invalid
from ..tools import PlainShell
from ..units import Duration, parse_duration

try:
    from deepagents.backends.protocol import (
        EditResult,
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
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

_is_for_a_file_tool = ContextVar("is_for_a_file_tool", default=False)


def _file_tool(method: Method) -> Method:
    """`BaseSandbox` runs a command for this method and parses its output, which must be exact."""

    @wraps(method)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        context = copy_context()
        context.run(_is_for_a_file_tool.set, True)
        return context.run(method, *args, **kwargs)

    @wraps(method)
    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        context = copy_context()
        context.run(_is_for_a_file_tool.set, True)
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
        self._options = Options(cwd=cwd, env=env, extra_env=extra_env, labels=_LABELS)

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
        task, key = _current_task(), None
        is_for_the_model = task is not None and not _is_for_a_file_tool.get()
        digest = hashlib.sha256(command.encode(errors="surrogatepass")).hexdigest()[:16]
        if task:  # A resume gives the task the same id, and no other call has it.
            key = f"{task.task_id}/{digest}/{_answered(task)[digest]}"
        try:
            if is_for_the_model and self._mask_secrets:
                refuse_masks(command)
            limit = self._timeout if timeout is None else timeout or None  # 0 means no limit.
            job = await self._run(command, Options(key=key, timeout=limit))
        except Unavailable:
            raise
        except SvaError as refusal:
            return ExecuteResponse(f"Error: {refusal}", exit_code=1)
        response = await (self._for_the_model(job) if is_for_the_model else self._exact(job))
        # A call that was cut and never resumed leaves a result, which would keep the box busy.
        # To acknowledge it loses nothing, because a resume finds it by its key.
        unread = await self.client.inbox() if is_for_the_model else []
        await self.client.ack({each.id for each in (job, *unread) if each.labels == _LABELS})
        if task:
            _answered(task)[digest] += 1
        return response

    async def _run(self, command: str, options: Options) -> Job:
        script = command if command.strip() else ":"  # The daemon refuses a blank.
        try:
            return await self.client.run(script, wait=None, **(self._options | options))
        except KeyConflict as conflict:  # The agent was resumed in another directory or setting.
            return await self.client.wait(conflict.job_id or "")

    async def _for_the_model(self, job: Job) -> ExecuteResponse:
        result = await PlainShell(self.client, mask_secrets=self._mask_secrets).recover(job.key)
        if result is None:  # Clean-up has just removed the job.
            return _response(job, "", "Its output is no longer on disk.", is_cut=True)
        output, note = str(result.structured["tail"]), str(result.structured["message"])
        return _response(job, output, note, is_cut=job.output_bytes > OUTPUT_LIMIT)

    async def _exact(self, job: Job) -> ExecuteResponse:
        output = bytearray()
        if job.output_bytes:
            with suppress(OutputExpired):
                async for chunk in self.client.follow(job.id):
                    output += chunk
        text = output.decode(errors="replace")
        return _response(job, text, job.reason, is_cut=len(output) < job.output_bytes)

    ls, als = _file_tool(BaseSandbox.ls), _file_tool(BaseSandbox.als)
    read, aread = _file_tool(BaseSandbox.read), _file_tool(BaseSandbox.aread)
    grep, agrep = _file_tool(BaseSandbox.grep), _file_tool(BaseSandbox.agrep)
    glob, aglob = _file_tool(BaseSandbox.glob), _file_tool(BaseSandbox.aglob)
    delete = _file_tool(BaseSandbox.delete)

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
        if refusal := self._refusal_to_write(file_path, new_string):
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


def _response(job: Job, output: str, note: str | None, *, is_cut: bool) -> ExecuteResponse:
    # A job that was stopped may have exited with 0, which deepagents would call a success.
    exit_code = {"timed_out": _TIMED_OUT, "cancelled": None}.get(job.state, job.exit_code)
    return ExecuteResponse(f"{output}\n[{note}]" if note else output, exit_code, is_cut)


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
