"""What sva's plugin asks OpenCode to judge. `real_harnesses` tries OpenCode's own verdicts."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from supervisord_agent.harnesses.mcp.review import of_script, of_typing
from supervisord_agent.harnesses.profiles.opencode import OpenCode
from supervisord_agent.harnesses.setup.choices import Choices
from supervisord_agent_client.tools import JobSend
from tests.client.ssh.sshd import far as far
from tests.needs import require

NODE = shutil.which("node")
STAND_IN = Path(__file__).with_name("opencode_stand_in.mjs")
UNCHECKED = "unchecked_sva_command"
NO_PUSH = {"bash": {"git push *": "deny"}}


@pytest.mark.parametrize(
    ("script", "commands"),
    [
        ("ls && git push | cat; é", ["ls", "git push", "cat", "é"]),
        ("echo 'é' é > é; git push é", ["echo 'é' é > é", "git push é"]),
        ("echo $(git push) `id`", ["echo $(git push) `id`", "git push", "id"]),
        ("f() { git push; }; export A=$(id)", ["git push", "id"]),
        ("cd src && make > log", ["make"]),
        ("make > log", ["make > log"]),
        ("cd src", []),
        ("cd . > file", ["cd . > file"]),
        ("> file", ["> file"]),
    ],
)
def test_a_script_is_split_into_its_commands(script, commands):
    review = of_script(script, ".")
    assert (list(review.commands), review.is_complete) == (commands, True)


@pytest.mark.parametrize("script", ["ls; if", "git \\", "a |" * 5000], ids=range(3))
def test_a_script_that_cannot_be_parsed_is_incomplete(script):
    assert not of_script(script, ".").is_complete


def test_always_allows_no_more_than_the_first_three_words():
    assert [*of_script("npm run test unit; ls", ".").commands.values()] == [
        "npm run test *",
        "ls *",
    ]


def test_the_directories_include_where_a_link_leads_and_the_files_that_are_named(tmp_path):
    (tmp_path / "link").symlink_to("/usr/bin")
    review = of_script("rm -f '/etc/no such' /var/*.log $X; ls /opt", f"{tmp_path}/link/..")
    assert review.directories == [str(tmp_path), "/usr", "/etc", "/var"]


@pytest.mark.parametrize(
    ("typing", "is_complete"),
    [
        ({"input": "ls"}, True),
        ({"input": "ls\n", "enter": False}, True),
        ({"input": "ls", "keys": ["Enter"]}, True),
        ({"keys": ["ctrl-c"]}, True),
        ({"input": "git pu", "enter": False}, False),
        ({"input": "git pu\t\n"}, False),
        ({"input": "git pushy\x7f\n"}, False),
        ({"input": "!git"}, False),
        ({"keys": ["up", "enter"]}, False),
    ],
)
def test_typing_is_known_only_as_whole_lines(typing, is_complete):
    assert of_typing(JobSend("job", **typing)).is_complete == is_complete


@pytest.fixture
def opencode(box):
    require(NODE, "Node.js")

    def play(*calls, rules=None, agent=None, server=None, sandbox=(), **scene):
        script = OpenCode().files(Choices([], list(sandbox), trust=True))["sva.js"]
        if server:
            script += f"\nSETTINGS.server.command = {json.dumps(server)};"
        (plugin := box.root / "sva.mjs").write_text(script)
        config = {"permission": rules or {}, "agent": {"build": {"permission": agent or {}}}}
        scene = {"version": "1.19.5", "config": config, "calls": calls} | scene
        box.serve()
        return json.loads(subprocess.check_output([NODE, STAND_IN, plugin, json.dumps(scene)]))

    return play


def shell(command, **more):
    return "shell", {"command": command, **more}


def asked(played):
    return [outcome["asked"] for outcome in played["outcomes"]]


def test_each_command_is_judged_as_bash_and_a_refusal_runs_nothing(opencode):
    played = opencode(shell("touch ran && id"), ("job_list", {}), refuses="bash")
    assert asked(played) == [{"bash": ["touch ran", "id"]}, {"sva_job_list": ["*"]}]
    assert played["outcomes"][0]["said"] == "Error: refused"
    assert not Path("ran").exists()


@pytest.mark.parametrize("sandbox", [[], ["--sandbox=workspace"]])
def test_the_sessions_directory_is_judged_until_it_starts_afresh(opencode, request, sandbox):
    if sandbox:
        request.getfixturevalue("bubblewrap_works")
    calls = shell("cd ${NONE}/usr"), shell("id", cwd="lib"), shell("pwd", fresh=True)
    played = opencode(*calls, sandbox=sandbox)
    assert [each.get("external_directory") for each in asked(played)] == [
        None,
        ["/usr/lib/*"],
        None,
    ]
    assert os.getcwd() in played["outcomes"][2]["said"]


@pytest.mark.parametrize(("rules", "is_asked"), [({}, False), (NO_PUSH, True)])
def test_what_cannot_be_parsed_is_asked_about_if_a_rule_could_apply(opencode, rules, is_asked):
    played = opencode(shell("id; if"), rules=rules, agent={"*": "allow"})
    assert (UNCHECKED in asked(played)[0]) == is_asked
    assert [*played["config"]["agent"]["build"]["permission"].items()][-1] == (UNCHECKED, "ask")


@pytest.mark.parametrize(
    ("rules", "agent", "questions"),
    [
        ({"sva_shell": "allow", "bash": "deny"}, {}, {"sva_shell": ["id", "ls"]}),
        (
            {"sva_shell": "allow", "bash": {"id *": "deny"}},
            {},
            {"sva_shell": ["id", "ls"], "bash": ["id"]},
        ),
        ({"sva_*": {"id *": "deny"}}, {}, {"sva_shell": ["id"], "bash": ["ls"]}),
        (
            {"sva_shell": "ask"},
            {"bash": {"ls": "deny"}},
            {"sva_shell": ["id", "ls"], "bash": ["ls"]},
        ),
    ],
)
def test_a_rule_for_the_tool_replaces_those_for_bash_but_not_an_agents(
    opencode, rules, agent, questions
):
    assert asked(opencode(shell("id; ls"), rules=rules, agent=agent)) == [questions]


@pytest.mark.parametrize(
    ("rules", "agent", "hidden"),
    [
        ({"bash": {"*": "deny", "ls": "allow"}}, {}, []),
        ({"bash": "deny"}, {"bash": "allow"}, []),
        ({"sva_shell": "allow", "bash": "deny"}, {}, ["sva_job_send"]),
        ({"sva_shell": "allow"}, {"bash": "deny"}, ["sva_shell", "sva_job_send"]),
    ],
)
def test_the_tools_are_hidden_where_bash_is(opencode, rules, agent, hidden):
    assert opencode(rules=rules, agent=agent)["hidden"] == hidden


def test_bad_arguments_are_refused_with_no_question(opencode):
    (outcome,) = opencode(("shell", {"script": "id"}))["outcomes"]
    assert outcome["asked"] == {}
    assert "Bad arguments" in outcome["said"]


def test_a_call_that_cannot_be_reviewed_is_asked_about(opencode):
    server = [sys.executable, "-c", "exit('it is broken')"]
    (outcome,) = opencode(shell("id && ls"), server=server)["outcomes"]
    assert outcome["asked"] == {"bash": ["id && ls"], UNCHECKED: ["id && ls"]}
    assert "it is broken" in outcome["said"]


def test_a_server_that_has_died_is_started_again(opencode, box):
    with_its_pid = f'echo $$ > {box.work}/pid; exec "$@"'
    server = ["/bin/sh", "-c", with_its_pid, "sh", *Choices([], [], False).server("opencode")]
    lost, again = opencode(shell("kill -9 $(cat pid)"), shell("id"), server=server)["outcomes"]
    assert "Jobs run on" in lost["said"]
    assert "uid=" in again["said"]


def test_nothing_runs_if_opencode_does_not_answer_a_question(opencode):
    (outcome,) = opencode(shell("touch ran"), cannotAsk=True)["outcomes"]
    assert "cannot ask" in outcome["said"]
    assert not Path("ran").exists()


@pytest.mark.parametrize("version", ["1.9.9", "unknown"])
def test_an_older_opencode_gets_an_mcp_server_and_asks_each_time(opencode, version):
    played = opencode(version=version, rules={"sva_job_*": "deny"})
    assert not played["offers_tools"]
    assert "mcp" in played["config"]["mcp"]["sva"]["command"]
    assert played["config"]["permission"] == {"sva_job_*": "deny", "sva_shell": "ask"}


def test_a_directory_on_a_host_is_not_judged_as_one_of_this_machine(opencode, far):
    server = Choices([f"--host={far.host}"], [], False).server("opencode")
    played = opencode(shell("cd /usr"), shell("cat /etc/passwd", cwd="lib"), server=server)
    assert asked(played) == [{}, {"bash": ["cat /etc/passwd"]}]


def test_setup_says_that_trust_does_not_stop_the_question_about_other_directories():
    assert "outside the project" in OpenCode().what_is_granted(Choices([], [], trust=True))
