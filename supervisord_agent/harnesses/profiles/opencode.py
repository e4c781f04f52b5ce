"""OpenCode. sva is a plugin: one file, which offers the tools and wakes the model."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..builtin import Support
from ..setup.choices import CALL_TIMEOUT, GUARDED_TOOLS, NAME, Choices, SetupStep, merge_into
from ..setup.plugin import NAMES, Plugin, folder_named_by, free_name, write
from ..setup.settings_file import Settings
from . import HookEvent, Waking

_SCRIPT = f"{NAME}.js"
_PARTS = ("opencode.js", "opencode_server.js", "opencode_tools.js", "opencode_shell.js")
"""They are joined into one module, so the first has the imports of all."""
_STARTUP_FILE, _STAND_IN = "shell/.zshenv", "shell/stand-in.sh"
# Bash reads this as its BASH_ENV, and zsh as its .zshenv. Only the call's own shell may act on it.
_STARTUP = """unset BASH_ENV
[ "${BASH_EXECUTION_STRING-${ZSH_EXECUTION_STRING-}}" != "${SVA_COMMAND-none}" ] ||
  exec @STAND_IN@ "${ZSH_ARGZERO-$0}"
"""
_HEADING = b"\n// sva's plugin for OpenCode. `sva setup opencode --install` writes this file"


def _server(argv: list[str]) -> dict[str, object]:
    return {"type": "local", "command": argv, "timeout": CALL_TIMEOUT * 1000}


def _tell_plugin(text: str) -> bool:
    """The plugin answers with a line once the model has the message."""
    print(json.dumps(text), flush=True)
    return bool(sys.stdin.buffer.readline())


class OpenCode(Plugin):
    name = program = "opencode"
    servers_key = "mcp"
    unregisters_to_update = False
    calls_name_conversation = True
    conversation_argument = "sva_conversation"

    @property
    def builtin_shell(self) -> Support:
        return Support("1.19.5", self.folder)

    def what_is_granted(self, choices: Choices) -> str:
        where = " They run inside sva's sandbox." if choices.sandbox else ""
        return (
            "Commands follow your rules for `bash` and `external_directory`, with or without "
            f"--trust. By default, OpenCode asks only about paths outside the project.{where}"
        )

    def read_hook_input(self) -> bytes:
        return sys.stdin.buffer.readline()  # The plugin keeps stdin open for its answer.

    def waking(self, event: HookEvent, arguments: list[str]) -> Waking:
        return Waking(_tell_plugin, exit_code=0, blocks_harness=event.headless)

    def printed_setup(self, choices: Choices) -> list[SetupStep]:
        server = _server(choices.server_without_hook())
        action = "allow" if choices.trust else "ask"
        rules = {f"{NAME}_{tool}": action for tool in GUARDED_TOOLS}
        settings = {"mcp": {NAME: server}, "permission": rules}
        return [merge_into("~/.config/opencode/opencode.json", settings)]

    @property
    def _settings_folder(self) -> Path:
        return folder_named_by("XDG_CONFIG_HOME", "~/.config") / "opencode"

    def settings_with_servers(self) -> list[Settings]:
        names = ("config.json", "opencode.json", "opencode.jsonc")
        return [Settings(self._settings_folder / name) for name in names]

    def _script(self, name: str) -> Path:
        return self._settings_folder / "plugins" / f"{name}.js"

    def _our_scripts(self) -> list[Path]:
        scripts = map(self._script, NAMES)
        return [each for each in scripts if each.is_file() and _HEADING in each.read_bytes()]

    def files(self, choices: Choices) -> Mapping[str, object]:
        settings = {
            "name": choices.server_name,
            "server": _server(choices.server(self.name)),
            "hook": choices.hook_argv(self.name),
            "tools": choices._replace(trust=True).approved_tools,
            "guarded": GUARDED_TOOLS,
            "builtin": choices.builtin_shell_argv(self.name),
            "startupFile": str(self.folder / _STARTUP_FILE),
        }
        script = "\n".join(Path(__file__).with_name(part).read_text() for part in _PARTS)
        stand_in = Path(__file__).with_name("opencode_shell.sh").read_text()
        bash = shutil.which("bash") or "/bin/bash"
        command = shlex.join([bash, str(self.folder / _STAND_IN)])
        return {
            _SCRIPT: f"const SETTINGS = {json.dumps(settings)};\n\n{script}",
            _STARTUP_FILE: _STARTUP.replace("@STAND_IN@", command),
            _STAND_IN: stand_in.replace("@HANDOVER@", self.builtin_shell.handover_script()),
        }

    def register(self, choices: Choices) -> Iterator[str]:
        if ours := self._our_scripts():
            script = ours[0]
        else:
            name = free_name("plugins", lambda each: os.path.lexists(self._script(each)))
            script = self._script(name)
        write(script, (self.folder / _SCRIPT).read_text())
        yield f"Wrote the plugin {script}."

    def unregister(self) -> None:
        for script in self._our_scripts():
            script.unlink()

    def registration_fault(self) -> str | None:
        return None if self._our_scripts() else "Its plugin was removed."

    def remove_server(self, settings: Settings) -> None:
        for tool in GUARDED_TOOLS:
            if settings.get("permission", f"{NAME}_{tool}") in ("ask", "allow"):
                settings.remove("permission", f"{NAME}_{tool}")
        super().remove_server(settings)
