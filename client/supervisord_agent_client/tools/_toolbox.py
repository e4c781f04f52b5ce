"""Each tool call as one request to the daemon, and its answer as a result for the model."""

import asyncio
import hashlib
import os
import re
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, MutableMapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import TypeVar, cast, get_args

from msgspec import structs

from .. import AsyncClient, Options, SandboxOptions
from .._client.options import describe, listed
from ..home import StrPath
from ..protocol import conversation as ops
from ..protocol import wire
from ..protocol.conversation import Answer, Notice, Ran, Report, Seen
from ..protocol.errors import Invalid, SvaError, Unavailable
from ..protocol.records import Job, SandboxMode
from ..units import Duration, parse_duration
from . import _definitions as tools
from . import _remarks, _results
from ._results import ToolResult, message, notification

T = TypeVar("T")

# How long a call may overrun `max_wait`. It covers a cancel's grace period, and keeps the total
# under a client's usual time-out of 60 s.
_OVERTIME = 8.0
# A box that is there answers a small request within this time.
_PROMPTLY = 1.5
_NOT_TAKEN = (
    "The call took too long, because the job has not read all of this input. It may yet. "
    "Look with job_output before you send more."
)
_HAS_A_PIPE = re.compile(r"(?<!\|)\|(?!\|)")


class _TookTooLong(Unavailable):
    """The tools' time limit ran out before the client's patience."""


