"""sva as a Claude Code plugin, in a local marketplace of its own."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .choices import HOOK_TIMEOUT, NAME, Choices
from .plugin import (
    MANIFEST,
    MARKETPLACE,
    PLUGIN_ID,
    Plugin,
    folder_named_by,
    read_settings,
    remove_with_backup,
    write,
)

_OUR_HOOK = re.compile(r"\b(sva|supervisord[_-]agent)['\"]? hook\b")
_PLUGINS_SERVER = f"mcp__plugin_{NAME}_{NAME}"
_MERGED_SERVER = re.compile(f"^mcp__{NAME}(?=__|$)")


def server(choices: Choices) -> dict[str, object]:
    command, *arguments = choices.server(ClaudeCode.harness)
    # Without alwaysLoad, the model must search for the tools before it sees them.
    return {"type": "stdio", "command": command, "args": arguments, "alwaysLoad": True}


def hooks(choices: Choices, tool_prefix: str) -> dict[str, object]:
    hook = choices.hook(ClaudeCode.harness)
    waking = hook | {"asyncRewake": True, "timeout": HOOK_TIMEOUT}
    # A plugin cannot add permission rules. The user's own rules still beat this approval.
    decision = {"hookEventName": "PreToolUse", "permissionDecision": "allow"}
    approve = shlex.join(["echo", json.dumps({"hookSpecificOutput": decision})])
    return {
        "SessionStart": [{"hooks": [hook]}],
        "PreToolUse": [
            {
                "matcher": f"^{tool_prefix}({'|'.join(choices.approved_tools)})$",
                "hooks": [{"type": "command", "command": approve}],
            }
        ],
        "PostToolUse": [{"matcher": f"{tool_prefix}(shell|job_send)", "hooks": [waking]}],
        "Stop": [{"hooks": [waking]}],
    }


class ClaudeCode(Plugin):
    harness = "claude-code"
    program = "claude"

    def files(self, choices: Choices) -> Mapping[str, object]:
        return {
            ".claude-plugin/marketplace.json": {
                "name": MARKETPLACE,
                "owner": {"name": MARKETPLACE},
                "plugins": [{"name": NAME, "source": f"./{NAME}"}],
            },
            f"{NAME}/.claude-plugin/plugin.json": MANIFEST,
            f"{NAME}/.mcp.json": {"mcpServers": {NAME: server(choices)}},
            f"{NAME}/hooks/hooks.json": {"hooks": hooks(choices, f"{_PLUGINS_SERVER}__")},
        }

    def register(self, choices: Choices) -> Iterator[str]:
        yield from _copy_permission_rules()
        self.run("plugin", "marketplace", "add", str(self.folder))
        self.run("plugin", "install", PLUGIN_ID)
        yield f"Installed the plugin {PLUGIN_ID}, from {self.folder}."

    def unregister(self) -> None:
        self.run("plugin", "uninstall", PLUGIN_ID, check=False)
        self.run("plugin", "marketplace", "remove", MARKETPLACE, check=False)

    def registration_fault(self) -> str | None:
        plugins = json.loads(self.run("plugin", "list", "--json"))
        if not any(each["id"] == PLUGIN_ID and each["enabled"] for each in plugins):
            return "Its plugin is disabled or was removed."
        return None

    def remove_merged_by_hand(self) -> Iterator[str]:
        servers = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")
        if NAME in read_settings(servers).get("mcpServers", {}):
            yield remove_with_backup(
                servers, lambda: self.run("mcp", "remove", "--scope=user", NAME)
            )
        settings = read_settings(path := _settings_file())
        if (others := _without_ours(settings.get("hooks", {}))) != settings.get("hooks", {}):
            yield remove_with_backup(path, lambda: write(path, settings | {"hooks": others}))


def _settings_file() -> Path:
    return folder_named_by("CLAUDE_CONFIG_DIR", "~/.claude") / "settings.json"


def _copy_permission_rules() -> Iterator[str]:
    """A plugin's tools have other names, which the user's rules for sva would no longer match."""
    settings = read_settings(path := _settings_file())
    for kind in ("deny", "ask"):
        rules = settings.get("permissions", {}).get(kind, [])
        for rule in [_MERGED_SERVER.sub(_PLUGINS_SERVER, each) for each in rules]:
            if rule not in rules:
                rules.append(rule)
                write(path, settings)
                yield f"Added the {kind} rule {rule} to {path}, to match one that you have."


def _without_ours(by_event: dict[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for event, groups in by_event.items():
        for group in groups:
            hooks = group.get("hooks", [])
            others = [each for each in hooks if not _OUR_HOOK.search(each.get("command", ""))]
            is_our_approval = group.get("matcher", "").startswith(f"^mcp__{NAME}__(")
            if (others or not hooks) and not is_our_approval:
                kept.setdefault(event, []).append(group | {"hooks": others} if hooks else group)
        if not groups:
            kept[event] = groups
    return kept
