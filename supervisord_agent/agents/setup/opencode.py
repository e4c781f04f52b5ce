"""sva as an OpenCode plugin: one file, which also adds the server and its permission rules."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from supervisord_agent_client import Invalid

from ..profiles import CALL_TIMEOUT
from .choices import GUARDED_TOOLS, NAME, Choices
from .plugin import Plugin, folder_named_by, read_settings, remove_with_backup, write


def server(argv: list[str]) -> dict[str, object]:
    return {"type": "local", "command": argv, "timeout": CALL_TIMEOUT * 1000}


def permissions(choices: Choices) -> dict[str, str]:
    return {f"{NAME}_{tool}": "allow" if choices.trust else "ask" for tool in GUARDED_TOOLS}


class OpenCode(Plugin):
    harness = program = "opencode"

    @property
    def _settings_folder(self) -> Path:
        return folder_named_by("XDG_CONFIG_HOME", "~/.config") / "opencode"

    @property
    def _script(self) -> Path:
        return self._settings_folder / "plugins" / f"{NAME}.js"

    def files(self, choices: Choices) -> Mapping[str, object]:
        settings = {
            "server": server(choices.server(self.harness)),
            "hook": choices.hook_argv(self.harness),
            "permissions": permissions(choices),
        }
        script = Path(__file__).with_name("opencode.js").read_text()
        return {self._script.name: f"const SETTINGS = {json.dumps(settings)};\n\n{script}"}

    def register(self, choices: Choices) -> Iterator[str]:
        write(self._script, (self.folder / self._script.name).read_text())
        yield f"Wrote the plugin {self._script}."

    def unregister(self) -> None:
        self._script.unlink(missing_ok=True)

    def registration_fault(self) -> str | None:
        return None if self._script.exists() else f"Its plugin {self._script} was removed."

    def remove_merged_by_hand(self) -> Iterator[str]:
        for path in sorted(self._settings_folder.glob("opencode.json*")):
            if path.suffix not in (".json", ".jsonc"):
                continue
            try:
                settings = read_settings(path)
            except Invalid as error:  # It has comments. The plugin's server takes the name anyway.
                yield str(error)
                continue
            if settings.get("mcp", {}).pop(NAME, None):
                for tool in GUARDED_TOOLS:
                    with suppress(KeyError, TypeError):
                        if settings["permission"][f"{NAME}_{tool}"] in ("ask", "allow"):
                            del settings["permission"][f"{NAME}_{tool}"]
                yield remove_with_backup(path, partial(write, path, settings))
