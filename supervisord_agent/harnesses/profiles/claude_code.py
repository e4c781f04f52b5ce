"""Claude Code. sva is a plugin, in a local marketplace of its own."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ..builtin import Support
from ..setup.choices import HOOK_TIMEOUT, IF_A_MASK, NAME, Choices, SetupStep, merge_into, runs_sva
from ..setup.plugin import (
    MANIFEST,
    MARKETPLACE,
    PLUGIN_ID,
    Plugin,
    folder_named_by,
    remove_with_backup,
)
from ..setup.settings_file import Key, Settings
from . import ONLY_WAITS, HookEvent, Waking

# A plugin cannot add permission rules. The user's own rules still beat this approval.
_DECISION = {"hookEventName": "PreToolUse", "permissionDecision": "allow"}
_APPROVE = shlex.join(["echo", json.dumps({"hookSpecificOutput": _DECISION})])
# This spares the main conversation a start of Python before each call.
_IF_A_SUBAGENT = """event=$(grep '"agent_id":') || exit 0; printf %s "$event" | """
_TO_WAIT = f"{ONLY_WAITS}=1 "
_MOD = "register.js"
_PARTS = ("claude_code.js", "claude_code_shell.js")
_SECONDS_TO_LOAD_A_MOD = 30
_PLUGINS_SERVER = f"mcp__plugin_{NAME}_{NAME}"
_MERGED_SERVER = re.compile(f"^mcp__{NAME}(?=__|$)")


def _server(choices: Choices) -> dict[str, object]:
    command, *arguments = choices.server(ClaudeCode.name)
    # Without alwaysLoad, the model must search for the tools before it sees them.
    return {"type": "stdio", "command": command, "args": arguments, "alwaysLoad": True}


def _hooks(choices: Choices, tool_prefix: str) -> dict[str, list[object]]:
    hook = choices.hook(ClaudeCode.name)
    holding = hook | {"timeout": HOOK_TIMEOUT}
    waking = holding | {"asyncRewake": True}
    return {
        "SessionStart": [
            {"hooks": [hook]},
            # After `/background`, the new process must wait before it has had a turn.
            {"matcher": "fork", "hooks": [waking | {"command": f"{_TO_WAIT}{hook['command']}"}]},
        ],
        "PreToolUse": [
            {
                "matcher": f"^{tool_prefix}({'|'.join(choices.approved_tools)})$",
                "hooks": [{"type": "command", "command": _APPROVE}],
            },
            {
                "matcher": f"^{tool_prefix}",
                "hooks": [hook | {"command": f"{_IF_A_SUBAGENT}{hook['command']}"}],
            },
            choices.mask_hook(ClaudeCode.name, "Write", "Edit", "NotebookEdit", "Bash"),
        ],
        "PostToolUse": [{"matcher": f"{tool_prefix}(shell|job_send)", "hooks": [waking]}],
        "Stop": [{"hooks": [waking]}],
        "SubagentStop": [{"hooks": [holding]}],
    }


class ClaudeCode(Plugin):
    name = "claude-code"
    program = "claude"
    call_id_key = "claudecode/toolUseId"

    @property
    def builtin_shell(self) -> Support:
        return Support("2.1.358", self.folder)

    @property
    def _last_start(self) -> Path:
        return self.folder / "started"

    def builtin_shell_obstacle(self) -> str | None:
        """A hook runs at each start, and so does the mod unless it is blocked."""
        started, answered = (
            each.stat().st_mtime if each.exists() else 0
            for each in (self._last_start, self.builtin_shell.obstacle_file)
        )
        if started > answered + _SECONDS_TO_LOAD_A_MOD:
            return "It did not load sva's mod, which an administrator can block."
        return super().builtin_shell_obstacle()

    def what_is_granted(self, choices: Choices) -> str:
        where = " It runs inside sva's sandbox." if choices.sandbox else ""
        others = "runs anything else without asking" if choices.trust else "asks about the rest"
        return f"sva's `shell` follows your rules and hooks for Bash, and {others}.{where}"

    def waking(self, event: HookEvent, arguments: list[str]) -> Waking:
        is_sdk = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")
        is_headless = event.headless or is_sdk or "-p" in arguments or "--print" in arguments
        # Nothing can wake a subagent, so its hook holds its turn open.
        is_held = is_headless or event.agent_id is not None
        # It drops a hook's message after about 8 wakes with no tool call between them.
        return Waking(blocks_harness=is_held, max_wakes=5)

    def moved_from(self, event: HookEvent) -> str | None:
        """`/background` looks like any other fork. Only the background job's record differs."""
        if event.source == "fork" and (folder := os.environ.get("CLAUDE_JOB_DIR")):
            with suppress(OSError, ValueError):
                match json.loads(Path(folder, "state.json").read_bytes()):
                    case {"sessionId": event.session_id, "movedFromSessionId": str(old_id)}:
                        return old_id
        return None

    def printed_setup(self, choices: Choices) -> list[SetupStep]:
        add = ["claude", "mcp", "add-json", "--scope", "user", NAME, json.dumps(_server(choices))]
        return [
            SetupStep("Run this", shlex.join(add)),
            merge_into("~/.claude/settings.json", {"hooks": _hooks(choices, f"mcp__{NAME}__")}),
        ]

    def settings_with_servers(self) -> list[Settings]:
        return [Settings(folder_named_by("CLAUDE_CONFIG_DIR", "~") / ".claude.json")]

    def server_name(self) -> str:
        # Read both files now, so that a broken one stops the set-up before anything changes.
        self.settings_with_servers()
        _settings()
        return NAME  # A plugin's servers have a namespace of their own.

    def files(self, choices: Choices) -> Mapping[str, object]:
        # Only the mod acts on --trust, because only it can apply the user's rules.
        hooks = _hooks(choices._replace(trust=False), f"{_PLUGINS_SERVER}__")
        handover = self.builtin_shell.handover_script()
        settings = {
            "trust": choices.trust,
            "hasSandbox": bool(choices.sandbox),
            "builtin": choices.builtin_shell_argv(self.name),
            "handover": handover,
        }
        if not choices.beside:
            # Claude Code puts these files in front of each command, that of a Setup hook first.
            # The user's own lines must come after ours, or they would run twice.
            files = '"$CLAUDE_ENV_FILE" "${CLAUDE_ENV_FILE%/*}/setup-hook-999.sh"'
            add = f'printf "%s\\n" {shlex.quote(handover)} | tee {files} >/dev/null'
            note = f"touch {shlex.quote(str(self._last_start))} || true"
            hooks["SessionStart"] += [
                {"hooks": [{"type": "command", "command": add}]},
                {"matcher": "startup", "hooks": [{"type": "command", "command": note}]},
            ]
        script = "\n".join(Path(__file__).with_name(part).read_text() for part in _PARTS)
        return {
            ".claude-plugin/marketplace.json": {
                "name": MARKETPLACE,
                "owner": {"name": MARKETPLACE},
                "plugins": [{"name": NAME, "source": f"./{NAME}"}],
            },
            f"{NAME}/.claude-plugin/plugin.json": MANIFEST,
            f"{NAME}/.mcp.json": {"mcpServers": {NAME: _server(choices)}},
            f"{NAME}/hooks/hooks.json": {"hooks": hooks, "modules": [f"./{_MOD}"]},
            f"{NAME}/hooks/{_MOD}": f"const SETTINGS = {json.dumps(settings)};\n\n{script}",
        }

    def register(self, choices: Choices) -> Iterator[str]:
        if not self.has_users_server(self.settings_with_servers(), NAME):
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

    def remove_server(self, settings: Settings) -> None:
        self.run("mcp", "remove", "--scope=user", NAME)

    def remove_merged_by_hand(self) -> Iterator[str]:
        yield from super().remove_merged_by_hand()
        _remove_our_hooks(settings := _settings())
        if settings.is_changed:
            yield remove_with_backup(settings, Settings.save)


