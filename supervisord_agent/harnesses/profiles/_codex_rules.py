"""What Codex's own shell would do with a command: its sandbox, and the user's execpolicy rules."""

import asyncio
import json
import os
import re
import shlex
import subprocess
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from supervisord_agent_client import Invalid
from supervisord_agent_client.tools.guard import read_script

from ..setup.plugin import folder_named_by
from . import Permit

SYSTEM_FOLDER = Path("/etc/codex")
# Not PATH, which differs in each run of Codex. A session belongs to one exact launcher.
_LAUNCHERS_VARIABLES = ("HOME", "CODEX_HOME", "TMPDIR")
# A rule matches only the start of a command, and the kernel limits a program's arguments.
_MOST_WORDS, _LONGEST_WORD = 50, 4000
_TIMEOUT = 30
_FORCE = re.compile(r"--force|-[^-]*f.*")


async def permit(script: str, meta: Mapping[str, Any]) -> Permit | None:
    match meta:
        case {
            "codex/sandbox-state": {"permissionProfile": dict(), "sandboxCwd": str(url)} as state,
            "codex/sandbox-launcher": {"codexExecutable": str(codex)},
        }:
            permit = Permit(_launcher(codex, state))
        case _:
            return None
    try:
        cwd = Path(unquote(urlsplit(url).path))
        return await asyncio.to_thread(lambda: _judge(script, _Rules(codex, cwd), permit))
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError) as error:
        raise Invalid(f"Nothing was run, because Codex's rules cannot be read: {error}") from None


def _launcher(codex: str, state: Mapping[str, Any]) -> list[str]:
    if state["permissionProfile"].get("type") == "disabled":
        return []
    # That helper is deleted when Codex exits. Given none, `codex sandbox` makes its own.
    lasting = json.dumps({**state, "codexLinuxSandboxExe": None}, sort_keys=True)
    given = [f"{name}={os.environ[name]}" for name in _LAUNCHERS_VARIABLES if name in os.environ]
    sandbox = [codex, "sandbox", "--sandbox-state-json", lasting, "--"]
    return ["/usr/bin/env", f"PATH={os.defpath}", *given, *sandbox]


def _judge(script: str, rules: "_Rules", permit: Permit) -> Permit:
    """Check every command of the script. Codex does so only in a plain one, so we find no less."""
    if (read := read_script(script)) is None:
        return permit._replace(question="It is too long to check against your rules.")
    if not read.is_plain:
        whole = ["/bin/bash", "-lc", script]
        permit, is_allowed = rules.apply(whole, permit)
        if rules.distrust and not is_allowed:
            permit = permit._replace(doubt=rules.distrust)
    for words in read.commands:
        permit, is_allowed = rules.apply(words, permit)
        if not is_allowed and (doubt := _danger(words) or (read.is_plain and rules.distrust)):
            permit = permit._replace(doubt=doubt)
    return permit


def _danger(words: list[str]) -> str | None:
    """Codex asks about this even where no rule does."""
    options = words[1 : words.index("--") if "--" in words else None]
    if os.path.basename(words[0]) == "rm" and any(map(_FORCE.fullmatch, options)):
        return "It deletes files by force."
    return None


class _Rules:
    """The rules of the machine, the user and the project. Its methods block, so use a thread."""

    def __init__(self, codex: str, cwd: Path) -> None:
        home, upwards = folder_named_by("CODEX_HOME", "~/.codex"), [cwd, *cwd.parents]
        root = next((each for each in upwards if (each / ".git").exists()), cwd)
        project = upwards[: upwards.index(root) + 1]
        known = _settings(home / "config.toml").get("projects", {})
        named = [known[each] for each in map(str, [*project, *_main_tree(root)]) if each in known]
        self.distrust = None
        """Why Codex asks about every command that no rule allows."""
        if named and named[0].get("trust_level") == "untrusted":
            self.distrust, project = "You do not trust this project.", []
        folders = [SYSTEM_FOLDER, home, *(each / ".codex" for each in project)]
        files = [f"--rules={file}" for each in folders for file in _rule_files(each / "rules")]
        self._required = "\n".join(_required_rules()).encode()
        if self._required:
            files.append("--rules=/dev/stdin")
        check = [codex, "execpolicy", "check", "--resolve-host-executables", *files, "--"]
        self._check = check if files else None

    def apply(self, words: list[str], permit: Permit) -> tuple[Permit, bool]:
        """Refuse the command, or add a rule's question. Also says whether a rule allows it."""
        if self._check is None:
            return permit, False
        start = [word[:_LONGEST_WORD] for word in words[:_MOST_WORDS]]
        done = subprocess.run(
            [*self._check, *start], input=self._required, capture_output=True, timeout=_TIMEOUT
        )
        if done.returncode:
            raise ValueError(done.stderr.decode(errors="replace").strip()[:1000])
        match (verdict := json.loads(done.stdout)).get("decision"):
            case None | "allow" as decision:
                return permit, decision == "allow"
            case "prompt":
                return permit._replace(question=f"Your rules ask about {_cause(verdict)}"), False
        raise Invalid(f"Nothing was run, because the user's rules forbid {_cause(verdict)}")


def _cause(verdict: Mapping[str, Any]) -> str:
    rules = (rule for each in verdict["matchedRules"] for rule in each.values())
    rule = next(each for each in rules if each["decision"] == verdict["decision"])
    return f"`{shlex.join(rule['matchedPrefix'])}`. {rule.get('justification', '')}".strip()


def _rule_files(folder: Path) -> list[Path]:
    """This avoids `glob`, which would treat an unreadable folder as empty."""
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return [each for each in files if each.suffix == ".rules" and each.is_file()]


def _required_rules() -> Iterator[str]:
    """The rules that an administrator requires, written as in a rule file."""
    rules = _settings(SYSTEM_FOLDER / "requirements.toml").get("rules", {})
    for rule in rules.get("prefix_rules", []):
        pattern = [each.get("any_of") or each["token"] for each in rule["pattern"]]
        fields = (rule | {"pattern": pattern}).items()
        given = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in fields)
        yield f"prefix_rule({', '.join(given)})"


def _main_tree(root: Path) -> list[Path]:
    """A linked work tree is trusted as its repository's main one is."""
    link = (root / ".git").read_text() if (root / ".git").is_file() else ""
    found = re.match(r"gitdir: (.*)/\.git/worktrees/", link)
    return [(root / found[1]).resolve()] if found else []


def _settings(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
