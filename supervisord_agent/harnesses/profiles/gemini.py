"""Gemini CLI. sva is an extension. That may not approve tools, so a policy file does."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..setup.choices import CALL_TIMEOUT, HOOK_TIMEOUT, NAME, Choices, SetupStep, merge_into
from ..setup.plugin import MANIFEST, NAMES, RECEIPT, Plugin, folder_named_by, free_name, write
from ..setup.settings_file import Settings
from . import HookEvent, Waking


def _server(argv: list[str]) -> dict[str, object]:
    return {"command": argv[0], "args": argv[1:], "timeout": CALL_TIMEOUT * 1000}


def _refuse_to_stop(reason: str) -> bool:
    print(json.dumps({"decision": "deny", "reason": reason}), flush=True)
    return True


class Gemini(Plugin):
    name = program = "gemini"
    hides_subagents = True
    session = False  # A subagent's `cd` would move its parent.

    def waking(self, event: HookEvent, arguments: list[str]) -> Waking | None:
        if event.stop_hook_active:  # The model was asked already, and did not make the call.
            return None
        return Waking(_refuse_to_stop, exit_code=0, blocks_harness=True, may_be_dropped=True)

    def printed_setup(self, choices: Choices) -> list[SetupStep]:
        server = _server(choices.server_without_hook()) | {"trust": choices.trust}
        return [merge_into("~/.gemini/settings.json", {"mcpServers": {NAME: server}})]

    @property
    def _settings_folder(self) -> Path:
        return folder_named_by("GEMINI_CLI_HOME", "~") / ".gemini"

    @property
    def _policy(self) -> Path:
        return self._settings_folder / "policies/written-by-sva-setup.toml"

    def settings_with_servers(self) -> list[Settings]:
        """We edit it, because `gemini mcp remove` writes in place, and a full disk would cut it."""
        return [Settings(self._settings_folder / "settings.json")]

    def _is_our_extension(self, name: str) -> bool:
        return (self._settings_folder / "extensions" / name / RECEIPT).exists()

    def _extension_name(self) -> str:
        extensions = self._settings_folder / "extensions"
        return free_name(
            "extensions",
            lambda name: (extensions / name).exists() and not self._is_our_extension(name),
        )

    def has_users_server(self, files: list[Settings], name: str) -> bool:
        manifests = self._settings_folder.glob("extensions/*/gemini-extension.json")
        return super().has_users_server([*files, *map(Settings, manifests)], name)

    def files(self, choices: Choices) -> Mapping[str, object]:
        hook = choices.hook(self.name)
        hooks = {
            "SessionStart": [{"hooks": [hook]}],
            "BeforeTool": [
                choices.mask_hook(self.name, "write_file", "replace", "run_shell_command")
            ],
            "AfterAgent": [{"hooks": [hook | {"timeout": HOOK_TIMEOUT * 1000}]}],
        }
        servers = {choices.server_name: _server(choices.server(self.name))}
        manifest = MANIFEST | {"name": self._extension_name(), "mcpServers": servers}
        return {"gemini-extension.json": manifest, "hooks/hooks.json": {"hooks": hooks}}

    def register(self, choices: Choices) -> Iterator[str]:
        # It would ask whether to trust sva's own folder. This answers once, and records nothing.
        trusting = {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
        self.run("extensions", "install", str(self.folder), "--consent", env=trusting)
        yield f"Installed the extension {self._extension_name()}, from {self.folder}."
        # At the lowest priority, any rule of the user's own wins. Plan mode stays read-only.
        rule = {
            "mcpName": choices.server_name,
            "toolName": choices.approved_tools,
            "modes": ["default", "autoEdit"],
            "decision": "allow",
            "priority": 0,
        }
        lines = [f"{key} = {json.dumps(value)}" for key, value in rule.items()]
        write(self._policy, "\n".join(["[[rule]]", *lines]))
        yield f"Wrote {self._policy}."

    def unregister(self) -> None:
        self._policy.unlink(missing_ok=True)
        for name in filter(self._is_our_extension, NAMES):
            self.run("extensions", "uninstall", name, check=False)

    def registration_fault(self) -> str | None:
        listed = self.run("extensions", "list", "--output-format=json")
        extensions = json.loads(listed[listed.find("[\n") :]) if "[\n" in listed else []
        if not any(
            self._is_our_extension(each["name"]) and each["isActive"] for each in extensions
        ):
            return "Its extension is disabled or was removed."
        return None
