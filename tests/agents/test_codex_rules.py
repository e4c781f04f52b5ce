"""sva's `shell` follows Codex's rules and sandbox. The trial `codex_rules` has the real Codex."""

import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from supervisord_agent.harnesses import profiles
from supervisord_agent.harnesses.profiles import _codex_rules
from supervisord_agent.harnesses.setup.choices import Choices
from supervisord_agent_client import Invalid
from tests.agents.test_mcp import LEGACY, MODERN
from tests.harness import SVA

RULES = """
prefix_rule(pattern=["git", "push"], decision="forbidden", justification="Ask Ada.")
prefix_rule(pattern=["mkdir"], decision="prompt")
prefix_rule(pattern=["rm", "-f", "allowed"], decision="allow")
"""
CODEX = profiles.load("codex")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def meta(box, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(box.root / "codex"))
    monkeypatch.setattr(_codex_rules, "SYSTEM_FOLDER", box.root / "etc")
    write(box.root / "codex/rules/default.rules", RULES)
    source = Path(__file__).with_name("fake_codex.py").read_text()
    write(program := box.root / "bin/codex", f"#!{sys.executable} -IS\n{source}")
    program.chmod(0o755)
    state = {
        "permissionProfile": {"type": "managed"},
        "sandboxCwd": box.work.as_uri(),
        "codexLinuxSandboxExe": "/gone/when/codex/exits",
    }
    launcher = {"codexExecutable": str(program)}
    return {"codex/sandbox-state": state, "codex/sandbox-launcher": launcher}


@pytest.mark.parametrize(
    "script",
    [
        "mkdir a && git push origin",
        "ls | 'git' pu\\sh >out 2>&1 &",
        'echo "$(git push)"',
        "f() { A=1 git push; }",
        "timeout 5 env A=1 git push",
        "bash -c \"eval 'git push'\"",
        "git push; if then (",
        "cat <<EOF\n" + "é" * 200_000 + "\nEOF\ngit push",
        "true | " * 600 + "git push",
    ],
    ids=range(9),
)
async def test_a_forbidden_command_is_found_anywhere_in_a_script(meta, script):
    with pytest.raises(Invalid, match=r"forbid `git push`\. Ask Ada\."):
        await CODEX.permit(script, meta)


@pytest.mark.parametrize(
    ("script", "has_question", "has_doubt"),
    [
        ("git status; echo git push; rm -r a -- -f", False, False),
        ("rm -f allowed", False, False),
        ("rm -f allowed; sudo rm a -rf", False, True),
        ("ls && mkdir a", True, False),
        pytest.param("cat > a.md <<EOF\n" + "| a | b |\n" * 200 + "EOF", False, False, id="table"),
        pytest.param("true | " * 3000 + "git push", True, False, id="too long"),
    ],
)
async def test_it_asks_where_codex_would(meta, script, has_question, has_doubt):
    permit = await CODEX.permit(script, meta)
    assert (bool(permit.question), bool(permit.doubt)) == (has_question, has_doubt)


async def test_a_projects_and_an_administrators_rules_hold_too(box, meta):
    write(box.work / ".codex/rules/a.rules", 'prefix_rule(pattern=["a"], decision="forbidden")')
    rule = '{pattern = [{token = "b"}, {any_of = ["c", "d"]}], decision = "forbidden"}'
    write(box.root / "etc/requirements.toml", f"rules.prefix_rules = [{rule}]")
    for script in ("a", "b d"):
        with pytest.raises(Invalid, match=f"forbid `{script}`"):
            await CODEX.permit(script, meta)


async def test_in_an_untrusted_project_only_what_the_user_allows_runs_unasked(box, meta):
    write(box.work / ".codex/rules/a.rules", 'prefix_rule(pattern=["ls"], decision="allow")')
    write(box.root / "codex/config.toml", f'projects."{box.work}".trust_level = "untrusted"')
    scripts = ("ls", "rm -f allowed > other", "rm -f allowed")
    assert [bool((await CODEX.permit(each, meta)).doubt) for each in scripts] == [True, True, False]