class AgentTools:
    """The tools for one conversation. Its jobs belong to the client's owner."""

    _has_our_shell = True
    """Whether advice may name `job_send` and the arguments of `shell`."""

    def __init__(
        self,
        client: AsyncClient,
        *,
        cwd: str | os.PathLike[str] | None = None,
        extra_env: Mapping[str, str] | None = None,
        shell_wait: Duration = 10.0,
        shell_timeout: Duration | None = 7200.0,
        max_wait: Duration = 50.0,
        guard: bool = True,
        prompts: MutableMapping[str, int] | None = None,
        positions: MutableMapping[str, int] | None = None,
        session: bool = False,
        shared: bool = False,
        mask_secrets: bool = True,
        is_woken: bool | None = None,
        sandbox: SandboxMode | None = None,
        writable: StrPath | Sequence[StrPath] | None = (),
    ) -> None:
        """`shell` returns a job id after `shell_wait`, and no call waits longer than `max_wait`.

        Commands run in `cwd`, with `extra_env`, for `shell_timeout` at most, unless the model says
        otherwise. With `session`, each starts where the last left off. `is_woken` tells the model
        whether a job's end starts a new turn. The daemon knows what the model has been shown, and
        `prompts` and `positions` get a copy.

        `shared` is for agents that cannot be told apart. Then only a `job_wait` that names a job
        takes its result, and without `session` each command starts from the login files alone.

        With `sandbox`, commands can write only to `cwd` and `writable`, wherever they run.
        """
        self.mask_secrets = mask_secrets
        self._client = client
        self._cwd = None if cwd is None else os.fspath(cwd)
        self._extra_env = dict(extra_env or {})
        self._max_wait = parse_duration(max_wait, "max_wait")
        self._shell_wait = min(parse_duration(shell_wait, "shell_wait"), self._max_wait)
        self._shell_timeout = (
            None if shell_timeout is None else parse_duration(shell_timeout, "shell_timeout")
        )
        self._session = session
        self.is_woken = is_woken
        self._shared = shared
        self._sandbox = _sandbox_options(client, sandbox, cwd, writable)
        self._guard = None
        if guard:
            from .guard import refusal  # Imported late, because it loads a bash parser.

            self._guard = refusal
        self._positions, self._prompts = positions, prompts
        self._unsaved = Seen(dict(positions or {}), dict(prompts or {}))
        self._told_cwd: str | None = None
        """Where the model believes that it is. `None` is where it started."""
        self._launcher: list[str] | None = None
        """That of the last `shell` call."""
        self._said = _remarks.Said()

    @property
    def definitions(self) -> tuple[tools.Tool, ...]:
        """`TOOLS`, or with `session`, the same tools with a `shell` that says so."""
        offered = tools.SESSION_TOOLS if self._session else tools.TOOLS
        return tools.with_named_waits(offered) if self._shared else offered

    async def call(
        self,
        name: str,
        arguments: object = None,
        *,
        key: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> ToolResult:
        """Run a tool, with its arguments as the model sent them: an object or its JSON.

        `key` and `labels` go to the job that `shell` starts. The result also reports the owner's
        unread results, without acknowledging them.

        A failure is returned as an error result, except for `Unavailable`, which is raised. Call
        again with that error's `key`, and nothing happens twice.
        """
        result = await self.draft(name, arguments, Options(key=key, labels=labels))
        if (job := result.job) and job.id in result.seen.endings and job.id not in result.endings:
            # As with `Client.run`, whoever started a job and got its result is owed nothing more.
            self.confirm(Seen(dict(result.seen.positions), endings={job.id: True}))
        return result

    async def draft(self, name: str, arguments: object, options: Options) -> ToolResult:
        """`call`, for a server that may fail to deliver. `confirm` or `withdraw` its `seen`."""
        if (key := options.get("key")) is None:
            key = wire.new_token()
        try:
            async with self._in_time(key):
                return await self._answer(name, arguments, options | Options(key=key))
        except _TookTooLong:
            if name == tools.JobSend.tool and await self._box_is_answering():
                return message(_NOT_TAKEN, is_error=True)  # No harness could mend that.
            raise

    @asynccontextmanager
    async def _in_time(self, key: str) -> AsyncIterator[None]:
        """Limit a call's time. Whatever keeps it from an answer is raised with its key."""
        link = self._client._link
        seconds = self._max_wait + _OVERTIME + link.longest_wake_up
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            late = _TookTooLong(
                f"The call got no answer in {seconds:g} s. Send it again with its key.", key=key
            )
            late.box = link.state_of_box()
            raise late from None
        except Unavailable as error:
            error.key = key
            raise

    async def _box_is_answering(self) -> bool:
        """Whether it has been heard lately, and answers now."""
        if self._client._link.was_heard_lately:
            with suppress(TimeoutError, SvaError):
                return bool(await asyncio.wait_for(self._client.status(), _PROMPTLY))
        return False

    def note(self, seen: Seen) -> None:
        """This is on its way to the model, so later calls do not repeat it."""
        self._unsaved.add(seen)
        for copy, numbers in (self._positions, seen.positions), (self._prompts, seen.prompts):
            if copy is not None:
                copy.update(numbers)

    def confirm(self, seen: Seen) -> None:
        """The model has this, so it is read. Nothing waits for the daemon's answer."""
        self._unsaved.remove(seen)
        if seen != Seen():
            with suppress(Unavailable):  # The client is closed, so something is shown again.
                self._client._post(ops.Receipt(seen))

    def withdraw(self, seen: Seen) -> None:
        """The model has not got this, so it is still news."""
        self._unsaved.remove(seen)
        self._said = _remarks.Said()
        if self._session:
            self._told_cwd = ""  # So that the next result names the directory.

    async def recover(self, key: str, output_limit: int = ops.OUTPUT_LIMIT) -> ToolResult | None:
        """The result of this key's `shell` call, or `None` if it did not start and never will."""
        op = ops.Recover(key, self._session, min(output_limit, ops.OUTPUT_LIMIT))
        async with self._in_time(key):
            ran = await self._ask(op)
        return self._result(ran, self._on_shell(ran)) if ran.report else None

    async def notification(self, job: Job) -> str:
        """For a job from `take_news`. It leads with the cause of a failure, and masks secrets."""
        notice = await self._ask(ops.Summarize(job.id, job.tail, job.tail_partial))
        return notification(notice, self._has_our_shell)

    async def mask(self, text: str) -> str:
        """Hide secrets in a text, as in every result."""
        if not self.mask_secrets:
            return text
        return cast(str, await self._client._request(wire.Mask(text, env=await self._variables())))

    async def _mask_job(self, job: Job) -> Job:
        if not self.mask_secrets:
            return job
        op = wire.MaskJob(job.id, tail=job.tail is not None, env=await self._variables())
        return cast(Job, await self._client._request(op))

    async def _variables(self) -> wire.Environment:
        origin = await self._client._origin()
        spec = describe("", {"cwd": "/", "extra_env": self._extra_env}, origin)
        return spec.env | spec.extra_env

    def tell_again(self) -> None:
        """Treat results that were reported but not acknowledged as unreported again."""
        self._unsaved.endings.clear()

    async def acknowledge(self, ids: Collection[str]) -> None:
        """Call this after saving what was reported. It takes the jobs `ids` out of the inbox."""
        read = self._unsaved
        self.confirm(Seen(dict(read.positions), dict(read.prompts), silences=dict(read.silences)))
        try:
            if ids:
                await self._client._request(wire.Ack([ids] if isinstance(ids, str) else [*ids]))
        finally:
            for job_id in ids:
                self._unsaved.endings.pop(job_id, None)

    async def take_news(self, limit: int | None = None) -> list[Job]:
        """The jobs not reported yet: those in the inbox, then those that wait for input or hang.

        They now count as reported. Once you have saved them, `acknowledge` those that are `done` or
        `is_crash_looping`.
        """
        return [each.job for each in self._take(await self._ask(ops.GetNews(limit)))]

    async def take_notifications(
        self, limit: int | None = None, *, enough: int | None = None
    ) -> list[tuple[Job, str]]:
        """`take_news`, with each job's `notification`. It stops once it has `enough` characters."""
        taken, length = [], 0
        for notice in self._take(await self._ask(ops.GetNews(limit, summaries=True))):
            text = notification(notice, self._has_our_shell)
            taken.append((notice.job, text))
            if enough is not None and (length := length + len(text)) >= enough:
                break
        return taken

    async def wait_for_news(self, *, or_idle: bool = False, tasks_only: bool = False) -> bool:
        """Wait until `take_news` has a job. With `or_idle`, return false once none is unfinished.

        With `tasks_only`, services and jobs that sit at a prompt do not count as unfinished.
        """
        op = ops.GetNews(1, or_idle=or_idle, tasks_only=tasks_only)
        while found := (await self._ask(op, wait=None)).notices:
            if self._is_unreported(found[0].job):  # A call may have reported it while we waited.
                return True
        return False

    async def _ask(self, op: ops.ToolOp[T], wait: float | None = 0) -> T:
        if self.mask_secrets and not isinstance(op, ops.RunShell):  # Its job has them.
            op.env = await self._variables()
        op.unsaved, op.masked = self._unsaved, self.mask_secrets
        return cast(T, await self._client._request(op, wait))

    def _is_unreported(self, job: Job) -> bool:
        if job.done or job.is_crash_looping:
            return self._unsaved.endings.get(job.id) != job.done
        if job.usage and not job.needs_input:
            return self._unsaved.silences.get(job.id, 0) < ops.SILENT_ENOUGH_TO_WAKE
        return self._unsaved.prompts.get(job.id) != job.prompts

    def _take(self, answer: Answer) -> Iterable[Notice]:
        """Each counts as reported as it is taken. Calls that overlap get the same notices."""
        for notice in answer.notices:
            if self._is_unreported(notice.job):
                self.note(Seen.of([notice.job]))
                yield notice

    async def _answer(self, name: str, arguments: object, options: Options) -> ToolResult:
        try:
            if not isinstance(arguments, tools.Shell):
                arguments = tools.parse(name, arguments, self._session)
            return await self._run(arguments, options)
        except Unavailable:
            raise
        except SvaError as error:
            refused = Answer(refusal=wire.Failure(error.code, str(error)))
        with suppress(SvaError):  # Like any result, a refusal carries the owner's news.
            news = await self._ask(ops.GetNews(ops.NOTICES_PER_ANSWER, summaries=True))
            refused.notices, refused.more_notices = news.notices, news.more_notices
        return self._result(refused)

    async def _run(self, asked: tools.AnyCall, options: Options) -> ToolResult:
        match asked:
            case tools.Shell():
                ran = await self._ask(await self._shell(asked, options), self._max_wait)
                return self._result(ran, self._on_shell(ran, asked))
            case tools.JobWait(None) if self._shared:
                raise Invalid("Give job_ids, because other agents may have jobs here too.")
            case tools.JobWait(ids, wait, until):
                seconds = self._max_wait if wait is None else min(wait, self._max_wait)
                waited = await self._ask(ops.WaitForJob(ids, until, bool(until or wait)), seconds)
                remarks = list(_remarks.on_wait(waited, until, self._said))
                lines = remarks if waited.report else _results.still_running(waited, remarks)
                return self._result(waited, lines)
            case tools.JobOutput(job_id, line, tail, offset, grep, context):
                read = ops.ReadOutput(job_id, line, tail, offset, grep, context or 0)
                return self._result(await self._ask(read), asked=asked)
            case tools.JobSend():
                return self._result(await self._ask(await self._send(asked, options)))
            case tools.JobCancel(job_id):
                cancelled = await self._ask(ops.CancelJob(job_id, _token(options)))
                return self._result(cancelled, _remarks.on_cancel(cancelled))
            case tools.JobList():
                listing, cwd = await self._ask(ops.ListJobs(self._session)), None
                if self._shared:  # A last line may be another agent's result.
                    for jobs in listing.unfinished, listing.finished:
                        jobs[:] = [structs.replace(job, tail=None) for job in jobs]
                if self._session:
                    self._told_cwd = listing.session_cwd
                    cwd = listing.session_cwd or await self._starting_directory()
                return self._result(listing, _results.job_list(listing, cwd))

    async def _starting_directory(self) -> str | None:
        with suppress(Invalid):  # It has been deleted.
            start = describe("", {"cwd": self._cwd, "env": {}}, await self._client._origin()).cwd
            return wire.to_bytes(start).decode(errors="backslashreplace")
        return None

    def _result(
        self, answer: Answer, lines: Iterable[str] = (), asked: tools.JobOutput | None = None
    ) -> ToolResult:
        """`lines` follow the report of a job. If there is none, they are the whole text."""
        lines = [answer.refusal.message] if answer.refusal else [*lines]
        lines += _remarks.on_since(since := answer.since)
        if since and since.session == "took" and since.session_cwd != self._told_cwd:
            lines.append(_remarks.now_in(since.session_cwd))
            self._told_cwd = since.session_cwd
        if report := answer.report:
            result = self._describe(answer, report, lines, asked)
        else:
            result = message("\n".join(lines))
        result = _results.with_remarks(result, (each.sentence for each in answer.errors))
        if self.mask_secrets:
            result = _results.with_remarks(result, self._said.once(None, _results.on_masks(result)))
        if self._shared:
            result = _leave_for_others(answer, result)
        self.note(seen := answer.seen or Seen())
        owed = list(seen.endings)
        if report and isinstance(answer, Ran) and answer.is_own_result:
            owed.remove(report.job.id)
        notices = list(self._take(answer))
        seen.add(news := Seen.of(jobs := tuple(each.job for each in notices)))
        notes = [notification(each, self._has_our_shell) for each in notices]
        result = _results.with_notifications(result, notes, answer.more_notices)
        endings, is_error = (*owed, *news.endings), answer.refusal is not None
        return replace(result, is_error=is_error, endings=endings, notified=jobs, seen=seen)

    def _describe(
        self, answer: Answer, report: Report, lines: list[str], asked: tools.JobOutput | None
    ) -> ToolResult:
        next_step = self._next_step(report.job)
        return _results.job_result(report, asked, lines, next_step, self._said, self._has_our_shell)

    def _next_step(self, job: Job) -> Iterable[str]:
        is_own = job.owner == self._client.owner
        return _remarks.next_step(job, is_own, self._meanwhile, has_our_shell=self._has_our_shell)

    @property
    def _meanwhile(self) -> str:
        """What the model should do while its job runs."""
        return _remarks.IF_WOKEN[self.is_woken]

    async def _shell(self, shell: tools.Shell, options: Options) -> ops.RunShell:
        if self._guard:
            may_run_forever = shell.service or shell.pty
            if why := self._guard(shell.command, may_run_forever, self._shell_wait, shell.timeout):
                raise Invalid(why)
        earlier, self._launcher = self._launcher, [*(options.get("launcher") or ())]
        if self._session and earlier not in (None, self._launcher):
            raise Invalid(  # In another directory, a command such as `rm -r *` could do harm.
                "Nothing was run, because your sandbox has changed, and each sandbox has a "
                "directory and variables of its own. Check them before you go on."
            )
        origin, start, cwd = await self._client._origin(), self._cwd, None
        if shell.cwd and shell.cwd.startswith(("~", "/")):
            cwd = describe("", {"cwd": shell.cwd, "env": {}}, origin).cwd
            start = start if self._session else shell.cwd  # Our own may have been deleted.
        options |= Options(
            name=shell.name,
            cwd=start,
            extra_env=self._extra_env,
            timeout=shell.timeout or (None if shell.service else self._shell_timeout),
            unique=True,
            service=shell.service,
            stdin=shell.service,  # Many watchers exit at the end of their input.
            pty=shell.pty,
            after=shell.after,
            session=self._session or self._shared,
            watch_pipelines=bool(_HAS_A_PIPE.search(shell.command)),
            **cast(Options, self._sandbox),
        )
        command = shell.command if shell.command.strip() else ":"  # The daemon refuses a blank.
        return ops.RunShell(
            describe(command, options, origin),
            wire.new_token(),
            self._shell_wait,
            cwd or shell.cwd,
            wire.CheckReady(**structs.asdict(shell.ready)) if shell.ready else None,
            longer_wait=min(shell.wait or 0, self._max_wait),
            fresh=isinstance(shell, tools.SessionShell) and shell.fresh,
            only_login=self._shared and not self._session,
        )

    def _on_shell(self, ran: Ran, shell: tools.Shell | None = None) -> Iterable[str]:
        if ran.report:
            told, self._told_cwd = self._told_cwd, ran.session_cwd
            yield from _remarks.on_shell(ran, ran.report.job, shell, self._said) if shell else ()
            yield from _remarks.on_state(ran, ran.report.job, self._session, told)

    async def _send(self, send: tools.JobSend, options: Options) -> ops.TypeInto:
        keys = send.keys or []
        ends_in_a_key = bool(keys) or not send.input[-1:].isprintable()
        if not ends_in_a_key if send.enter is None else send.enter:
            keys = [*keys, "enter"]
        token, launcher = _token(options), [*(options.get("launcher") or ())]
        sandbox = await self._client.resolve_sandbox(**self._sandbox)
        return ops.TypeInto(
            send.job_id, token, send.input, keys, self._shell_wait, sandbox, launcher
        )


def _token(options: Options) -> str:
    """The daemon acts on a job once for each token, and a repeated call has the same one."""
    key = options.get("key") or wire.new_token()
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:24]


def _leave_for_others(answer: Answer, result: ToolResult) -> ToolResult:
    """Take from `answer` the news that may be another agent's, and only say that there is some."""
    if answer.report and answer.report.job.done and not isinstance(answer, Ran | ops.Waited):
        answer.seen = None
    unread, answer.notices = [each.job.id for each in answer.notices], []
    return _results.with_unread(result, unread)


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

    paths = [] if writable is None else listed(writable)
    return SandboxOptions(sandbox=mode, workspace=fixed(cwd or "."), writable=[*map(fixed, paths)])
