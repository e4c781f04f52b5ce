"""What `--harness` changes: the results, the owners and the way of waking."""

import asyncio
import json
import os
import shlex
import subprocess
from contextlib import suppress

import psutil
import pytest

from supervisord_agent.harnesses import hook
from supervisord_agent.harnesses.conversation import Conversation
from supervisord_agent.harnesses.owners import of_conversation
from supervisord_agent.harnesses.profiles import Waking
from supervisord_agent.harnesses.setup.choices import Choices
from supervisord_agent_client import AsyncClient
from tests.agents.test_harnesses import StandIn
from tests.harness import SVA, alive, our_processes, until


def arguments_of(process):
    with suppress(psutil.NoSuchProcess):  # It may have just ended.
        return process.cmdline()
    return []


def text(result):
    (content,) = result["content"]
    assert "structuredContent" not in result
    return content["text"]


def shell(harness, command, **meta):
    return text(harness.call("shell", {"command": command}, **meta))


def finish(sva, command):
    return sva.wait(sva.start(command).id)


@pytest.mark.parametrize(
    ("name", "promise"), [("codex", "will wake you"), ("other", "nothing will wake you")]
)
def test_the_model_is_told_what_its_harness_does(box, gate, name, promise):
    box.serve(shell_wait=0)
    said = shell(StandIn(box, name), str(gate))
    assert said.endswith(f"{promise}.")
    assert ("nothing" in said) == (name == "other")


def test_each_thread_has_its_own_shell_and_names_which_its_jobs_see(box):
    box.serve(shell_wait=40)
    codex, show = StandIn(box, "codex"), f"{shlex.join(SVA)} logs first"
    for thread in "ab":
        command = f"export MARK={thread}; echo from-{thread}"
        codex.call("shell", {"command": command, "name": "first"}, threadId=thread)
    assert shell(codex, f"echo $MARK; {show}", threadId="a").endswith("a\nfrom-a")


def test_a_resumed_conversation_finds_its_jobs_and_a_new_one_does_not(box, gate):
    box.serve(shell_wait=0)
    first = StandIn(box, "claude-code")
    first.hook("SessionStart", "monday")
    shell(first, f"{gate}; echo built")
    first.die()
    second = StandIn(box, "claude-code")
    assert second.hook("SessionStart", "tuesday") == (0, "", "")
    reminder = json.loads(second.hook("SessionStart", "monday")[1])["hookSpecificOutput"]
    assert "echo built" in reminder["additionalContext"]
    gate.open()
    assert "built</summary>" in second.hook("Stop", "an id that the server never heard")[2]


def test_near_claude_codes_cap_a_result_stays_unread_until_a_call_fetches_it(box, sva):
    mine, claude = sva.for_owner("me"), StandIn(box, "claude-code", SVA_OWNER="me")
    for number in range(5):
        finish(mine, f"echo {number}")
        assert f"<summary>{number}</summary>" in claude.hook("Stop")[2]
    job = finish(mine, "echo sixth")
    code, _, request = claude.hook("Stop")
    assert (code, "sixth" in request, len(mine.inbox())) == (2, False, 1)
    assert f'job_ids=["{job.id}"]' in request
    assert "sixth" in text(claude.call("job_wait", {"job_ids": [job.id]}))
    finish(mine, "echo seventh")
    assert "<summary>seventh</summary>" in claude.hook("Stop")[2]


def test_a_bare_hook_outside_claude_code_has_no_cap(box, sva):
    for number in range(6):
        finish(sva.for_owner("me"), f"echo {number}")
        assert f"<summary>{number}</summary>" in box.cli("hook", "--owner=me", input="").stderr


def test_a_waiting_hook_keeps_its_news_from_the_conversation_after_a_clear(box, gate):
    sva, claude = box.serve(shell_wait=0), StandIn(box, "claude-code")
    claude.hook("SessionStart", "old")
    shell(claude, str(gate))
    claude.start_waiting()
    (announcement,) = (box.home / "harnesses/current").glob("[0-9a-f]*")
    announcement.write_text("new")  # As SessionStart does. The stand-in runs one child at a time.
    gate.open()
    assert claude.outcome() == (0, "", "")
    assert len(sva.for_owner(of_conversation("old")).inbox()) == 1


def test_a_pick_up_says_whether_the_key_started_whatever_the_profile(box, sva):
    result = StandIn(box, "other").call("shell", {}, **{"sva/pickUp": "never used"})
    assert result["structuredContent"]["started"] is False


