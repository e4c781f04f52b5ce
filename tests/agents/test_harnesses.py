"""The hooks, who owns what, and the set-up, under a stand-in for a harness."""

import json
import os
import shlex
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.harness import SVA, alive, until

ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


class StandIn:
    def __init__(self, box, **env):
        self.process = box.cleanup.enter_context(
            subprocess.Popen(
                [sys.executable, "-I", "-S", Path(__file__).with_name("stand_in.py")],
                env=os.environ | {"CLAUDE_CODE_ENTRYPOINT": "cli"} | env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        box.cleanup.callback(self.process.kill)

    def start(self, argv, given, env=None):
        order = {"argv": argv, "input": json.dumps(given) + "\n", "env": env}
        print(json.dumps(order), file=self.process.stdin, flush=True)

    def outcome(self):
        return tuple(json.loads(self.process.stdout.readline()))

    def hook(self, event):
        self.start([*SVA, "hook"], {"hook_event_name": event, "session_id": "s"})
        return self.outcome()

    def start_waiting(self):
        """Start a Stop hook, and return its process once it has reached the daemon."""

        def connected():
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    if child.num_threads() > 1:
                        return child
            return None

        self.start([*SVA, "hook"], {"hook_event_name": "Stop"})
        return until(connected)

    def shell(self, command, argv=(*SVA, "mcp"), env=None):
        params = {"name": "shell", "arguments": {"command": command}, "_meta": ENVELOPE}
        self.start(argv, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, env)
        code, stdout, stderr = self.outcome()
        assert (code, stderr) == (0, "")
        return json.loads(stdout)["result"]["structuredContent"]

    def die(self):
        self.process.kill()
        self.process.wait()


def test_two_harnesses_in_a_folder_keep_apart_and_the_next_one_inherits(box):
    sva = box.serve(shell_wait=0)
    lint, test = box.gate("lint"), box.gate("test")
    first, second = StandIn(box), StandIn(box)
    assert first.hook("SessionStart") == (0, "", "")
    linting = first.shell(f"{lint}; echo linted")["id"]
    testing = second.shell(f"{test}; echo tested; exit 1")["id"]

    code, job_summary, _ = second.hook("SessionStart")
    assert code == 0
    assert testing in job_summary
    assert linting not in job_summary

    orphan = second.start_waiting()
    first.start_waiting()
    lint.open()
    code, stdout, notice = first.outcome()
    assert (code, stdout) == (2, "")
    assert "<summary>linted</summary>" in notice
    assert first.hook("Stop") == (0, "", "")

    assert alive(orphan.pid)
    first.die()
    second.die()
    until(lambda: not alive(orphan.pid))
    test.open()
    sva.wait(testing)
    heir = StandIn(box)
    assert "Some results are unread" in heir.hook("SessionStart")[1]
    code, _, notice = heir.hook("Stop")
    assert code == 2
    assert f"<task_id>{testing}</task_id>\n<status>failed</status>" in notice


def test_one_hook_waits_for_an_owner_and_its_notice_fits_what_is_shown(box, sva, gate):
    mine = sva.for_owner("me")
    mine.start(f"{gate}; exit 9")
    waiting, other = StandIn(box, SVA_OWNER="me"), StandIn(box, SVA_OWNER="me")
    waiting.start_waiting()
    assert other.hook("Stop") == (0, "", "")
    gate.open()
    assert "<exit_code>9</exit_code>" in waiting.outcome()[2]

    loud = [mine.wait(mine.start("printf '<&>%s\\n' {1..9999}").id).id for _ in range(5)]
    code, _, notice = other.hook("Stop")
    assert code == 2
    assert len(notice) < 10_000
    assert [job.id for job in mine.inbox()] == [each for each in loud if each not in notice] != []

    garbled = box.cli("hook", input="{")
    assert garbled.returncode == 125
    assert "sva setup claude-code" in garbled.stderr


def test_a_hook_waits_on_while_no_daemon_can_start(box, sva, gate):
    sva.for_owner("me").start(f"{gate}; echo survived")
    harness = StandIn(box, SVA_OWNER="me")
    hook = harness.start_waiting()
    box.config.write_text("not toml")
    box.stop_daemon()
    until(hook.children)
    until(lambda: not hook.children())  # Its attempt to start a daemon has failed.
    box.configure()
    gate.open()
    assert "<summary>survived</summary>" in harness.outcome()[2]


def test_a_prompt_wakes_the_hook_once(box, sva, gate):
    mine, harness = sva.for_owner("me"), StandIn(box, SVA_OWNER="me")
    job = mine.start(f"{gate}; read -p 'Overwrite? ' answer; echo got $answer", pty=True)
    harness.start_waiting()
    gate.open()
    code, _, notice = harness.outcome()
    assert code == 2
    assert "<status>needs_input</status>" in notice
    assert "<summary>Overwrite?</summary>" in notice

    harness.start_waiting()
    mine.send(job.id, "yes\n")  # As a person would, through `sva attach`.
    notice = harness.outcome()[2]
    assert "got yes" in notice
    assert "needs_input" not in notice


def test_a_hook_that_holds_up_its_harness_waits_only_at_the_end_and_for_tasks(box, sva, gate):
    mine = sva.for_owner("me")
    harness = StandIn(box, SVA_OWNER="me", CLAUDE_CODE_ENTRYPOINT="sdk-cli")
    mine.start("sleep 999", service=True, name="web")
    mine.start(f"{gate}; echo built")
    assert harness.hook("PostToolUse") == (0, "", "")
    harness.start_waiting()
    gate.open()
    assert "<summary>built</summary>" in harness.outcome()[2]
    assert harness.hook("Stop") == (0, "", "")


def test_a_stripped_server_finds_the_daemon_and_the_users_tools_but_no_secrets(box):
    sva = box.serve(shell_wait=40)
    tool = box.work / "bin" / "mytool"
    tool.parent.mkdir()
    tool.write_text(f'echo "$JAVA_HOME [$API_TOKEN]"; {shlex.join(SVA)} status --json')
    tool.chmod(0o755)
    path = f"{tool.parent}:{os.environ['PATH']}"
    harness = StandIn(box, PATH=path, JAVA_HOME="/jdk", API_TOKEN="secret", SVA_OWNER="me")
    found, status = harness.shell("mytool", env={})["tail"].split("\n", 1)
    assert found == "/jdk []"
    assert json.loads(status)["pid"] == box.daemon.pid
    assert len(sva.for_owner("me").list()) == 1


def claude_code(add, settings):
    hooks = json.loads(settings)["hooks"]
    (stop,) = hooks["Stop"][0]["hooks"]
    assert stop["asyncRewake"]
    server = json.loads(shlex.split(add)[-1])
    argv = [server["command"], *server["args"]]
    assert shlex.split(stop["command"]) == ["hook" if word == "mcp" else word for word in argv]
    return argv


def codex(text):
    server = tomllib.loads(text)["mcp_servers"]["sva"]
    return [server["command"], *server["args"]]


def gemini(text):
    server = json.loads(text)["mcpServers"]["sva"]
    return [server["command"], *server["args"]]


def opencode(text):
    return json.loads(text)["mcp"]["sva"]["command"]


@pytest.mark.parametrize("argv_in", [claude_code, codex, gemini, opencode])
def test_setup_quotes_the_command_in_each_format(box, argv_in):
    owner = """it's "$(me)" \\ 🦆"""
    steps = box.json("setup", argv_in.__name__.replace("_", "-"), "--owner", owner)["steps"]
    argv = argv_in(*(step["text"] for step in steps))
    assert argv[4:7] == ["mcp", f"--owner={owner}", f"--home={box.home}"]
    assert "Serve the agent tools" in subprocess.check_output([*argv, "--help"], text=True)


def test_only_the_server_loads_the_sdk(box, sva):
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "SVA_OWNER": "me"}
    for command in ("--help", "hook"):
        imports = box.cli(command, input="", env=env).stderr
        loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
        assert "click" in loaded
        assert not loaded & {"mcp", "pydantic", "tree_sitter"}
