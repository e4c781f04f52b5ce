"""The configuration that `sva setup` prints, for merging into a harness's settings by hand.

Only Claude Code gets hooks this way. The others get the profile `other`, and long waits.
"""

import json
import shlex
from typing import NamedTuple

from . import claude_code, codex, gemini, opencode
from .choices import NAME, Choices

_LONG_WAIT = ["--max-wait", "10m"]
_UNTESTED = "This set-up is untested. "


class SetupStep(NamedTuple):
    instruction: str
    text: str


def _claude_code(choices: Choices) -> list[SetupStep]:
    server = json.dumps(claude_code.server(choices))
    hooks = claude_code.hooks(choices, f"mcp__{NAME}__")
    return [
        SetupStep(
            "Run this", shlex.join(["claude", "mcp", "add-json", "--scope", "user", NAME, server])
        ),
        _merge_into("~/.claude/settings.json", {"hooks": hooks}),
    ]


def _codex(choices: Choices) -> list[SetupStep]:
    table = codex.server(choices.server("other") + _LONG_WAIT, choices.trust)
    for tool, settings in table.pop("tools").items():
        table[f"tools.{tool}.approval_mode"] = settings["approval_mode"]
    # TOML reads JSON's strings, numbers and arrays, but not its escapes for surrogate pairs.
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()]
    text = "\n".join([f"[mcp_servers.{NAME}]", *lines])
    return [SetupStep("Add this to ~/.codex/config.toml", text)]


def _gemini(choices: Choices) -> list[SetupStep]:
    server = gemini.server(choices.server("other") + _LONG_WAIT) | {"trust": choices.trust}
    return [_merge_into("~/.gemini/settings.json", {"mcpServers": {NAME: server}})]


def _opencode(choices: Choices) -> list[SetupStep]:
    server = opencode.server(choices.server("other") + _LONG_WAIT)
    settings = {"mcp": {NAME: server}, "permission": opencode.permissions(choices)}
    return [_merge_into("~/.config/opencode/opencode.json", settings)]


def _cursor(choices: Choices) -> list[SetupStep]:
    command, *arguments = choices.server("other")
    server = {"type": "stdio", "command": command, "args": arguments}
    return [_merge_into("~/.cursor/mcp.json", {"mcpServers": {NAME: server}}, _UNTESTED)]


def _copilot(choices: Choices) -> list[SetupStep]:
    command, *arguments = choices.server("other")
    server = {"type": "local", "command": command, "args": arguments, "tools": ["*"]}
    return [_merge_into("~/.copilot/mcp-config.json", {"mcpServers": {NAME: server}}, _UNTESTED)]


def _merge_into(path: str, settings: object, warning: str = "") -> SetupStep:
    text = json.dumps(settings, indent=2, ensure_ascii=False)
    return SetupStep(f"{warning}Merge this into {path}", text)


STEPS = {
    "claude-code": _claude_code,
    "codex": _codex,
    "gemini": _gemini,
    "opencode": _opencode,
    "cursor": _cursor,
    "copilot": _copilot,
}
