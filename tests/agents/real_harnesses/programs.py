"""Each real harness: how to point it at the scripted model, and how to start it.

`prepare` leaves what a user has after the first run: a login, and a project that they trust.
"""

import json
import os
from pathlib import Path

KEY = "scripted"
BY_HAND = {"command": "/gone/sva", "args": ["mcp"]}


def write(path, content):
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def change(path, **settings):
    write(path, json.loads(Path(path).expanduser().read_text()) | settings)


class ClaudeCode:
    name, package = "claude-code", "@anthropic-ai/claude-code@2.1.358"
    terminal, ready = ("claude",), "for shortcuts"
    reopen, reopened = ("claude", "--continue"), "for shortcuts"
    asks = "Do you want to proceed?"
    headless, resume = ("claude", "-p"), ("claude", "--continue", "-p")
    blocks_typing = False

    def prepare(self, url):
        os.environ.update(
            ANTHROPIC_BASE_URL=url,
            ANTHROPIC_API_KEY=KEY,
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        )
        first_run = {
            "hasCompletedOnboarding": True,
            "hasSeenAutoDefaultNudge": True,
            "customApiKeyResponses": {"approved": [KEY]},
            "projects": {os.getcwd(): {"hasTrustDialogAccepted": True}},
        }
        write("~/.claude.json", first_run | {"mcpServers": {"sva": BY_HAND}})
        hook = {"type": "command", "command": "/gone/python -P -m supervisord_agent hook"}
        settings = {"permissions": {"defaultMode": "default"}, "env": {"KEEP_ME": "1"}}
        write("~/.claude/settings.json", settings | {"hooks": {"Stop": [{"hooks": [hook]}]}})
        return ["~/.claude/settings.json", "~/.claude.json"]

    def own_call(self, command, **arguments):
        return "Bash", {"command": command, **arguments}

    def write_call(self, path, content):
        return "Write", {"file_path": path, "content": content}

    def subagent(self, prompt):
        return "Agent", {
            "description": "An errand",
            "prompt": prompt,
            "subagent_type": "general-purpose",
        }

    def interrupt(self, terminal):
        terminal.press("esc")

    def allow_own_shell(self, **rules):
        """`rules` has the commands to `ask` about, and those to `deny`."""
        rules = {kind: [f"Bash({command} *)"] for kind, command in rules.items()}
        change(
            "~/.claude/settings.json",
            permissions={"defaultMode": "default", "allow": ["Bash", "Write"], **rules},
        )


class Codex:
    name, package = "codex", "@openai/codex@0.177.3"
    terminal, ready = ("codex",), "scripted default"
    headless, resume = ("codex", "exec"), ("codex", "exec", "resume", "--last")
    blocks_typing = False

    def prepare(self, url):
        write(
            "~/.codex/config.toml",
            f"""# KEEP_ME
            model = "scripted"
            model_provider = "scripted"
            check_for_update_on_startup = false
            analytics.enabled = false
            model_providers.scripted = {{ name = "scripted", base_url = "{url}" }}
            [projects."{os.getcwd()}"]
            trust_level = "trusted"
            [mcp_servers.sva]
            command = "/gone/sva"
            args = ["mcp"]
            """,
        )
        return ["~/.codex/config.toml"]

    def own_call(self, command):
        return "exec_command", {"cmd": command}

    def write_call(self, path, content):
        """It offers `apply_patch` as a tool only to models that it knows."""
        patch = f"*** Begin Patch\n*** Add File: {path}\n+{content}\n*** End Patch"
        return self.own_call(f"apply_patch <<'END'\n{patch}\nEND")

    def allow_own_shell(self):
        config = Path("~/.codex/config.toml").expanduser()
        config.write_text(f'sandbox_mode = "workspace-write"\n{config.read_text()}')


class Gemini:
    name, package = "gemini", "@google/gemini-cli@0.72.0"
    terminal, ready = ("gemini",), "Type your message"
    headless, resume = ("gemini", "--prompt"), ("gemini", "--resume=latest", "--prompt")
    blocks_typing = True

    def prepare(self, url):
        os.environ.update(GOOGLE_GEMINI_BASE_URL=url, GEMINI_API_KEY=KEY, GEMINI_MODEL="scripted")
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "mcpServers": {"sva": BY_HAND},
        }
        write("~/.gemini/settings.json", "// KEEP_ME\n" + json.dumps(settings, indent=2))
        write("~/.gemini/trustedFolders.json", {os.getcwd(): "TRUST_FOLDER"})
        return ["~/.gemini/settings.json"]

    def own_call(self, command):
        return "run_shell_command", {"command": command}

    def write_call(self, path, content):
        return "write_file", {"file_path": path, "content": content}

    def allow_own_shell(self):
        write(
            "~/.gemini/policies/own.toml",
            """[[rule]]
            toolName = ["run_shell_command", "write_file"]
            decision = "allow"
            priority = 100
            allowRedirection = true
            """,
        )


class OpenCode:
    name, package = "opencode", "opencode-ai@1.19.5"
    terminal, ready = ("opencode",), "Ask anything"
    reopen, reopened = ("opencode", "--continue"), "commands"
    asks = "Permission required"
    headless, resume = ("opencode", "run"), ("opencode", "run", "--continue")
    blocks_typing = False

    def prepare(self, url):
        os.environ.update(OPENCODE_DISABLE_MODELS_FETCH="1", OPENCODE_DISABLE_AUTOUPDATE="1")
        os.environ.update(npm_config_offline="true")  # It tries to fetch the plugins' types.
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}}
        settings = {
            "username": "KEEP_ME",
            "model": "scripted/model",
            "provider": {"scripted": provider | {"models": {"model": {}}}},
            "mcp": {"sva": {"type": "local", "command": ["/gone/sva", "mcp"]}},
        }
        write("~/.config/opencode/opencode.json", settings)
        return ["~/.config/opencode/opencode.json"]

    def own_call(self, command, **arguments):
        return "bash", {"command": command, "description": "A step", **arguments}

    def write_call(self, path, content):
        return "write", {"filePath": path, "content": content}

    def subagent(self, prompt):
        return "task", {"description": "An errand", "prompt": prompt, "subagent_type": "general"}

    def interrupt(self, terminal):
        terminal.press("esc")
        terminal.shows("again to interrupt")
        terminal.press("esc")

    def allow_own_shell(self, **rules):
        rules = {"*": "allow"} | {f"{command} *": kind for kind, command in rules.items()}
        change(
            "~/.config/opencode/opencode.json",
            permission={"bash": rules, "external_directory": "allow"},
        )


PROGRAMS = {each.name: each for each in (ClaudeCode(), Codex(), Gemini(), OpenCode())}
