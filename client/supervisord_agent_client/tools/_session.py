"""Carrying the directory, variables and functions from one `shell` call to the next."""

import asyncio
import shlex
from collections.abc import Mapping

from .. import AsyncClient
from ..masking import Mask
from ..records import Job, ShellState
from ..text import one_line

_LOGIN_TIMEOUT = 5.0
_NOISE_SHOWN = 100


class ShellSession:
    def __init__(self, client: AsyncClient, mask: Mask, start_in: str | None) -> None:
        self._client = client
        self._mask = mask
        self._start_in = start_in
        self._logging_in = asyncio.Lock()
        self._told_cwd: str | None = None
        """Where the model believes that it is. `None` is where it started."""

    async def begin(
        self, fresh: bool, extra_env: Mapping[str, str]
    ) -> tuple[str | None, list[str]]:
        """The directory for the next command, and any remarks."""
        async with self._logging_in:
            state = await (self._client.reset_shell_state if fresh else self._client.shell_state)()
            remarks = await self._log_in(extra_env) if state.is_new else []
        self._mask.learn(state.secrets)
        return state.cwd or self._start_in, remarks

    async def end(self, job: Job, is_repeat: bool) -> list[str]:
        """Keep what the job changed, if it has ended."""
        if (state := await self._client.keep_shell_state(job.id)) is not None:
            self._mask.learn(state.secrets)
            return self._tell_cwd(state)
        remarks = self._tell_cwd(await self._client.shell_state())
        if job.done and job.exit_code is not None and not is_repeat:
            remarks.append("Any change that it made to the directory or variables was not kept.")
        return remarks

    async def leave_missing_directory(self) -> str:
        await self._client.reset_shell_state(only_cwd=True)
        self._told_cwd = None
        return "You are back in the directory where you started."

    def _tell_cwd(self, state: ShellState) -> list[str]:
        if state.cwd == self._told_cwd:
            return []
        self._told_cwd = state.cwd
        return [f"The directory is now {one_line(state.cwd or 'the one where you started')}."]

    async def _log_in(self, extra_env: Mapping[str, str]) -> list[str]:
        job = await self._client.run(
            shlex.join(["sva_load_login_files", *extra_env]),
            _LOGIN_TIMEOUT,
            cwd=self._start_in,
            extra_env=extra_env,
            timeout=_LOGIN_TIMEOUT,
            session=True,
        )
        if not job.done:
            job = await self._client.cancel(job.id, grace=0)
            await self._client.ack(job.id)
        if (state := await self._client.keep_shell_state(job.id)) is None:
            why = "did not finish" if job.state in ("succeeded", "failed") else "took too long"
            return [f"The user's login files {why} (job {job.id}), and `fresh` tries them again."]
        self._mask.learn(state.secrets)
        if noise := self._mask.apply(job.tail or "").strip():
            first = noise.partition("\n")[0][:_NOISE_SHOWN]
            return [f"The user's login files printed {first!r} as they loaded (job {job.id})."]
        return [] if job.ok else [f"The user's login files exited with code {job.exit_code}."]
