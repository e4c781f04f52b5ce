"""The hooks and who owns what, under a stand-in for a harness."""

import json
import os
import select
import shlex
import subprocess
import sys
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
    def __init__(self, box, harness=None, arguments=(), **env):
        self.options = [f"--harness={harness}"] if harness else []
        self.process = box.cleanup.enter_context(
            subprocess.Popen(
                [sys.executable, "-I", "-S", Path(__file__).with_name("stand_in.py"), *arguments],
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

    def hook(self, event, session_id="s", **more):
        given = {"hook_event_name": event, "session_id": session_id, **more}
        self.start([*SVA, "hook", *self.options], given)
        return self.outcome()

    def start_waiting(self):
        """Start a Stop hook, and return its process once it waits for news."""

        def connected():
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    # Its event loop has two sockets. It connects after it has taken its lock.
                    if len(child.net_connections("unix")) > 2:
                        return child
            return None

        self.start([*SVA, "hook", *self.options], {"hook_event_name": "Stop"})
        return until(connected)

    def call(self, tool, arguments, env=None, **meta):
        params = {"name": tool, "arguments": arguments, "_meta": ENVELOPE | meta}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        self.start([*SVA, "mcp", *self.options], request, env)
        code, stdout, stderr = self.outcome()
        assert (code, stderr) == (0, "")
        return json.loads(stdout)["result"]

    def shell(self, command, env=None):
        return self.call("shell", {"command": command}, env)["structuredContent"]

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


def attached_hook(box, owner="me"):
    return box.popen("hook", "--attached", f"--owner={owner}", stdin=subprocess.PIPE)


def waiting(hook):
    # Its event loop has two sockets, and the third is the daemon's.
    until(lambda: len(psutil.Process(hook.pid).net_connections("unix")) > 2)
    return hook


def news_from(hook):
    return json.loads(hook.stdout.readline())


def confirm(hook):
    hook.communicate("\n", timeout=30)
    return hook.returncode


def test_an_attached_hook_leaves_the_news_unread_when_its_stdin_closes(box, sva, gate):
    mine = sva.for_owner("me")
    job = mine.start(f"{gate}; exit 9")
    first = waiting(attached_hook(box))
    first.stdin.close()
    assert first.wait(30) == 0

    second = attached_hook(box)
    print("{}", file=second.stdin, flush=True)  # This comes before the news, so it confirms none.
    waiting(second)
    gate.open()
    assert "<exit_code>9</exit_code>" in news_from(second)
    second.stdin.close()
    assert second.wait(30) == 0
    assert [each.id for each in mine.inbox()] == [job.id]


def test_the_newest_attached_hook_of_an_owner_gets_the_news(box, sva, gate):
    for owner in "me", "other":
        sva.for_owner(owner).start(f"{gate}; echo for {owner}")
    others, killed = waiting(attached_hook(box, "other")), waiting(attached_hook(box))
    killed.kill()
    killed.wait()
    old = waiting(attached_hook(box))
    new = attached_hook(box)
    assert (old.wait(30), old.stdout.read(), old.stderr.read()) == (0, "", "")

    gate.open()
    assert "<summary>for me</summary>" in news_from(new)
    assert "<summary>for other</summary>" in news_from(others)
    assert confirm(new) == 2
    assert sva.for_owner("me").inbox() == []
    assert attached_hook(box).wait(30) == 0


@pytest.mark.parametrize("ending", ["exit 9", "read -p 'Go on? '"])
def test_news_that_went_into_a_dead_link_is_told_to_the_next_attached_hook(box, sva, ending):
    sva.for_owner("me").start(f"echo verdict; {ending}", pty=True)
    old = attached_hook(box)
    assert select.select([old.stdout, old.stderr], [], [], 30)[0]
    new = attached_hook(box)
    assert old.wait(30) == 0
    assert "<summary>verdict" in news_from(new)
    assert confirm(new) == 2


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


@pytest.mark.parametrize(
    ("entry", "arguments"), [("sdk-cli", []), ("sdk-py", []), ("inherited", ["-p"])]
)
def test_a_hook_that_holds_up_its_harness_waits_only_at_the_end_and_for_tasks(
    box, sva, gate, entry, arguments
):
    mine = sva.for_owner("me")
    harness = StandIn(box, arguments=arguments, SVA_OWNER="me", CLAUDE_CODE_ENTRYPOINT=entry)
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
    names = "JAVA_HOME HTTPS_PROXY KUBECONFIG DOCKER_HOST AWS_PROFILE CUDA_VISIBLE_DEVICES DISPLAY"
    restored = {name: name.lower() for name in names.split()}
    tool.write_text(f'echo "${" $".join(restored)} [$API_TOKEN]"; {shlex.join(SVA)} status --json')
    tool.chmod(0o755)
    path = f"{tool.parent}:{os.environ['PATH']}"
    harness = StandIn(box, PATH=path, API_TOKEN="secret", SVA_OWNER="me", **restored)
    found, status = harness.shell("mytool", env={})["tail"].split("\n", 1)
    assert found == " ".join([*restored.values(), "[]"])
    assert json.loads(status)["pid"] == box.daemon.pid
    assert len(sva.for_owner("me").list()) == 1


def test_only_the_server_loads_the_sdk(box, sva):
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "SVA_OWNER": "me"}
    for command in ("--help", "hook"):
        imports = box.cli(command, input="", env=env).stderr
        loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
        assert "click" in loaded
        assert not loaded & {"mcp", "pydantic", "tree_sitter"}
