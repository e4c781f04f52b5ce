"""Each API's own shell tool: Anthropic's `bash`, and OpenAI's `shell`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from ..protocol.conversation import OUTPUT_LIMIT
from ..text import shorten
from ..tools import ToolResult, message, with_remarks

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
_ROOM_FOR_REMARKS = 400


class _Bash(Struct):
    command: str | None = None
    restart: bool | None = None

    def __post_init__(self) -> None:
        if self.command is None and not self.restart:
            raise ValueError("give `command` or `restart`")


class _Action(Struct):
    """What a `shell_call` asks for. The length is that of all its outputs together."""

    commands: Annotated[list[str], Meta(min_length=1)]
    timeout_ms: Annotated[int, Meta(ge=0)] | None = None
    max_output_length: Annotated[int, Meta(ge=0)] | None = None


def read(given: object, kind: type[T]) -> T | ToolResult:
    """The arguments, or the error result for the model."""
    try:
        return msgspec.convert(given, kind, strict=False, from_attributes=True)
    except (msgspec.ValidationError, UnicodeError) as error:
        return message(f"Bad arguments: {error}. Nothing was done.", is_error=True)


async def bash(run: Run, arguments: object, key: str) -> AsyncIterator[ToolResult]:
    if isinstance(asked := read(arguments, _Bash), ToolResult):
        yield asked
        return
    # A restart is a job too, so that a repeat of its call restarts nothing.
    result = await run(asked.command or "", key=key, fresh=bool(asked.restart))
    yield with_remarks(result, [_RESTARTED] if asked.restart and result.job else [])


async def shell_call(
    run: Run, arguments: object, key: str, *, starts: bool = True, remarks: Sequence[str] = ()
) -> AsyncIterator[ToolResult]:
    """A result for each command, in order. Together they fit the call's `max_output_length`.

    Otherwise the API would cut off the end of the output, where a failure's cause often is.
    `remarks` go with the first. Unless `run` `starts` them, every command is asked about.
    """
    if isinstance(action := read(arguments, _Action), ToolResult):
        yield action
        return
    room = action.max_output_length or OUTPUT_LIMIT * len(action.commands)
    seconds = action.timeout_ms / 1000 if action.timeout_ms else None
    goes_on = True
    for number, command in enumerate(action.commands):
        share = room // (len(action.commands) - number)
        if goes_on:
            limit = max(share // 2, share - _ROOM_FOR_REMARKS)
            own_key = f"{key}/command-{number}"
            result = await run(command, key=own_key, time_limit=seconds, output_limit=limit)
            goes_on = not starts or bool(result.job and result.job.state in ("succeeded", "failed"))
        else:
            result = message(_NOT_RUN, is_error=True)
        result = with_remarks(result, () if number else remarks)
        said = str(result.structured["message"])
        output = shorten(str(result.structured.get("tail", "")), max(0, share - len(said)))
        room = max(0, room - len(output) - len(said))
        yield replace(result, structured=result.structured | {"tail": output})


def command_output(result: ToolResult) -> Json:
    """An entry of a `shell_call_output`. A job has one stream, so only our own words are stderr."""
    job, said = result.job, result.structured
    if job and (job.state == "timed_out" or not job.done):
        outcome: Json = {"type": "timeout"}
    else:
        has_own_code = job and job.exit_code is not None and (job.exit_code == 0) == job.ok
        outcome = {
            "type": "exit",
            "exit_code": said["exit_code"] if has_own_code else _NO_EXIT_CODE,
        }
    return {"stdout": said.get("tail", ""), "stderr": said["message"], "outcome": outcome}