async def test_rules_that_cannot_be_read_refuse_everything(box, meta):
    write(box.root / "codex/rules/broken.rules", "prefix_rule(")
    with pytest.raises(Invalid, match="cannot be read"):
        await CODEX.permit("ls", meta)


async def test_full_access_needs_no_launcher(meta):
    meta["codex/sandbox-state"]["permissionProfile"] = {"type": "disabled"}
    assert await CODEX.permit("ls", meta) == profiles.Permit([])


@asynccontextmanager
async def connected(era, *options, answers=None):
    """Gives a function that calls a tool, and returns its text. The user gives `answers`."""
    from mcp import Client, StdioServerParameters, types

    async def answer(context, params):
        return types.ElicitResult(action="accept", content=answers.pop(0))

    arguments = [*SVA[1:], "mcp", "--harness=codex", *options]
    server = StdioServerParameters(command=SVA[0], args=arguments, env=dict(os.environ))
    mode, user = "legacy" if era == LEGACY else "auto", answer if answers else None
    async with Client(server, mode=mode, elicitation_callback=user) as client:
        assert client.protocol_version == era
        assert "codex/sandbox-state" in client.server_capabilities.experimental

        async def call(meta, tool="shell", **arguments):
            return (await client.call_tool(tool, arguments, meta=meta)).content[0].text

        yield call


@pytest.mark.parametrize("era", [LEGACY, MODERN])
async def test_only_the_users_yes_runs_a_command_that_needs_it(box, meta, era):
    sva, answers = box.serve(shell_wait=40), [{"run": "Yes"}, {"run": "No"}, {}, {"run": "No"}]
    async with connected(era, "--ask", answers=answers) as call:
        for command in ("touch unasked", "mkdir yes", "mkdir no", "mkdir empty"):
            await call(meta, command=command)
        assert "outside the harness's sandbox" in await call({}, command="touch unconfined")
    assert (sorted(os.listdir(box.work)), answers) == (["unasked", "yes"], [])
    (launcher,) = {tuple(job.launcher) for job in sva.list(all_owners=True)}
    assert json.loads(launcher[-2]) == meta["codex/sandbox-state"] | {"codexLinuxSandboxExe": None}


async def test_trust_overrides_codexs_doubts_but_not_the_users_rules(box, meta):
    box.serve(shell_wait=40)
    async with connected(MODERN) as call:
        assert "succeeded" in await call(meta, command="rm -f a")
        assert "cannot be asked" in await call(meta, command="mkdir a")
        assert "forbid" in await call(meta, command="true && git push")
        assert "forbid" in await call(meta, "job_send", job_id="any", input="git push")


@pytest.mark.usefixtures("bubblewrap_works")
async def test_svas_sandbox_replaces_codexs_and_the_rules_still_hold(box, meta):
    sva = box.serve(shell_wait=40)
    async with connected(MODERN, "--sandbox=offline") as call:
        assert "forbid" in await call(meta, command="git push")
        assert "succeeded" in await call(meta, command="true")
    assert {(job.sandbox, *job.launcher) for job in sva.list(all_owners=True)} == {("offline",)}


@pytest.mark.parametrize(
    ("choices", "who_asks", "said"),
    [
        (Choices([], [], False), "sva", "ask where its own shell would"),
        (Choices([], [], True), None, "without asking, inside Codex's sandbox"),
        (Choices([], ["--sandbox=offline"], False), "codex", "once you have approved each"),
        (Choices(["--host=box"], [], False), "codex", "asks before each"),
        (Choices(["--host=box"], [], True), None, "rules for the harness's own shell will not"),
    ],
)
def test_setup_says_what_it_grants(choices, who_asks, said):
    (server,) = CODEX.files(choices)["sva/.mcp.json"]["mcpServers"].values()
    assert ("--ask" in server["args"]) == (who_asks == "sva")
    assert ("shell" in server["tools"]) == (who_asks == "codex")
    assert said in CODEX.what_is_granted(choices)
