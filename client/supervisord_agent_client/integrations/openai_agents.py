"""An executor for the `ShellTool` of openai-agents, whose commands run once.

agent = Agent("assistant", tools=[ShellTool(executor=SvaExecutor("chat-42"))])

A call's id is its key. But the SDK saves a call only with its result, so after a crash the model
asks again under a new id. A command that an interrupted call had started then gets that run.
"""

from typing import Any

from .. import AsyncClient, Job
from ..adapter import _native
from ..platforms import missing_extra
from ..text import one_line
from ..tools import PlainShell, ToolResult, with_remarks

try:
    from agents import ShellCallOutcome, ShellCommandOutput, ShellCommandRequest, ShellResult
except ModuleNotFoundError:
    raise missing_extra("openai-agents") from None

_CALL = "sva.shell_call"
"""The label that has the id of a job's call."""
_RAN_BEFORE = "An interrupted call had started this command, so this is the result of that run."

_awaited: list[str] = []
"""The ids of the calls and jobs that this process is waiting for, in any executor."""


class SvaExecutor:
    def __init__(
        self, conversation: str, client: AsyncClient | None = None, **options: Any
    ) -> None:
        """The jobs belong to the owner `conversation`. `options` are those of `AgentTools`."""
        self._client = (client or AsyncClient()).for_owner(conversation)
        self._shell = PlainShell(self._client, **options)

    async def __call__(self, request: ShellCommandRequest) -> ShellResult:
        call_id, action = request.data.call_id, request.data.action
        interrupted = await self._interrupted()
        asked_again = [job for job in interrupted if job.command in action.commands]
        others = [job for job in interrupted if job not in asked_again]
        news = [await self._shell.mask(_news_of(job)) for job in others]

        async def run(command: str, key: str, **limits: Any) -> ToolResult:
            earlier = next((job for job in asked_again if job.command == command), None)
            if earlier:
                asked_again.remove(earlier)
                result = await self._shell.run(command, key=earlier.key, **limits)
                if result.job:  # Otherwise it ran in another directory, and is other work.
                    return with_remarks(result, [_RAN_BEFORE])
            return await self._shell.run(command, key=key, labels={_CALL: call_id}, **limits)

        ids = [call_id, *(job.id for job in interrupted)]
        _awaited.extend(ids)
        try:
            results = _native.shell_call(run, action, f"shell_call/{call_id}", remarks=news)
            outputs = [result async for result in results]
            # Until now, a crash would have left each of these for the next call to find.
            read = [id for result in outputs for id in result.endings]
            await self._shell.acknowledge([*read, *(job.id for job in others if job.done)])
        finally:
            for id in ids:
                _awaited.remove(id)
        return ShellResult([*map(_output, action.commands, outputs)])

    async def _interrupted(self) -> list[Job]:
        """The jobs whose results no call has handed over or is waiting for, oldest first."""
        unfinished = await self._client.list(("queued", "running"), without_usage=True)
        unread = await self._client.list(unread=True, without_usage=True)
        jobs = {job.id: job for job in (*unfinished, *unread) if _CALL in job.labels}
        found = [job for job in jobs.values() if {job.id, job.labels[_CALL]}.isdisjoint(_awaited)]
        return sorted(found, key=lambda job: job.created_at)


def _news_of(job: Job) -> str:
    start = f"An interrupted call had started `{one_line(job.command)}`."
    if not job.done:
        return f"{start} It is still running. To wait for its result, send the same command."
    code = "" if job.exit_code is None else f" with exit code {job.exit_code}"
    return f"{start} It ended as {job.state}{code}, and its output is in {job.dir}/output."


def _output(command: str, result: ToolResult) -> ShellCommandOutput:
    entry = _native.command_output(result)
    outcome = ShellCallOutcome(**entry["outcome"])
    return ShellCommandOutput(entry["stdout"], entry["stderr"], outcome, command)
