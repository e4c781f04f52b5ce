"""`shell`: starting a command, and waiting for its result or for it to be ready."""

import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import msgspec

from .. import AsyncClient, Options, SandboxOptions
from ..protocol.errors import DuplicateJob, Invalid
from ..protocol.records import Job
from . import _remarks
from ._definitions import SessionShell, Shell
from ._environment import variables_for
from ._reading import Reader
from ._results import ToolResult
from ._session import ShellSession
from ._typing import Typist
from ._unread import ends_by_itself

# A server that goes on giving such an answer is up, and waiting longer will not change it.
_TURNS_US_AWAY = re.compile(r"answers with status 4(?!08|25|29)\d\d\.$")
_HTTP_PATIENCE = 1.0
_HIDDEN_DIRECTORY = "which the sandbox hides. Give another cwd."


@dataclass(frozen=True)
class Defaults:
    cwd: str | None
    extra_env: Mapping[str, str]
    shell_wait: float
    shell_timeout: float
    max_wait: float
    refusal: Callable[..., str | None] | None
    sandbox: SandboxOptions


@dataclass(frozen=True)
class ShellTool:
    _client: AsyncClient
    _defaults: Defaults
    _reader: Reader
    _typist: Typist
    _session: ShellSession | None

    async def run(self, shell: Shell, options: Options) -> ToolResult:
        self._check(shell)
        deadline = time.monotonic() + self._defaults.max_wait
        if shell.ready:
            await self._client.check_ready(**msgspec.structs.asdict(shell.ready))
        options |= await self._options(shell)
        earlier = await self._tasks_at_work()
        if self._session is None:
            job, remarks = await self._run(shell, options, self._defaults.cwd, deadline)
            remarks += _remarks.state_is_lost(job)
        else:
            job, remarks = await self._run_in_session(self._session, shell, options, deadline)
        remarks += _remarks.overlap(job, earlier)
        remarks += _remarks.timeout_unit(shell.timeout)
        if hint := await self._typist.terminal_hint(job):
            remarks.append(hint)
        return await self._reader.result(job, *remarks, from_start=job.done)

    def _check(self, shell: Shell) -> None:
        refusal = self._defaults.refusal and self._defaults.refusal(
            shell.command,
            may_run_forever=shell.service or shell.pty,
            wait=self._defaults.shell_wait,
            timeout=shell.timeout,
        )
        if refusal:
            raise Invalid(refusal)
        is_offline = self._defaults.sandbox.get("sandbox") == "offline"
        if is_offline and shell.ready and (shell.ready.port or shell.ready.http):
            raise Invalid(
                "Not started: each command here has a network of its own, so nothing else can "
                "reach its ports. Use ready.log, or run the server and its client in one command."
            )

    async def _options(self, shell: Shell) -> Options:
        inherited = await self._client.environment() | dict(self._defaults.extra_env)
        default_timeout = None if shell.service else self._defaults.shell_timeout
        return Options(
            name=shell.name,
            # Not `extra_env`, which the daemon would store with every command.
            env=inherited | variables_for(shell.pty, inherited),
            timeout=shell.timeout or default_timeout,
            unique=True,
            service=shell.service or None,
            stdin=shell.service or None,  # Many watchers exit at the end of their input.
            pty=shell.pty or None,
            after=shell.after,
            watch_pipelines=bool(re.search(r"(?<!\|)\|(?!\|)", shell.command)) or None,
            **cast(Options, self._defaults.sandbox),
        )

    async def _tasks_at_work(self) -> list[Job]:
        """Usage tells a task from a server. It is slow to measure, so look without it first."""
        running = partial(self._client.list, "running", limit=100_000)
        with suppress(Invalid):  # An older daemon always measures.
            if not any(map(_is_at_work, await running(without_usage=True))):
                return []
        return list(filter(_is_at_work, await running()))

    async def _run_in_session(
        self, session: ShellSession, shell: Shell, options: Options, deadline: float
    ) -> tuple[Job, list[str]]:
        fresh = isinstance(shell, SessionShell) and shell.fresh
        key = options.get("key")
        repeated = await self._client.pick_up(key) if key else None
        cwd, remarks = await session.begin(fresh and not repeated, self._login_variables)
        if repeated:  # The key stands for the directory too, and the session may have moved on.
            shell, cwd = msgspec.structs.replace(shell, cwd=None), repeated.cwd
        try:
            job, more = await self._run(shell, options | {"session": True}, cwd, deadline)
        except Invalid as error:
            if shell.cwd or not str(error).startswith("Cannot run in"):
                raise
            # Running it somewhere else could do harm, as with `rm -r *`.
            moved = await session.leave_missing_directory()
            raise Invalid(f"Nothing was run, because {cwd} is gone. {moved}") from None
        if not shell.cwd and (job.reason or "").endswith(_HIDDEN_DIRECTORY):
            more.append(await session.leave_missing_directory())
        return job, remarks + more + await session.end(job, is_repeat=bool(repeated))

    async def _login_variables(self) -> Mapping[str, str]:
        added = dict(self._defaults.extra_env)
        return added | variables_for(False, await self._client.environment() | added)

    async def _run(
        self, shell: Shell, options: Options, cwd: str | None, deadline: float
    ) -> tuple[Job, list[str]]:
        if cwd and shell.cwd and not shell.cwd.startswith("~"):
            cwd = os.path.join(cwd, shell.cwd)
        else:
            cwd = shell.cwd or cwd
        try:
            job = await self._submit(
                shell, options | {"cwd": cwd}, min(self._defaults.shell_wait, _left(deadline))
            )
        except DuplicateJob as error:
            raise await self._explain(error, shell) from None
        if shell.ready:
            job = await self._await_ready(job, msgspec.structs.asdict(shell.ready), deadline)
            return job, [] if job.ready or job.done else [f"It is NOT READY. {job.reason}"]
        if shell.pty:
            return await self._typist.first_prompt(job), []
        return job if job.done else await self._client.get(job.id), []  # `get` adds its usage.

    async def _submit(self, shell: Shell, options: Options, wait: float) -> Job:
        try:
            if shell.ready or shell.pty:
                return await self._client.start(shell.command, **options)
            return await self._client.run(shell.command, wait, **options)
        except Invalid as error:
            if "unknown field `watch_pipelines`" not in str(error):
                raise
        # An older daemon cannot watch pipelines.
        return await self._submit(shell, options | {"watch_pipelines": None}, wait)

    async def _explain(self, error: DuplicateJob, shell: Shell) -> Exception:
        if (await self._client.get(error.job_id or "")).owner != self._client.owner:
            return Invalid(
                f"Not started: someone else is running this command in this directory, as job "
                f"{error.job_id}. Do not cancel it. No notification of it will reach you, so "
                f'follow it with job_wait and job_ids=["{error.job_id}"].'
            )
        if shell.service:
            return error  # Its name may be what is taken, and the daemon says which.
        return Invalid(
            f"Not started: this command is already running in this directory, as job "
            f'{error.job_id}. Get its result with job_wait and job_ids=["{error.job_id}"], '
            "or stop it with job_cancel first."
        )

    async def _await_ready(self, job: Job, conditions: dict[str, Any], deadline: float) -> Job:
        was_turned_away = False
        while True:
            left = _left(deadline)
            wait = min(left, _HTTP_PATIENCE) if conditions["http"] else left
            job = await self._client.wait_ready(job.id, **conditions, wait=wait)
            if wait == left or not (reason := job.reason or "").startswith("Not ready yet"):
                return job
            is_turned_away = bool(_TURNS_US_AWAY.search(reason))
            if is_turned_away and was_turned_away:
                return job
            was_turned_away = is_turned_away


def _left(deadline: float) -> float:
    return max(0, deadline - time.monotonic())


def _is_at_work(job: Job) -> bool:
    """Not a server or a watcher, which is meant to run beside other commands."""
    is_server = job.ready or job.pty or _remarks.is_serving(job)
    return ends_by_itself(job) and not is_server
