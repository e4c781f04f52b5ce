"""What the user asked `sva setup` for, as the commands that a harness will run."""

import json
import os
import shlex
from importlib.util import find_spec
from typing import NamedTuple

from supervisord_agent_client import Invalid
from supervisord_agent_client.home import SVA

NAME = "sva"
GUARDED_TOOLS = ("shell", "job_send")
"""These run whatever the model writes, so the harness asks first, unless the user trusts them."""
_HARMLESS_TOOLS = ("job_wait", "job_output", "job_cancel", "job_list")
HOOK_TIMEOUT = 7 * 86400
CALL_TIMEOUT = 660
"""The harness's own limit on a call, which must be longer than the server's longest wait."""
_PASS_ON_A_MASK = 'event=$(grep -F "[masked") || exit 0; printf %s "$event" | "$@"'
IF_A_MASK = f"{shlex.join(['sh', '-c', _PASS_ON_A_MASK, 'sh'])} "
"""This spares other calls a start of Python. It names `sh`, as the harness's shell may be fish."""


class Choices(NamedTuple):
    connection: list[str]
    """Options for both the server and the hook."""
    sandbox: list[str]
    trust: bool
    beside: bool = False
    """Leave the harness's own shell alone."""
    server_name: str = NAME

    @property
    def approved_tools(self) -> tuple[str, ...]:
        return GUARDED_TOOLS + _HARMLESS_TOOLS if self.trust else _HARMLESS_TOOLS

    @property
    def is_remote(self) -> bool:
        return any(each.startswith(("--host=", "--via=")) for each in self.connection)

    def server(self, profile: str) -> list[str]:
        return [*SVA, "mcp", f"--harness={profile}", *self.connection, *self.sandbox]

    def server_without_hook(self) -> list[str]:
        """Nothing will wake the model, so its calls may wait long."""
        return [*self.server("other"), "--max-wait", "10m"]

    def hook_argv(self, profile: str) -> list[str]:
        return [*SVA, "hook", f"--harness={profile}", *self.connection]

    def builtin_shell_argv(self, profile: str) -> list[str] | None:
        argv = [*SVA, "builtin-shell", f"--harness={profile}", *self.connection]
        return None if self.beside else argv

    def hook(self, profile: str) -> dict[str, object]:
        return {"type": "command", "command": shlex.join(self.hook_argv(profile))}

    def mask_hook(self, profile: str, *tools: str) -> dict[str, object]:
        """It refuses a call of these tools of the harness that would write a mask."""
        hook = self.hook(profile)
        hook["command"] = f"{IF_A_MASK}{hook['command']}"
        return {"matcher": f"^({'|'.join(tools)})$", "hooks": [hook]}


class SetupStep(NamedTuple):
    instruction: str
    text: str


def merge_into(path: str, settings: object, *, tested: bool = True) -> SetupStep:
    warning = "" if tested else "This set-up is untested. "
    text = json.dumps(settings, indent=2, ensure_ascii=False)
    return SetupStep(f"{warning}Merge this into {path}", text)


def require_sdk() -> None:
    if find_spec("mcp") is None:
        raise Invalid(
            "The MCP server needs the extra supervisord-agent[mcp]. Install sva again from its "
            "clone, as with `uv tool install --force '.[all]'`."
        )


def runs_sva(argv: object, command: str) -> bool:
    """Whether this is `sva COMMAND` itself, and not a program of the user's with a similar name."""
    match argv:
        case [_, "-P" | "-I", "-m", "supervisord_agent", found, *_]:
            return bool(found == command)
        case [_, "-m", "supervisord_agent", found, *_]:
            return bool(found == command)
        case [str(program), *rest] if os.path.basename(program) in ("uv", "uvx", "pipx"):
            return any(runs_sva(rest[start:], command) for start in range(len(rest)))
        case [str(program), found, *_]:
            return os.path.basename(program) in (NAME, "supervisord-agent") and found == command
    return False
