"""What each tool does."""

import asyncio
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import assert_never, get_args

from .. import AsyncClient, Options, SandboxOptions
from .._client.options import listed_paths
from ..home import StrPath
from ..masking import Mask
from ..protocol import wire
from ..protocol.errors import Invalid, SvaError, Unavailable
from ..protocol.records import Job, SandboxMode
from ..units import Duration, parse_duration
from . import _definitions as tools
from . import _remarks
from ._reading import Reader
from ._results import (
    ToolResult,
    for_harness,
    for_non_owner,
    listing,
    masked,
    message,
    notification,
    with_notifications,
)
from ._session import ShellSession, is_login
from ._shell import Defaults, ShellTool
from ._typing import Typist
from ._unread import Counters, Unread, ends_by_itself
from ._waiting import Waiter

# How long a call may overrun `max_wait`. It covers a cancel's grace period, and keeps the total
# under a client's usual time-out of 60 s.
_OVERTIME = 8.0
_NOTIFICATIONS_PER_RESULT = 8
_UNFINISHED_LISTED = 50
_FINISHED_LISTED = 10


class AgentTools:
    """The tools for one conversation. Its jobs belong to the client's owner."""

    def __init__(
        self,
        client: AsyncClient,
        *,
        cwd: str | os.PathLike[str] | None = None,
        extra_env: Mapping[str, str] | None = None,
        shell_wait: Duration = 10.0,
        shell_timeout: Duration = 7200.0,
        max_wait: Duration = 50.0,
        guard: bool = True,
        prompts: Counters | None = None,
        positions: Counters | None = None,
        session: bool = False,
        mask_secrets: bool = True,
        is_woken: bool | None = None,
        sandbox: SandboxMode | None = None,
        writable: StrPath | Sequence[StrPath] | None = (),
    ) -> None:
        """`shell` returns a job id after `shell_wait`, and no call waits longer than `max_wait`.

        Commands run in `cwd`, with `extra_env`, for `shell_timeout` at most, unless the model says
        otherwise. With `session`, each starts where the last left off. Share `prompts` and
        `positions` between a conversation's processes to show each prompt and each line once.
        `is_woken` tells the model whether a job's end starts a new turn.

        With `sandbox`, commands can write only to `cwd` and `writable`, wherever they run.
        """
        self._client = client
        self._is_woken = is_woken
        self._max_wait = parse_duration(max_wait, "max_wait")
        self._sandbox = _sandbox_options(client, sandbox, cwd, writable)
        check = None
        if guard:
            from .guard import refusal  # Imported late, because it loads a bash parser.

            check = refusal
        defaults = Defaults(
            cwd=None if cwd is None else os.fspath(cwd),
            extra_env=dict(extra_env or {}),
            shell_wait=min(parse_duration(shell_wait, "shell_wait"), self._max_wait),
            shell_timeout=parse_duration(shell_timeout, "shell_timeout"),
            max_wait=self._max_wait,
            refusal=check,
            sandbox=self._sandbox,
        )
        self._mask = Mask(is_on=mask_secrets)
        self._mask.learn(defaults.extra_env)
        self._knows_shell_secrets = False
        self._unread = Unread(client, {} if prompts is None else prompts)
        self._reader = Reader(client, {} if positions is None else positions)
        self._waiter = Waiter(client, self._unread, self._reader, self._max_wait)
        self._typist = Typist(client, self._reader, defaults.shell_wait)
        self._session = None
        if session:
            self._session = ShellSession(
                client, self._mask, defaults.cwd, self._max_wait, self._sandbox
            )
        self._shell = ShellTool(client, defaults, self._reader, self._typist, self._session)

    @property
    def definitions(self) -> tuple[tools.Tool, ...]:
        """`TOOLS`, or with `session`, the same tools with a `shell` that says so."""
        return tools.SESSION_TOOLS if self._session else tools.TOOLS

    async def call(
        self,
        name: str,
        arguments: object = None,
        *,
        key: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> ToolResult:
        """Run a tool, with its arguments as the model sent them: an object or its JSON.

        Any failure is returned as an error result. `key` and `labels` go to the job that `shell`
        starts. The result also reports the owner's unread results, without acknowledging them.
        """
        try:
            async with asyncio.timeout(self._max_wait + _OVERTIME):
                return await self._answer(name, arguments, Options(key=key, labels=labels))
        except TimeoutError:
            return message(
                "The call took too long, and may or may not have taken effect. Jobs run on. "
                "Check with job_list or job_output before you repeat it.",
                is_error=True,
            )

    async def _answer(self, name: str, arguments: object, options: Options) -> ToolResult:
        try:
            await self._learn_secrets()
            result = await self._run(tools.parse(name, arguments, bool(self._session)), options)
        except Unavailable as error:
            advice = "Jobs run on. Call job_list before you start a command again."
            return message(f"{error} {advice}", is_error=True)
        except SvaError as error:
            result = message(str(error), is_error=True)
        if (job := result.job) and not job.done and job.owner != self._client.owner:
            result = for_non_owner(result, job)
        elif self._is_woken is not None:
            result = for_harness(result, is_woken=self._is_woken)
        return await self._with_unread(masked(result, self._mask))

    async def _learn_secrets(self) -> None:
        self._mask.learn(await self._client.environment())
        if not self._knows_shell_secrets:  # After this, only our own calls change them.
            with suppress(Invalid):  # An older daemon has none.
                self._mask.learn((await self._client.shell_state()).secrets)
                if self._sandbox:
                    self._mask.learn((await self._client.shell_state(**self._sandbox)).secrets)
            self._knows_shell_secrets = True

    async def recover(self, key: str) -> ToolResult | None:
        """The result of this key's `shell` call, or `None` if it did not start and never will."""
        if (job := await self._client.pick_up(key, seal=True)) is None:
            return None
        await self._learn_secrets()
        remarks = await self._session.end(job, is_repeat=True) if self._session else []
        result = masked(await self._reader.result(job, *remarks, from_start=True), self._mask)
        return replace(result, endings=self._unread.mark_reported([job]))

    async def notification(self, job: Job) -> str:
        """For a job from `take_news`. It leads with the cause of a failure, and masks secrets."""
        return await self.mask(notification(job, await self._reader.summary(job)))

    async def mask(self, text: str) -> str:
        """Hide secrets in a text, as in every result."""
        await self._learn_secrets()
        return self._mask.apply(text)

    def tell_again(self) -> None:
        """Treat results that were reported but not acknowledged as unreported again."""
        self._unread.forget_unacknowledged()

    async def acknowledge(self, ids: Collection[str]) -> None:
        """Take results out of the inbox. Call this after saving the text that reports them."""
        await self._unread.acknowledge(ids)

    async def take_news(self, limit: int | None = None) -> list[Job]:
        """The jobs not reported yet: those in the inbox, and then those that wait for input.

        They now count as reported. Once you have saved them, `acknowledge` those that are `done` or
        `is_crash_looping`.
        """
        jobs = (await self._unreported(await self._unread.unfinished(), limit))[:limit]
        self._unread.mark_reported(jobs)
        return jobs

    async def wait_for_news(self, *, or_idle: bool = False, tasks_only: bool = False) -> bool:
        """Wait until `take_news` has a job. With `or_idle`, return false once none is unfinished.

        With `tasks_only`, services and jobs that sit at a prompt do not count as unfinished.
        """

        async def check() -> bool | None:
            # List the jobs before reading the inbox, so we cannot miss a job that ends in between.
            jobs = await self._unread.unfinished()
            if await self._unreported(jobs, limit=1):
                return True
            left = [job for job in jobs if ends_by_itself(job) or not tasks_only]
            return False if or_idle and not left else None

        return await self._unread.watch(check)

    async def _unreported(self, unfinished: list[Job], limit: int | None) -> list[Job]:
        asking = filter(self._unread.has_new_prompt, unfinished)
        with_tails = [await self._client.get(job.id) for job in asking]
        finished = await self._unread.results(limit)
        return finished.jobs + list(filter(self._unread.has_new_prompt, with_tails))

    async def _with_unread(self, result: ToolResult) -> ToolResult:
        subject = [result.job] if result.job else []
        ended = next((job.id for job in subject if job.done), None)
        try:
            unread = await self._unread.results(_NOTIFICATIONS_PER_RESULT + 1, first=ended)
            shown = [job for job in unread.jobs if job.id != ended][:_NOTIFICATIONS_PER_RESULT]
            notes = await asyncio.gather(*map(self.notification, shown))
        except SvaError:
            return result  # This result matters more, and the unread results stay in the inbox.
        is_unread = ended in _ids(unread.jobs)
        if shown:
            result = with_notifications(result, notes, unread.total - len(shown) - is_unread)
        owed = [job for job in subject if is_unread or job.needs_input]
        return replace(result, endings=self._unread.mark_reported(owed + shown))

    async def _run(self, arguments: tools.AnyCall, options: Options) -> ToolResult:
        match arguments:
            case tools.Shell(after=after):
                arguments.after = after and [(await self._find(each)).id for each in after]
                return await self._shell.run(arguments, options)
            case tools.JobWait(job_ids=names):
                arguments.job_ids = names and [(await self._find(each)).id for each in names]
                return await self._waiter.wait(arguments)
            case tools.JobOutput(job_id):
                return await self._reader.output(await self._find(job_id), arguments)
            case tools.JobSend(job_id):
                await self._require_own_sandbox(job := await self._find(job_id))
                return await self._typist.send(job, arguments, options["key"])
            case tools.JobCancel(job_id):
                return await self._cancel(await self._find(job_id))
            case tools.JobList():
                return await self._list()
            case _:
                assert_never(arguments)

    async def _find(self, id_or_name: str) -> Job:
        """A name means the unfinished job, even if a newer one of that name has come and gone."""
        job = await self._client.get(id_or_name)
        if job.done and job.id != id_or_name:
            for unfinished in await self._unread.unfinished():
                if unfinished.name == id_or_name:
                    return await self._client.get(unfinished.id)
        return job

    async def _require_own_sandbox(self, job: Job) -> None:
        """Typing into a shell runs commands with whatever rights that shell has."""
        own = await self._client.resolve_sandbox(**self._sandbox)
        if own and wire.shown_sandbox(own) != (job.sandbox, job.workspace, job.writable):
            raise Invalid(
                f"Nothing was sent, because job {job.id} runs outside your sandbox. "
                "Start your own with shell and pty=true."
            )

    async def _cancel(self, job: Job) -> ToolResult:
        ended = await self._client.cancel(job.id)
        surviving = {each.pid for each in ended.leftovers or ()}
        if gone := [each for each in job.leftovers or () if each.pid not in surviving]:
            return await self._reader.result(ended, f"Stopped {_remarks.processes(gone)}.")
        if job.done and (job.leftovers == [] or not job.leftover_pids):
            return await self._reader.result(ended, "It had already ended, so nothing was stopped.")
        return await self._reader.result(ended)

    async def _list(self) -> ToolResult:
        unfinished, leaving = await self._unread.unfinished(), []
        with suppress(Invalid):  # An older daemon cannot tell.
            leaving = await self._client.list(limit=_UNFINISHED_LISTED, with_leftovers=True)
        leaving = _asked_for(leaving)
        listed = _ids(unfinished + leaving)
        newest = await self._client.list(limit=len(listed) + _FINISHED_LISTED)
        finished = [job for job in _asked_for(newest) if job.done and job.id not in listed]
        if not listed and not finished:
            return message("You have no jobs, running or finished.")
        parts = [] if listed else ["None of your jobs is running."]
        if unfinished:
            parts = [
                f"Unfinished jobs ({len(unfinished)}). Do not start them again: use job_wait.",
                listing(unfinished[:_UNFINISHED_LISTED]),
            ]
        if leaving:
            parts += ["Finished, with processes still running:", listing(leaving)]
        if finished:
            parts += ["Latest finished, newest first:", listing(finished[:_FINISHED_LISTED])]
        return message("\n".join(parts))


def _asked_for(jobs: Sequence[Job]) -> list[Job]:
    """A login that went well is not the model's business, even if it left an ssh-agent running."""
    return [job for job in jobs if not (job.ok and is_login(job))]


def _sandbox_options(
    client: AsyncClient,
    mode: SandboxMode | None,
    cwd: StrPath | None,
    writable: StrPath | Sequence[StrPath] | None,
) -> SandboxOptions:
    if mode is None:
        if writable:
            raise Invalid("writable describes a sandbox. Give sandbox too.")
        return {}
    if mode not in get_args(SandboxMode):
        raise Invalid(f"Unknown sandbox {mode!r}. Give workspace or offline.")

    def fixed(path: StrPath) -> StrPath:
        """A later `chdir` must not move it. On a host, it is relative to the login directory."""
        if client.host or not path or os.path.isabs(path := os.path.expanduser(path)):
            return path
        return os.path.join(os.getcwd(), path)

    paths = [] if writable is None else listed_paths(writable)
    return SandboxOptions(sandbox=mode, workspace=fixed(cwd or "."), writable=[*map(fixed, paths)])


def _ids(jobs: list[Job]) -> set[str]:
    return {job.id for job in jobs}