def _settings() -> Settings:
    return Settings(folder_named_by("CLAUDE_CONFIG_DIR", "~/.claude") / "settings.json")


def _copy_permission_rules() -> Iterator[str]:
    """A plugin's tools have other names, which the user's rules for sva would no longer match."""
    settings, added = _settings(), []
    for kind in ("deny", "ask"):
        rules = settings.get("permissions", kind)
        for old in rules if isinstance(rules, list) else []:
            rule = _MERGED_SERVER.sub(_PLUGINS_SERVER, old) if isinstance(old, str) else old
            if isinstance(rule, str) and rule not in settings.get("permissions", kind):
                settings.append("permissions", kind, value=rule)
                added.append(f"the {kind} rule {rule}")
    if added:
        settings.save()
    yield from (f"Added {rule} to {settings.path}, to match one that you have." for rule in added)


def _remove_our_hooks(settings: Settings) -> None:
    """Work backwards, so that the indexes stay valid. A group that becomes empty is removed too."""
    for event in reversed(settings.keys("hooks")):
        for index in reversed(settings.keys("hooks", event)):
            group: tuple[Key, ...] = ("hooks", event, index)
            for hook in reversed(settings.keys(*group, "hooks")):
                command = settings.get(*group, "hooks", hook, "command")
                if not _is_our_hook(command, settings.get(*group, "matcher")):
                    continue
                if len(settings.keys(*group, "hooks")) > 1:
                    settings.remove(*group, "hooks", hook)
                elif len(settings.keys("hooks", event)) > 1:
                    settings.remove(*group)
                else:
                    settings.remove("hooks", event)


def _is_our_hook(command: object, matcher: object) -> bool:
    if command == _APPROVE:
        return str(matcher).startswith(f"^mcp__{NAME}__(")
    if isinstance(command, str):
        for prefix in _IF_A_SUBAGENT, IF_A_MASK, _TO_WAIT:
            command = command.removeprefix(prefix)
        with suppress(ValueError):
            argv = shlex.split(command)
            does_more = shlex.join(argv) != command and re.search(r"[;&|<>`(\n]", command)
            return runs_sva(argv, "hook") and not does_more
    return False
