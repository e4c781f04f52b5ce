"""Run-once and recovery for harnesses that reach sva only through MCP. Both ride on `_meta`."""

from dataclasses import replace

from mcp import MCPError, types

from supervisord_agent_client import SvaError
from supervisord_agent_client.tools import AgentTools, ToolResult

_KEY = "sva/key"
_PICK_UP = "sva/pickUp"
_LONGEST_KEY = 1024
_NEVER_STARTED = "This command never started, and now never will. Call shell again to run it."


async def answer(tools: AgentTools, call: types.CallToolRequestParams) -> ToolResult:
    if (key := _key_in(call, _PICK_UP)) is None:
        return await tools.call(call.name, call.arguments, key=_key_in(call, _KEY))
    if call.name != "shell" or call.arguments:
        # A server that does not know `sva/pickUp` would run the command.
        raise MCPError(types.INVALID_PARAMS, f"Send {_PICK_UP} on a shell call with no arguments.")
    try:
        result = await tools.recover(key)
    except SvaError as error:
        # Not an error result, which a harness could pass to the model as the command's failure.
        code = types.INVALID_PARAMS if error.code == "invalid" else types.INTERNAL_ERROR
        raise MCPError(code, str(error)) from None
    if result is None:
        return ToolResult(_NEVER_STARTED, {"message": _NEVER_STARTED, "started": False})
    return replace(result, structured=result.structured | {"started": True})


def is_pick_up(call: types.CallToolRequestParams) -> bool:
    return _PICK_UP in dict(call.meta or {})


def _key_in(call: types.CallToolRequestParams, name: str) -> str | None:
    """A key that is ignored would let a command start twice, so a bad one is refused."""
    meta = dict(call.meta or {})
    if name not in meta:
        return None
    if isinstance(key := meta[name], str) and 0 < len(key) <= _LONGEST_KEY:
        return key
    problem = f'_meta["{name}"] must be a string of 1 to {_LONGEST_KEY:,} characters.'
    raise MCPError(types.INVALID_PARAMS, problem)
