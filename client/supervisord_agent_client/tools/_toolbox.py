"""What each tool does."""

import asyncio
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, assert_never

import msgspec

from .. import AsyncClient, Options
from ..errors import DuplicateJob, Invalid, SvaError, Unavailable
from ..records import Job
from ..units import Duration, parse_duration
from . import _definitions as tools
from ._environment import ON_A_TERMINAL, UNATTENDED
from ._reading import Reader
from ._results import ToolResult, for_non_owner, listing, message, with_notifications
from ._unread import Prompts, Unread, ends_by_itself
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
        prompts: Prompts | None = None,
    ) -> None:
        """`shell` returns a job id after `shell_wait`, and no call waits longer than `max_wait`.

        Commands run in `cwd`, with `extra_env`, for `shell_timeout` at most, unless the model says
        otherwise. Share `prompts` between a conversation's processes to report each prompt once.
        """
        self._client = client
        self._cwd = cwd
        self._extra_env = dict(extra_env or {})
        self._max_wait = parse_duration(max_wait, "max_wait")
        self._shell_wait = min(parse_duration(shell_wait, "shell_wait"), self._max_wait)
        self._shell_timeout = parse_duration(shell_timeout, "shell_timeout")
        self._refusal: Callable[..., str | None] | None = None
        if guard:
            from .guard import refusal  # Imported late, because it loads a bash parser.

            self._refusal = refusal
        self._unread = Unread(client, {} if prompts is None else prompts)
        self._reader = Reader(client)
        self._waiter = Waiter(client, self._unread, self._reader, self._max_wait)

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
            result = await self._run(tools.parse(name, arguments), options)
        except Unavailable as error:
            advice = "Jobs run on. Call job_list before you start a command again."
            return message(f"{error} {advice}", is_error=True)
        except SvaError as error:
            result = message(str(error), is_error=True)
        if (job := result.job) and not job.done and job.owner != self._client.owner:
            result = for_non_owner(result, job)
        return await self._with_unread(result)

    async def recover(self, key: str) -> ToolResult | None:
        """The result of this key's `shell` call, or `None` if it did not start and never will."""
        if (job := await self._client.pick_up(key, seal=True)) is None:
            return None
        return replace(self._reader.tail(job), endings=self._unread.mark_reported([job]))

    def tell_again(self) -> None:
        """Treat results that were reported but not acknowledged as unreported again."""
        self._unread.forget_unacknowledged()

    async def acknowledge(self, ids: Collection[str]) -> None:
        """Take results out of the inbox. Call this after saving the text that reports them."""
        await self._unread.acknowledge(ids)

    async def take_news(self, limit: int | None = None) -> list[Job]:
        """The jobs not reported yet: finished jobs in order, then jobs that wait for input.

        They now count as reported. Once you have saved them, `acknowledge` the finished jobs.
        """
        jobs = (await self._unreported(await self._unread.unfinished()))[:limit]
        self._unread.mark_reported(jobs)
        return jobs

    async def wait_for_news(self, *, or_idle: bool = False, tasks_only: bool = False) -> bool:
        """Wait until `take_news` has a job. With `or_idle`, return false once none is unfinished.

        With `tasks_only`, services and jobs that sit at a prompt do not count as unfinished.
        """

        async def check() -> bool | None:
            # List the jobs before reading the inbox, so we cannot miss a job that ends in between.
            jobs = await self._unread.unfinished()
            if await self._unreported(jobs):
                return True
            left = [job for job in jobs if ends_by_itself(job) or not tasks_only]
            return False if or_idle and not left else None

        return await self._unread.watch(check)

    async def _unreported(self, unfinished: list[Job]) -> list[Job]:
        asking = filter(self._unread.has_new_prompt, unfinished)
        with_tails = [await self._client.get(job.id) for job in asking]
        return await self._unread.results() + list(filter(self._unread.has_new_prompt, with_tails))

    async def _with_unread(self, result: ToolResult) -> ToolResult:
        try:
            unread = await self._unread.results()
        except SvaError:
            return result  # This result matters more, and the unread results stay in the inbox.
        subject = [result.job] if result.job else []
        others = [job for job in unread if not (job.id in _ids(subject) and subject[0].done)]
        shown = others[:_NOTIFICATIONS_PER_RESULT]
        if shown:
            result = with_notifications(result, shown, len(others) - len(shown))
        owed = [job for job in subject if not job.done or job.id in _ids(unread)]
        return replace(result, endings=self._unread.mark_reported(owed + shown))

    async def _run(self, arguments: tools.AnyCall, options: Options) -> ToolResult:
        match arguments:
            case tools.Shell():
                return await self._shell(arguments, options)
            case tools.JobWait():
                return await self._waiter.wait(arguments)
            case tools.JobOutput():
                return await self._output(arguments)
            case tools.JobSend():
                return await self._send(arguments)
            case tools.JobCancel(job_id):
                return self._reader.tail(await self._client.cancel(job_id))
            case tools.JobList():
                return await self._list()
            case _:
                assert_never(arguments)

    async def _shell(self, shell: tools.Shell, options: Options) -> ToolResult:
        endless = shell.service or shell.pty
        if self._refusal and (refusal := self._refusal(shell.command, may_run_forever=endless)):
            raise Invalid(refusal)
        options |= self._options(shell)
        conditions = msgspec.structs.asdict(shell.ready) if shell.ready else {}
        if conditions:
            await self._client.check_ready(**conditions)
        try:
            if not conditions and not shell.pty:
                job = await self._client.run(shell.command, self._shell_wait, **options)
                return self._reader.tail(job)
            job = await self._client.start(shell.command, **options)
        except DuplicateJob as error:
            if (await self._client.get(error.job_id or "")).owner != self._client.owner:
                raise Invalid(
                    f"Not started: someone else is running this command in this directory, as job "
                    f"{error.job_id}. Do not cancel it. No notification of it will reach you, so "
                    f'follow it with job_wait and job_ids=["{error.job_id}"].'
                ) from None
            if shell.service:
                raise  # Its name may be what is taken, and the daemon says which.
            raise Invalid(
                f"Not started: this command is already running in this directory, as job "
                f'{error.job_id}. Get its result with job_wait and job_ids=["{error.job_id}"], '
                "or stop it with job_cancel first."
            ) from None
        if conditions:
            return await self._await_ready(job, conditions)
        return self._reader.tail(await self._client.wait(job.id, self._shell_wait, or_input=True))

    def _options(self, shell: tools.Shell) -> Options:
        cwd = shell.cwd or self._cwd
        if self._cwd and shell.cwd and not shell.cwd.startswith("~"):
            cwd = os.path.join(self._cwd, shell.cwd)
        default_timeout = None if shell.service else self._shell_timeout
        return Options(
            name=shell.name,
            cwd=cwd,
            extra_env=self._extra_env | (ON_A_TERMINAL if shell.pty else UNATTENDED),
            timeout=default_timeout if shell.timeout is None else shell.timeout,
            unique=True,
            service=shell.service or None,
            pty=shell.pty or None,
        )

    async def _await_ready(self, job: Job, conditions: dict[str, Any]) -> ToolResult:
        job = await self._client.wait_ready(job.id, **conditions, wait=self._max_wait)
        if job.ready or job.done:
            return self._reader.tail(job)
        return self._reader.tail(job, f"It is NOT READY. {job.reason}")

    async def _output(self, asked: tools.JobOutput) -> ToolResult:
        job = await self._client.get(asked.job_id)
        if asked.grep is not None:
            return await self._reader.matches(job, asked.grep, asked.offset or 0)
        if asked.offset is not None:
            return await self._reader.page(job, asked.offset)
        return await self._reader.new(job)

    async def _send(self, send: tools.JobSend) -> ToolResult:
        job = await self._client.get(send.job_id)
        if job.done:
            return replace(self._reader.tail(job, "Nothing was sent."), is_error=True)
        if not job.stdin:
            raise Invalid(
                f"Job {job.id} takes no input. To type into a command, run it with pty=true."
            )
        keys = send.keys or []
        ends_in_a_key = bool(keys) or not send.input[-1:].isprintable()
        enter = not ends_in_a_key if send.enter is None else send.enter
        await self._client.send(job.id, send.input, keys=keys + ["enter"] * enter)
        job = await self._client.wait(job.id, self._shell_wait, or_input=True)
        return await self._reader.new(job)

    async def _list(self) -> ToolResult:
        unfinished = await self._unread.unfinished()
        newest = await self._client.list(limit=len(unfinished) + _FINISHED_LISTED)
        finished = [job for job in newest if job.done and job.id not in _ids(unfinished)]
        if not unfinished and not finished:
            return message("You have no jobs, running or finished.")
        parts = ["None of your jobs is running."]
        if unfinished:
            parts = [
                f"Unfinished jobs ({len(unfinished)}). Do not start them again: use job_wait.",
                listing(unfinished[:_UNFINISHED_LISTED]),
            ]
        if finished:
            parts += ["Latest finished, newest first:", listing(finished[:_FINISHED_LISTED])]
        return message("\n".join(parts))


def _ids(jobs: list[Job]) -> set[str]:
    return {job.id for job in jobs}
