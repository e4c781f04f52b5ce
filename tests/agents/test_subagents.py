"""Claude Code's subagents, and conversations that it moves to the background."""

import json
import subprocess
from uuid import uuid4

import pytest

from supervisord_agent.harnesses.owners import digest, of_conversation, of_subagent
from supervisord_agent.harnesses.profiles import ONLY_WAITS
from tests.agents.test_harnesses import StandIn
from tests.agents.test_profiles import finish, shell, text
from tests.harness import until

PARENT = of_conversation("s")


def begin(box, **env):
    claude = StandIn(box, "claude-code", **env)
    claude.hook("SessionStart")
    return claude


def call_of(claude, agent_id, **event):
    """The `_meta` of a call that a subagent makes."""
    call_id = uuid4().hex
    assert claude.hook("PreToolUse", agent_id=agent_id, tool_use_id=call_id, **event) == (0, "", "")
    return {"claudecode/toolUseId": call_id}


@pytest.mark.parametrize(("env", "owner"), [({}, PARENT), ({"SVA_OWNER": "me"}, "me")])
def test_a_subagent_has_its_own_directory_and_leaves_its_parents_results(box, env, owner):
    sva, claude = box.serve(shell_wait=40), begin(box, **env)
    (worktree := box.work / "worktree").mkdir()
    finish(sva.for_owner(owner), "echo for-the-parent")
    said = shell(claude, "pwd; cd /usr", **call_of(claude, "kid", cwd=str(worktree)))
    assert f"{worktree}\n" in said
    assert "for-the-parent" not in said
    assert sva.for_owner(of_subagent(owner, "kid")).shell_state().cwd == "/usr"

    said = shell(claude, "pwd", **{"claudecode/toolUseId": "the parent's"})
    assert f"{box.work}\n" in said
    assert "for-the-parent" in said


def test_a_subagent_is_held_for_its_task_and_its_parent_hears_nothing_of_it(box, gate):
    sva, claude = box.serve(shell_wait=0), begin(box)
    shell(claude, f"{gate}; echo built", **call_of(claude, "kid"))
    assert claude.hook("PostToolUse", agent_id="kid") == (0, "", "")
    gate.open()
    until(sva.for_owner(of_subagent(PARENT, "kid")).inbox)
    assert claude.hook("Stop", background_tasks=[{"id": "kid"}]) == (0, "", "")
    code, _, notice = claude.hook("SubagentStop", agent_id="kid")
    assert (code, "<summary>built</summary>" in notice) == (2, True)
    assert claude.hook("SubagentStop", agent_id="kid") == (0, "", "")
    assert claude.hook("Stop") == (0, "", "")
    assert not list((box.home / "harnesses/subagents").iterdir())


def test_the_parent_hears_once_of_each_job_that_ended_subagents_left(box, gate):
    sva, claude = box.serve(shell_wait=0), begin(box)
    service = {"command": f"{gate}; echo crashed; exit 1", "service": True, "name": "web"}
    for kid in "ab":
        arguments = service | {"command": f"{service['command']} # {kid}"}
        assert "web" in text(claude.call("shell", arguments, **call_of(claude, kid)))
    assert claude.hook("SubagentStop", agent_id="a") == (0, "", "")  # b is stopped, with no hook.
    gate.open()
    until(lambda: all(sva.for_owner(of_subagent(PARENT, kid)).inbox() for kid in "ab"))
    for _ in "ab":
        code, _, notice = claude.hook("Stop")
        assert (code, notice.count("<summary>crashed"), "subagents" in notice) == (2, 1, True)
    assert claude.hook("Stop") == (0, "", "")


def test_a_hook_that_waits_for_a_subagents_service_lets_another_wait_for_the_parent(box, gate):
    sva, claude = box.serve(shell_wait=0), begin(box, SVA_OWNER="me")
    service = {"command": str(gate), "service": True, "name": "web"}
    claude.call("shell", service, **call_of(claude, "kid"))
    first, parents_lock = claude.start_waiting(), f"{digest('None:me')}.lock"

    def waits_only_for_the_subagent():
        locks = [file.path for file in first.open_files() if "/notes/" in file.path]
        return locks and not any(each.endswith(parents_lock) for each in locks)

    until(waits_only_for_the_subagent)
    finish(sva.for_owner("me"), "echo built")
    assert "<summary>built" in begin(box, SVA_OWNER="me").hook("Stop")[2]


def test_only_a_subagents_call_starts_python(box):
    hooks = json.loads(box.json("setup", "claude-code")["steps"][1]["text"])["hooks"]
    (hook,) = hooks["PreToolUse"][1]["hooks"]
    event = {"hook_event_name": "PreToolUse", "tool_use_id": "a", "tool_input": '"agent_id": \\n'}
    for more, notes in ({}, 0), ({"agent_id": "kid"}, 1):
        subprocess.run(
            ["sh", "-c", hook["command"]], input=json.dumps(event | more).encode(), check=True
        )
        assert len(list(box.home.glob("harnesses/calls/*"))) == notes


def test_a_parents_call_with_an_argument_named_agent_id_is_not_held_up(box):
    sva, claude = box.serve(), begin(box)
    finish(sva.for_owner(PARENT), "echo built")
    assert claude.hook("PreToolUse", tool_use_id="a", tool_input={"agent_id": "kid"}) == (0, "", "")


def background(box, old_id, new_id, **env):
    (job := box.root / new_id).mkdir()
    (job / "state.json").write_text(json.dumps({"sessionId": new_id, "movedFromSessionId": old_id}))
    return StandIn(box, "claude-code", CLAUDE_JOB_DIR=str(job), **env)


@pytest.mark.parametrize("env", [{}, {"SVA_OWNER": "me"}])
def test_a_moved_conversation_hears_of_its_job_although_the_old_process_lives(box, gate, env):
    box.serve(shell_wait=0)
    old = begin(box, **env)
    shell(old, f"{gate}; echo built")
    waiting = old.start_waiting()
    until(lambda: any("/notes/" in file.path for file in waiting.open_files()))
    moved = background(box, "s", "moved", **env)
    assert "echo built" in moved.hook("SessionStart", "moved", source="fork")[1]
    again = background(box, "moved", "again", **env, **{ONLY_WAITS: "1"})
    gate.open()
    assert old.outcome() == (0, "", "")
    assert "<summary>built</summary>" in again.hook("SessionStart", "again", source="fork")[2]


def test_a_moved_conversation_can_be_resumed_and_a_fork_of_it_starts_with_no_jobs(box, gate):
    box.serve(shell_wait=0)
    shell(begin(box), f"{gate}; echo built")
    moved = background(box, "s", "moved")
    moved.hook("SessionStart", "moved", source="fork")
    assert moved.hook("SessionStart", "a fork", source="fork") == (0, "", "")
    assert "echo built" in StandIn(box, "claude-code").hook("SessionStart", "moved")[1]
