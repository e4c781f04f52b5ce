"""Each API's own shell tool: Anthropic's `bash`, and OpenAI's `shell`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from ._results import ToolResult, message, with_remarks

T = TypeVar("T")
Json = dict[str, Any]
Run = Callable[..., Awaitable[ToolResult]]
"""`PlainShell.run`, or what stands in for it after a crash."""

DEFINITIONS: dict[str, Json] = {
    "anthropic": {"type": "bash_20250124", "name": "bash"},
    "openai-responses": {"type": "shell", "environment": {"type": "local"}},
}

_RESTARTED = "The shell has been restarted. Its jobs go on."
_NOT_RUN = "Not run, because the command before it did not finish."
_NO_EXIT_CODE = 125  # As from `sva run`.


class _Bash(Struct):
    command: str | None = None
    restart: bool | None = None

    def __post_init__(self) -> None:
        if self.command is None and not self.restart:
            raise ValueError("give `command` or `restart`")


class _Action(Struct):
    commands: Annotated[list[str], Meta(min_length=1)]
    timeout_ms: Annotated[int, Meta(ge=0)] | None = None
    max_output_length: Annotated[int, Meta(ge=0)] | None = None


class ShellCall(Struct):
    action: _Action
    status: str | None = None

    def __post_init__(self) -> None:
        if self.status == "incomplete":
            raise ValueError("the call was cut short")


def read(given: object, kind: type[T]) -> T | ToolResult:
    """The arguments, or the error result for the model."""
    try:
        return msgspec.convert(given, kind, strict=False, from_attributes=True)
    except (msgspec.ValidationError, UnicodeError) as error:
        return message(f"Bad arguments: {error}. Nothing was done.", is_error=True)


async def bash(run: Run, arguments: object, key: str) -> ToolResult:
    if isinstance(asked := read(arguments, _Bash), ToolResult):
        return asked
    # A restart is a job too, so that a repeat of its call restarts nothing.
    result = await run(asked.command or "", key=key, fresh=bool(asked.restart))
    return with_remarks(result, [_RESTARTED] if asked.restart and result.job else [])


async def shell_call(
    run: Run, call: ShellCall, key: str, results: list[ToolResult], *, recovers: bool = False
) -> None:
    """Add a result for each command to `results`, where they stay if a later one raises.

    It stops at a command that does not finish. A recovery goes on, to seal every command's key.
    """
    seconds = call.action.timeout_ms / 1000 if call.action.timeout_ms else None
    goes_on = True
    for number, command in enumerate(call.action.commands):
        result = message(_NOT_RUN, is_error=True)
        if goes_on or recovers:
            result = await run(command, key=f"{key}/command-{number}", time_limit=seconds)
        goes_on = bool(result.job and result.job.state in ("succeeded", "failed"))
        results.append(result)


def command_output(result: ToolResult) -> Json:
    """An entry of a `shell_call_output`. A job has one stream, so only our own words are stderr."""
    job, said = result.job, result.structured
    if job and (job.state == "timed_out" or not job.done):
        outcome: Json = {"type": "timeout"}
    else:
        code = job.exit_code if job else None
        if code is None or (code == 0 and job and not job.ok):  # As after a cancel that it caught.
            code = _NO_EXIT_CODE
        outcome = {"type": "exit", "exit_code": code}
    return {"stdout": said.get("tail", ""), "stderr": said["message"], "outcome": outcome}
