"""The shell tools that APIs and SDKs define. They take a command, and give its output."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .. import AsyncClient, Job, Options, passages
from ..protocol import conversation as ops
from ..protocol import wire
from ..protocol.conversation import Answer, Notice, Ran, Report
from ..text import collapse, one_line
from . import _definitions as tools
from . import _remarks, _results
from ._results import ToolResult
from ._toolbox import AgentTools

_SHORTEST_EXCERPT = 1000
_BATCH = 1 << 20


class PlainShell(AgentTools):
    """For a model that expects an ordinary shell. A success has no words but its output."""

    _has_our_shell = False

    def __init__(
        self,
        client: AsyncClient,
        *,
        job_tools: bool = False,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        """`options` are those of `AgentTools`. With `job_tools`, the model has `job_wait` and the
        rest, so a slow command can go on as a job. `env` takes the place of our own variables.
        """
        if not job_tools or "shell_wait" not in options:
            options["shell_wait"] = options.get("max_wait", 50)
        options.setdefault("guard", False)  # Its advice names arguments that these shells lack.
        super().__init__(client, **options)
        self._has_job_tools, self._env = job_tools, env

    @property
    def definitions(self) -> tuple[tools.Tool, ...]:
        """The job tools, if any. No command has a terminal to type into."""
        offered = super().definitions if self._has_job_tools else ()
        return tuple(each for each in offered if each.name not in ("shell", "job_send"))

    async def run(
        self,
        command: str,
        *,
        key: str | None = None,
        labels: Mapping[str, str] | None = None,
        time_limit: float | None = None,
        fresh: bool = False,
    ) -> ToolResult:
        """Run a command to its end, once for each key. Then `acknowledge` the result's `endings`.

        In `structured`, `tail` is the output and `message` is all the rest.
        """
        asked = tools.SessionShell(command, timeout=time_limit, fresh=fresh)
        options = Options(
            key=wire.new_token() if key is None else key, labels=labels, env=self._env
        )
        while True:  # Each request waits for `shell_wait`, so a box that goes silent is noticed.
            result = await self.draft(asked.tool, asked, options)
            if (job := result.job) and job.done:
                return replace(result, endings=tuple({*result.endings, job.id}))
            if job is None or self._has_job_tools:
                return result
            self._unsaved.remove(result.seen)

    async def staleness(self, job: Job) -> Iterable[str]:
        """Remarks on the files that have changed since a finished job began."""
        return _remarks.on_since((await self._ask(ops.Summarize(job.id))).since)

    async def mask_quotes(self, job: Job, paths: Iterable[str], texts: Iterable[str]) -> list[str]:
        """Mask texts that `job` took from these files or directories, as if it had printed them."""
        batches: list[list[str]] = []
        room = -1
        for text in texts:
            if len(text) > room or len(batches[-1]) == wire.MAX_QUOTES:
                batches.append([])
                room = _BATCH
            batches[-1].append(text)
            room -= len(text)
        named, env = [*dict.fromkeys(paths)][: wire.MAX_QUOTED_PATHS], await self._variables()
        requests = (wire.MaskQuotes(job.id, named, batch, env=env) for batch in batches)
        return [text for op in requests for text in await self._client._request(op)]

    async def fit(self, results: Sequence[ToolResult], length: int) -> list[ToolResult]:
        """Cut the longest outputs, so that all `tail`s and `message`s have `length` characters."""
        fitted = [*results]
        room = max(length // 2, length - sum(len(_part(each, "message")) for each in results))
        shortest_first = sorted(enumerate(results), key=lambda each: len(_part(each[1], "tail")))
        for done, (position, result) in enumerate(shortest_first):
            share = room // (len(results) - done)
            if result.job and len(_part(result, "tail")) > share:
                fitted[position] = await self._cut(result, result.job, share)
            room -= min(share, len(_part(result, "tail")))
        return fitted

    async def _cut(self, result: ToolResult, job: Job, length: int) -> ToolResult:
        if (pointer := _pointer(job)) not in result.text and len(pointer) < length // 2:
            result, length = _results.with_remarks(result, [pointer]), length - len(pointer) - 1
        output = _part(result, "tail")
        if length >= _SHORTEST_EXCERPT and (shorter := await self.recover(job.key, length)):
            output = _part(shorter, "tail")
        if len(output) > length:
            output = f"…{output[len(output) - length + 1 :]}"[:length]
        return replace(result, structured=result.structured | {"tail": output})

    async def _shell(self, shell: tools.Shell, options: Options) -> ops.RunShell:
        op = await super()._shell(shell, options)
        op.job.unique = self._has_job_tools  # Or the model could not follow the twin.
        return op

    def _take(self, answer: Answer) -> Iterable[Notice]:
        return super()._take(answer) if self._has_job_tools else ()

    def _on_shell(self, ran: Ran, shell: tools.Shell | None = None) -> Iterable[str]:
        yield from _remarks.on_set_up(ran, self._said)
        yield from super()._on_shell(ran)

    def _describe(
        self, answer: Answer, report: Report, lines: list[str], asked: tools.JobOutput | None
    ) -> ToolResult:
        if not isinstance(answer, Ran):
            return super()._describe(answer, report, lines, asked)
        job, excerpt = report.job, report.excerpt
        remarks = [*lines, *_remarks.failed_stages(job), *_remarks.on_confinement(job)]
        if excerpt is None:
            output = collapse(job.tail or "")
        else:
            output = passages.as_summary(excerpt, has_job_tools=self._has_job_tools)
            remarks += _remarks.on_losses(excerpt, job)
            if excerpt.text is None or excerpt.dropped or excerpt.shortened_at is not None:
                remarks.insert(0, _pointer(job))
        if job.state == "lost":
            remarks.append(_remarks.CHECK_FIRST)
        headline = "" if job.ok else _results.status(job)
        next_step = self._next_step(job) if self._has_job_tools else ()
        return _results.worded(job, headline, output, remarks, next_step)


def _pointer(job: Job) -> str:
    return f"That is an excerpt of the output of job {job.id}, in {one_line(job.dir)}/output."


def _part(result: ToolResult, name: str) -> str:
    return str(result.structured.get(name, ""))