def test_geminis_hook_only_asks_and_does_not_insist(box, sva):
    mine, gemini = sva.for_owner("me"), StandIn(box, "gemini", SVA_OWNER="me")
    job = finish(mine, "true")
    code, answer, _ = gemini.hook("AfterAgent")
    assert (code, json.loads(answer)["decision"]) == (0, "deny")
    assert job.id in json.loads(answer)["reason"]
    assert gemini.hook("AfterAgent", stop_hook_active=True) == (0, "", "")
    assert [each.id for each in mine.inbox()] == [job.id]


async def test_a_hook_whose_news_a_call_took_does_not_wait_for_a_service(box, sva, gate):
    mine, told = sva.for_owner("me"), []
    mine.start(str(gate), service=True, name="web")
    job = finish(mine, "true")
    waking = Waking(told.append, exit_code=0, blocks_harness=True, may_be_dropped=True)

    async def deliver_after_the_call(conversation):
        mine.ack([job.id])
        return await hook._deliver(conversation, waking, conversation)

    async with AsyncClient("me") as client, asyncio.timeout(30):
        conversation = Conversation(client, box.root / "notes")
        assert await hook._wait_and_deliver(conversation, deliver_after_the_call, True) == 0
    assert (told, mine.inbox()) == ([], [])


@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_result_is_read_only_if_codex_queued_it(box, sva, exit_code):
    (program := box.root / "codex").write_text(f'#!/bin/sh\necho "$@" > queued; exit {exit_code}')
    program.chmod(0o755)
    codex = StandIn(box, "codex", SVA_OWNER="me", PATH=f"{box.root}:{os.environ['PATH']}")
    finish(mine := sva.for_owner("me"), "echo built")
    assert codex.hook("Stop", "thread-7") == (0, "", "")
    queued = box.work / "queued"
    until(lambda: queued.exists() and "<summary>built" in queued.read_text())
    assert queued.read_text().startswith("queue --thread=thread-7 --message=")
    hooks = [each for each in our_processes() if "--harness=codex" in arguments_of(each)]
    until(lambda: not any(alive(each.pid) for each in hooks))
    assert len(mine.inbox()) == exit_code


@pytest.mark.parametrize(("confirmation", "unread"), [("\n", 0), ("", 1)])
def test_a_result_is_read_only_if_the_plugin_confirms_it(box, sva, confirmation, unread):
    finish(mine := sva.for_owner("me"), "echo built")
    done = box.cli("hook", "--harness=opencode", "--owner=me", input="{}\n" + confirmation)
    assert "<summary>built</summary>" in json.loads(done.stdout)
    assert len(mine.inbox()) == unread


@pytest.mark.usefixtures("bubblewrap_works")
def test_the_workspace_is_where_the_server_started_whatever_the_model_asks(box):
    box.serve(shell_wait=40)
    harness = StandIn(box, "other")
    harness.options.append("--sandbox=workspace")
    command = f"touch {box.work}/inside; test -w . || echo $PWD is read-only"
    said = text(harness.call("shell", {"command": command, "cwd": "/usr"}))
    assert "/usr is read-only" in said
    assert (box.work / "inside").exists()


@pytest.mark.parametrize(
    ("name", "event"),
    [("claude-code", "PreToolUse"), ("codex", "PreToolUse"), ("gemini", "BeforeTool")],
)
def test_a_harnesss_own_tools_cannot_write_a_mask(box, name, event):
    (hook,) = Choices([], [], trust=False).mask_hook(name, "Edit")["hooks"]

    def before_a_call(**tool_input):
        given = json.dumps({"hook_event_name": event, "tool_input": tool_input})
        ran = subprocess.run(
            hook["command"], shell=True, input=given, capture_output=True, text=True
        )
        return ran.returncode, "stands for a secret" in ran.stderr

    for field in "command", "content", "new_string", "new_source":
        assert before_a_call(**{field: "A=1\nPW=[masked $PW]\n"}) == (2, True)
    assert before_a_call(command=r"echo [masked \$PW] >.env") == (2, True)
    assert before_a_call(content="A=1") == before_a_call(content="[masked]") == (0, False)
    assert before_a_call(old_string="[masked $PW]", new_string="$PW") == (0, False)
    box.config.write_text("mask_secrets = false")
    assert before_a_call(content="[masked $PW]") == (0, False)
