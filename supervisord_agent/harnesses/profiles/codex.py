"""Codex. sva is a plugin, in a local marketplace of its own."""

import json
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from supervisord_agent_client import Unavailable

from ..setup.choices import CALL_TIMEOUT, GUARDED_TOOLS, HOOK_TIMEOUT, NAME, Choices, SetupStep
from ..setup.plugin import (
    COMMAND_TIMEOUT,
    MANIFEST,
    MARKETPLACE,
    PLUGIN_ID,
    Plugin,
    folder_named_by,
)
from ..setup.settings_file import Settings
from . import HookEvent, Permit, Waking

_Request = Callable[[str, object], Any]


def _server(argv: list[str], approves: bool) -> dict[str, Any]:
    asking = {tool: {"approval_mode": "prompt"} for tool in GUARDED_TOOLS if not approves}
    return {
        "command": argv[0],
        "args": argv[1:],
        "tool_timeout_sec": CALL_TIMEOUT,
        "required": True,  # Without this, the first turn may begin before the tools are there.
        "default_tools_approval_mode": "approve",
        "tools": asking,
    }


class Codex(Plugin):
    name = program = "codex"
    servers_key = "mcp_servers"
    unregisters_to_update = False  # That would also delete the user's rules for the plugin.
    calls_name_conversation = True
    capabilities = ("codex/sandbox-state",)

    async def permit(self, script: str, meta: Mapping[str, Any]) -> Permit | None:
        from ._codex_rules import permit  # Imported late, because it loads a bash parser.

        return await permit(script, meta)

    def is_never_woken(self, meta: Mapping[str, Any]) -> bool:
        """A subagent's thread is not that of its session."""
        return meta.get("sessionId") not in (None, meta.get("threadId"))

    def what_is_granted(self, choices: Choices) -> str:
        if choices.is_remote:
            return super().what_is_granted(choices)
        rules = "Your rules hold: what they forbid is refused, and a `prompt` rule asks you."
        if choices.sandbox:
            asks = "without asking" if choices.trust else "once you have approved each"
            return f"Commands run {asks}, inside sva's sandbox in place of Codex's. {rules}"
        if choices.trust:
            return (
                f"Commands run without asking, inside Codex's sandbox. {rules} With a Codex that "
                "does not name its sandbox, they run as you, and your rules will not apply."
            )
        return f"Commands run inside Codex's sandbox, and ask where its own shell would. {rules}"

    def waking(self, event: HookEvent, arguments: list[str]) -> Waking:
        is_headless = event.headless or "exec" in arguments or arguments[:1] in (["e"], ["review"])
        if is_headless or not event.session_id:
            return Waking(blocks_harness=True)

        def queue(text: str) -> bool:
            argv = ["codex", "queue", f"--thread={event.session_id}", f"--message={text}"]
            return subprocess.call(argv, stdin=subprocess.DEVNULL) == 0

        return Waking(queue, detaches=True)

    def printed_setup(self, choices: Choices) -> list[SetupStep]:
        table = _server(choices.server_without_hook(), choices.trust)
        for tool, settings in table.pop("tools").items():
            table[f"tools.{tool}.approval_mode"] = settings["approval_mode"]
        # TOML reads JSON's strings, numbers and arrays, but not its escapes for surrogate pairs.
        lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()]
        text = "\n".join([f"[mcp_servers.{NAME}]", *lines])
        limit = "Codex's sandbox and rules apply to sva's shell only with --install."
        return [SetupStep(f"{limit} Add this to ~/.codex/config.toml", text)]

    def settings_with_servers(self) -> list[Settings]:
        """Only for reading. Codex makes the changes, and replaces the file whole."""
        import tomllib  # Imported late, so that the hook does not wait for it.

        path = folder_named_by("CODEX_HOME", "~/.codex") / "config.toml"
        return [Settings(path, lambda text: tomllib.loads(text.removeprefix("\ufeff")))]

    def files(self, choices: Choices) -> Mapping[str, object]:
        hook = choices.hook(self.name)
        hooks = {
            "SessionStart": [{"hooks": [hook]}],
            "PreToolUse": [choices.mask_hook(self.name, "apply_patch", "Bash")],
            "Stop": [{"hooks": [hook | {"timeout": HOOK_TIMEOUT}]}],
        }
        entry = {"name": NAME, "source": {"source": "local", "path": f"./{NAME}"}}
        # In Codex's sandbox, the server knows which commands need the user. Elsewhere all do.
        server_asks = not (choices.trust or choices.sandbox or choices.is_remote)
        argv = [*choices.server(self.name), *(["--ask"] if server_asks else [])]
        servers = {choices.server_name: _server(argv, choices.trust or server_asks)}
        return {
            ".agents/plugins/marketplace.json": {"name": MARKETPLACE, "plugins": [entry]},
            f"{NAME}/.codex-plugin/plugin.json": MANIFEST | {"mcpServers": "./.mcp.json"},
            f"{NAME}/.mcp.json": {"mcpServers": servers},
            f"{NAME}/hooks/hooks.json": {"hooks": hooks},
        }

    def register(self, choices: Choices) -> Iterator[str]:
        self.run("plugin", "marketplace", "add", str(self.folder))
        self.run("plugin", "add", PLUGIN_ID)
        yield f"Installed the plugin {PLUGIN_ID}, from {self.folder}."
        with _app_server() as request:
            trust = {h["key"]: {"trusted_hash": h["currentHash"]} for h in _our_hooks(request)}
            edit = {"keyPath": "hooks.state", "value": trust, "mergeStrategy": "upsert"}
            request("config/batchWrite", {"edits": [edit]})
        yield "Marked the plugin's hooks as trusted, as `/hooks` would. Each runs `sva hook`."

    def unregister(self) -> None:
        with _app_server() as request:
            edits = [
                {"keyPath": f'hooks.state."{h["key"]}"', "value": None, "mergeStrategy": "replace"}
                for h in _our_hooks(request)
            ]
            request("config/batchWrite", {"edits": edits})
        self.run("plugin", "remove", PLUGIN_ID, check=False)
        self.run("plugin", "marketplace", "remove", MARKETPLACE, check=False)

    def registration_fault(self) -> str | None:
        with _app_server() as request:
            hooks = _our_hooks(request)
        if not hooks:
            return "Its plugin is disabled or was removed."
        if not all(hook["enabled"] and hook["trustStatus"] == "trusted" for hook in hooks):
            return "It does not run sva's hooks, so nothing wakes the model."
        return None

    def remove_server(self, settings: Settings) -> None:
        self.run("mcp", "remove", NAME)


