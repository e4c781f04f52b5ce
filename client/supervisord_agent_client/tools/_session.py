"""Carrying the directory, variables and functions from one `shell` call to the next."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable, Mapping

from .. import AsyncClient, SandboxOptions
from ..masking import Mask
from ..protocol.errors import Invalid
from ..protocol.records import Job, ShellState
from ..text import one_line
from ._remarks import state_is_not_kept
from ._results import is_from_older_daemon

_LOGIN = "sva_load_login_files"
_LOGIN_TIMEOUT = 10.0
_SHORTEST_LOGIN_TIMEOUT = 5.0
_GRACE = 1.0
_NOISE_SHOWN = 200  # An error from bash begins with the path of its file.
_TOO_OLD = (
    "Nothing was run, because sva's daemon is too old for sessions. Ask the user to run "
    "`sva shutdown`, which keeps all jobs, so that the new version starts."
)


def is_login(job: Job) -> bool:
    """Whether a session ran this job for itself, and the model never asked for it."""
    return job.command.partition(" ")[0] == _LOGIN


class ShellSession:
    def __init__(
        self,
        client: AsyncClient,
        mask: Mask,
        start_in: str | None,
        max_wait: float,
        sandbox: SandboxOptions,
    ) -> None:
        self._login_timeout = min(_LOGIN_TIMEOUT, max(_SHORTEST_LOGIN_TIMEOUT, max_wait))
        self._client = client
        self._mask = mask
        self._start_in = start_in
        self._sandbox = sandbox
        self._logging_in = asyncio.Lock()
        self._told_cwd: str | None = None
        """Where the model believes that it is. `None` is where it started."""

    async def begin(
        self, fresh: bool, login_variables: Callable[[], Awaitable[Mapping[str, str]]]
    ) -> tuple[str | None, list[str]]:
        """The directory for the next command, and any remarks."""
        async with self._logging_in:
            try:
                fetch = self._client.reset_shell_state if fresh else self._client.shell_state
                state = await fetch(**self._sandbox)
            except Invalid as error:
                raise Invalid(_TOO_OLD) if is_from_older_daemon(error) else error from None
            remarks = await self._log_in(await login_variables()) if state.is_new else []
        self._mask.learn(state.secrets)
        return state.cwd or self._start_in, remarks

    async def end(self, job: Job, is_repeat: bool) -> list[str]:
        """Keep what the job changed, if it has ended."""
        if (state := await self._client.keep_shell_state(job.id)) is not None:
            self._mask.learn(state.secrets)
            return self._tell_cwd(state)
        remarks = self._tell_cwd(await self._client.shell_state(**self._sandbox))
        if job.done and job.exit_code is not None and not is_repeat:
            remarks.append("Any change that it made to the directory or variables was not kept.")
        return [*remarks, *state_is_not_kept(job)]

    async def leave_missing_directory(self) -> str:
        await self._client.reset_shell_state(only_cwd=True, **self._sandbox)
        self._told_cwd = None
        return "You are back in the directory where you started."

    def _tell_cwd(self, state: ShellState) -> list[str]:
        if state.cwd == self._told_cwd:
            return []
        self._told_cwd = state.cwd
        return [f"The directory is now {one_line(state.cwd or 'the one where you started')}."]

    async def _log_in(self, extra_env: Mapping[str, str]) -> list[str]:
        job = await self._client.run(
            shlex.join([_LOGIN, *extra_env]),
            self._login_timeout,
            cwd=self._start_in,
            env=await self._client.environment() | dict(extra_env),
            timeout=2 * _LOGIN_TIMEOUT,
            session=True,
            **self._sandbox,
        )
        if took_too_long := not job.done:
            job = await self._interrupt(job)
        if state := await self._client.keep_shell_state(job.id):
            self._mask.learn(state.secrets)
        if took_too_long or not state or not job.ok:
            why = "took too long" if took_too_long else "did not finish"
            return [f"The user's login files {why} (job {job.id}), and `fresh` tries them again."]
        if noise := self._mask.apply(job.tail or "").strip():
            first = noise.partition("\n")[0][:_NOISE_SHOWN]
            return [f"The user's login files printed {first!r} as they loaded (job {job.id})."]
        return []

    async def _interrupt(self, job: Job) -> Job:
        """Unlike a cancel, a signal lets the shell exit with what it has loaded so far."""
        if job.state == "running":
            await self._client.signal(job.id, "TERM")
            await self._client.wait(job.id, _GRACE)
        job = await self._client.cancel(job.id, grace=0)
        await self._client.ack(job.id)
        return job
