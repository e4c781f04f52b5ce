"""sva as a Gemini CLI extension. An extension may not approve tools, so a policy file does."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..profiles import CALL_TIMEOUT
from .choices import HOOK_TIMEOUT, NAME, Choices
from .plugin import MANIFEST, Plugin, folder_named_by, remove_with_backup, write

# Its settings can have comments, so they are searched and not parsed.
_OUR_SERVER = re.compile(rf'^(?!\s*//).*"{NAME}"\s*:\s*{{', re.MULTILINE)


def server(argv: list[str]) -> dict[str, object]:
    return {"command": argv[0], "args": argv[1:], "timeout": CALL_TIMEOUT * 1000}


class Gemini(Plugin):
    harness = program = "gemini"

    @property
    def _settings_folder(self) -> Path:
        return folder_named_by("GEMINI_CLI_HOME", "~") / ".gemini"

    @property
    def _policy(self) -> Path:
        return self._settings_folder / "policies/written-by-sva-setup.toml"

    def files(self, choices: Choices) -> Mapping[str, object]:
        hook = choices.hook(self.harness)
        hooks = {
            "SessionStart": [{"hooks": [hook]}],
            "AfterAgent": [{"hooks": [hook | {"timeout": HOOK_TIMEOUT * 1000}]}],
        }
        servers = {NAME: server(choices.server(self.harness))}
        return {
            "gemini-extension.json": MANIFEST | {"mcpServers": servers},
            "hooks/hooks.json": {"hooks": hooks},
        }

    def register(self, choices: Choices) -> Iterator[str]:
        # It would ask whether to trust sva's own folder. This answers once, and records nothing.
        trusting = {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
        self.run("extensions", "install", str(self.folder), "--consent", env=trusting)
        yield f"Installed the extension {NAME}, from {self.folder}."
        # At the lowest priority, any rule of the user's own wins. Plan mode stays read-only.
        rule = {
            "mcpName": NAME,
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
        self.run("extensions", "uninstall", NAME, check=False)

    def registration_fault(self) -> str | None:
        listed = self.run("extensions", "list", "--output-format=json")
        extensions = json.loads(listed[listed.find("[\n") :]) if "[\n" in listed else []
        if not any(each["name"] == NAME and each["isActive"] for each in extensions):
            return "Its extension is disabled or was removed."
        return None

    def remove_merged_by_hand(self) -> Iterator[str]:
        path = self._settings_folder / "settings.json"
        if path.exists() and _OUR_SERVER.search(path.read_text(errors="replace")):
            yield remove_with_backup(path, lambda: self.run("mcp", "remove", "--scope=user", NAME))