def _our_hooks(request: _Request) -> list[dict[str, Any]]:
    (found,) = request("hooks/list", {})["data"]
    return [hook for hook in found["hooks"] if hook.get("pluginId") == PLUGIN_ID]


@contextmanager
def _app_server() -> Iterator[_Request]:
    """Only Codex knows a hook's hash, and it edits its settings without losing comments."""
    with subprocess.Popen(
        ["codex", "app-server"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        text=True,
    ) as process:

        def request(method: str, params: object) -> Any:
            message = {"id": method, "method": method, "params": params}
            print(json.dumps(message), file=process.stdin, flush=True)
            replies = (each for each in map(json.loads, process.stdout or ()) if "id" in each)
            reply = next(replies, {"error": {"message": "it exited"}})
            if "error" in reply:
                raise Unavailable(
                    f"`codex app-server` did not answer {method}: {reply['error']['message']}. "
                    "Run `codex doctor`, and try again."
                )
            return reply["result"]

        (limit := threading.Timer(COMMAND_TIMEOUT, process.terminate)).start()
        try:
            request("initialize", {"clientInfo": MANIFEST})
            yield request
            process.communicate()  # It exits at the end of its input, or else at the time limit.
        except BaseException:
            process.terminate()
            raise
        finally:
            limit.cancel()
