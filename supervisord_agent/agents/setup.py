"""The configuration that `sva setup` prints for each harness."""

import json
import shlex
from collections.abc import Callable
from typing import NamedTuple

_NAME = "sva"
_WEEK = 7 * 86400
# Only Claude Code can be woken. Other harnesses get long waits, and a longer call time-out.
_LONG_WAIT = ["--max-wait", "10m"]
_CALL_SECONDS = 660


class SetupStep(NamedTuple):
    instruction: str
    text: str


Sva = Callable[[str], list[str]]
"""Returns the argv that runs an sva command, such as "mcp"."""


def _claude_code(sva: Sva) -> list[SetupStep]:
    hook = {"type": "command", "command": shlex.join(sva("hook"))}
    waking = hook | {"asyncRewake": True, "timeout": _WEEK}
    hooks = {
        "SessionStart": [{"hooks": [hook]}],
        "PostToolUse": [{"matcher": f"mcp__{_NAME}__(shell|job_send)", "hooks": [waking]}],
        "Stop": [{"hooks": [waking]}],
    }
    command, *arguments = sva("mcp")
    # Without alwaysLoad, the model must search for the tools before it sees them.
    server = {"type": "stdio", "command": command, "args": arguments, "alwaysLoad": True}
    add = ["claude", "mcp", "add-json", "--scope", "user", _NAME, json.dumps(server)]
    return [
        SetupStep("Run this", shlex.join(add)),
        _merge_into("~/.claude/settings.json", {"hooks": hooks}),
    ]


def _codex(sva: Sva) -> list[SetupStep]:
    command, *arguments = sva("mcp")
    table = {
        "command": command,
        "args": arguments + _LONG_WAIT,
        "tool_timeout_sec": _CALL_SECONDS,
        "required": True,  # Without this, the first turn may begin before the tools are there.
    }
    # TOML reads JSON's strings, numbers and arrays, but not its escapes for surrogate pairs.
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()]
    text = "\n".join([f"[mcp_servers.{_NAME}]", *lines])
    return [SetupStep("Add this to ~/.codex/config.toml", text)]


def _gemini(sva: Sva) -> list[SetupStep]:
    command, *arguments = sva("mcp")
    server = {"command": command, "args": arguments + _LONG_WAIT, "timeout": _CALL_SECONDS * 1000}
    return [_merge_into("~/.gemini/settings.json", {"mcpServers": {_NAME: server}})]


def _opencode(sva: Sva) -> list[SetupStep]:
    server = {"type": "local", "command": sva("mcp") + _LONG_WAIT, "timeout": _CALL_SECONDS * 1000}
    return [_merge_into("~/.config/opencode/opencode.json", {"mcp": {_NAME: server}})]


def _merge_into(path: str, settings: object) -> SetupStep:
    return SetupStep(f"Merge this into {path}", json.dumps(settings, indent=2, ensure_ascii=False))


HARNESSES = {"claude-code": _claude_code, "codex": _codex, "gemini": _gemini, "opencode": _opencode}
