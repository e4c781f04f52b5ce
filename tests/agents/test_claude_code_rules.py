"""What Claude Code's mod is told, and what it decides. Real verdicts are in `real_harnesses`."""

import json
import re
import shutil
import subprocess

import pytest

from supervisord_agent.harnesses.profiles.claude_code import ClaudeCode
from supervisord_agent.harnesses.setup.choices import Choices
from tests.agents.test_profiles import shell, text
from tests.agents.test_subagents import begin, call_of
from tests.needs import require

NODE = shutil.which("node")
# It calls the mod's `tool.check` hook as Claude Code does. A verdict of null is a broken API.
ENGINE = """
const hooks = {};
register((event, matcher, hook) => {
  const entry = (hooks[event] = { hook });
  return { catch: (handler) => (entry.handler = handler) };
});
const $ = {
  session: { cwd: async () => "/project" },
  settings: { read: async () => ({ sandbox: CASE.sandbox, permissions: CASE.permissions }) },
  mcp: { call: async () => ({ content: [{ text: JSON.stringify(CASE.place) }] }) },
  tool: {
    list: async () => (CASE.off ? [] : [{ name: "Bash" }]),
    check: async () => CASE.bash,
    call: (call) => hooks["classic.PreToolUse"].hook($, call, async () => CASE.hooks),
  },
};
const { hook, handler } = hooks["tool.check"];
const args = [$, { tool: `mcp__plugin_sva_sva__${CASE.tool}`, input: CASE.input }, () => CASE.own];
console.log((await hook(...args).catch(() => handler(...args))).decision);
"""
ALLOW, ASK, DENY = ({"decision": each} for each in ("allow", "ask", "deny"))
USUAL = {
    "tool": "shell",
    "input": {"command": "make", "input": "make"},
    "own": ASK,
    "bash": ALLOW,
    "hooks": {},
    "place": {"directory": "/project", "is_plain": True},
}


def plugin_files(trust):
    return ClaudeCode().files(Choices([], [], trust))


@pytest.mark.parametrize(
    ("case", "by_default", "with_trust"),
    [
        ({}, "allow", "allow"),
        ({"bash": ASK}, "ask", "allow"),
        ({"bash": ASK | {"rule": "Bash(make)"}, "own": ALLOW}, "ask", "ask"),
        ({"bash": ASK | {"setting": "a block on reads"}}, "ask", "ask"),
        ({"bash": DENY, "own": ALLOW}, "deny", "deny"),
        ({"off": True}, "deny", "deny"),
        ({"off": True, "own": ALLOW | {"rule": "ours"}}, "allow", "allow"),
        (
            {"off": True, "own": ALLOW | {"rule": "ours"}, "permissions": {"deny": ["Bash(rm)"]}},
            "ask",
            "ask",
        ),
        ({"own": DENY}, "deny", "deny"),
        ({"own": ASK | {"hook": "PreToolUse"}}, "ask", "ask"),
        ({"tool": "job_send"}, "ask", "allow"),
        ({"place": {"directory": None, "is_plain": False}}, "ask", "allow"),
        ({"hooks": {"deny": "no"}}, "deny", "deny"),
        ({"hooks": {"updatedInput": {"command": "docker run make"}}}, "ask", "ask"),
        ({"sandbox": {"enabled": True}}, "ask", "ask"),
        ({"sandbox": {"enabled": True, "allowUnsandboxedCommands": False}}, "deny", "deny"),
        ({"bash": None, "own": ALLOW}, "ask", "ask"),
    ],
)
def test_the_mod_gives_no_more_than_bash(case, by_default, with_trust):
    require(NODE, "Node.js")
    for trust, expected in (False, by_default), (True, with_trust):
        mod = plugin_files(trust)["sva/hooks/register.js"]
        script = f"{mod}\nconst CASE = {json.dumps(USUAL | case)};\n{ENGINE}"
        said = subprocess.check_output([NODE, "--input-type=module"], input=script, text=True)
        assert said.strip() == expected


def test_without_the_mod_nothing_approves_a_command_even_with_trust():
    approving, _, _ = plugin_files(trust=True)["sva/hooks/hooks.json"]["hooks"]["PreToolUse"]
    tools = ("shell", "job_send", "job_wait")
    matches = [re.search(approving["matcher"], f"mcp__plugin_sva_sva__{each}") for each in tools]
    assert [bool(each) for each in matches] == [False, False, True]


def place(claude, meta=(), **call):
    question = {"meta": dict(meta), "call": {"command": "ls", **call}}
    answer = json.loads(text(claude.call("job_list", {"sva_place_of": question})))
    return answer["directory"], answer["is_plain"]


@pytest.mark.usefixtures("bubblewrap_works")
@pytest.mark.parametrize("options", [[], ["--sandbox=workspace"]])
def test_the_server_says_where_a_call_would_run(box, options):
    box.serve(shell_wait=40)
    claude = begin(box)
    subagents = call_of(claude, "kid")
    claude.options += options
    (box.work / "below").mkdir()
    (box.work / "below/link").symlink_to("/usr/bin")
    shell(claude, "cd below")
    assert place(claude) == (f"{box.work}/below", True)
    assert place(claude, cwd="link/..") == ("/usr", True)
    assert place(claude, fresh="true") == place(claude, subagents) == (str(box.work), True)


@pytest.mark.parametrize(
    ("command", "is_plain"),
    [
        ("for i in 1 2; do cd /usr; done", True),
        ("export GIT_DIR=/elsewhere", False),
        ("CDPATH=/etc", False),
        ("ls() { true; }", False),
    ],
)
def test_a_session_is_plain_until_it_changes_what_commands_do(box, command, is_plain):
    box.serve(shell_wait=40)
    claude = begin(box)
    shell(claude, command)
    assert place(claude)[1] == is_plain


def test_arguments_are_read_as_the_call_will_read_them(box):
    box.serve(shell_wait=40)
    claude = begin(box)
    shell(claude, "cd /usr; export GIT_DIR=/elsewhere")
    assert place(claude, fresh="", cwd=[]) == ("/usr", False)
    assert place(claude, description="The call refuses this, so nobody is asked.") == (None, True)
