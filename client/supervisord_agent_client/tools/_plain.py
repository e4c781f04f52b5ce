"""The shell tools that APIs and SDKs define. They take a command, and give its output."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from .. import AsyncClient, Options, passages
from ..protocol import conversation as ops
from ..protocol import wire
from ..protocol.conversation import OUTPUT_LIMIT, Answer, Notice, Ran, Report
from ..text import collapse, one_line
from . import _definitions as tools
from . import _remarks, _results
from ._results import ToolResult
from ._toolbox import AgentTools


class _Command(tools.SessionShell):
    limit: int = OUTPUT_LIMIT


class PlainShell(AgentTools):
    """For a model that expects an ordinary shell. A success has no words but its output."""

    def __init__(self, client: AsyncClient, *, job_tools: bool = False, **options: Any) -> None:
        """`options` are those of `AgentTools`. With `job_tools`, the model has `job_wait` and the
        rest, so a slow command can go on as a job.
        """
        # The guard's advice is about arguments that these shells do not have.
        defaults = {"guard": False, "shell_wait": options.get("max_wait", 50)}
        super().__init__(client, **defaults | options)
        self._has_job_tools = job_tools

    @property
    def definitions(self) -> tuple[tools.Tool, ...]:
        """The job tools. No command has a terminal to type into."""
        others = tools.Shell.tool, tools.JobSend.tool
        return tuple(each for each in super().definitions if each.name not in others)

    async def run(
        self,
        command: str,
        *,
        key: str | None = None,
        labels: Mapping[str, str] | None = None,
        time_limit: float | None = None,
        output_limit: int = OUTPUT_LIMIT,
        fresh: bool = False,
    ) -> ToolResult:
        """Run a command to its end, once for each key. Then `acknowledge` the result's `endings`.

        In `structured`, `tail` is the output and `message` is all the rest.
        """
        limit = min(output_limit, OUTPUT_LIMIT)
        asked = _Command(command, timeout=time_limit, fresh=fresh, limit=limit)
        options = Options(key=wire.new_token() if key is None else key, labels=labels)
        while True:  # Each request waits for `shell_wait`, so a box that goes silent is noticed.
            result = await self.draft(asked.tool, asked, options)
            if (job := result.job) and job.done:
                return replace(result, endings=tuple({*result.endings, job.id}))
            if job is None or self._has_job_tools:
                return result
            self.withdraw(result.seen)

    async def _shell(self, shell: tools.Shell, options: Options) -> ops.RunShell:
        op = await super()._shell(shell, options)
        op.job.unique = self._has_job_tools  # Or the model could not follow the twin.
        if isinstance(shell, _Command):
            op.output_limit = shell.limit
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
                path = one_line(f"{job.dir}/output")
                remarks.insert(0, f"That is an excerpt of the output of job {job.id}, in {path}.")
        if job.state == "lost":
            remarks.append(_remarks.CHECK_FIRST)
        headline = "" if job.ok else _results.status(job)
        return _results.worded(job, headline, output, remarks, self._next_step(job))
