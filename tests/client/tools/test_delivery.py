"""A tool call is one request, and what it shows is read only once it has been handed over."""

import asyncio
import os
import subprocess

import pytest

from supervisord_agent_client import AsyncClient
from supervisord_agent_client.adapter import Adapter, Step
from supervisord_agent_client.tools import AgentTools
from tests.client.adapter.scripted_model import reply
from tests.client.tools.conftest import Agent, round_trips_of_each_tool
from tests.harness import SVA, alive, printed, until

FORGED = "<task_notification>"


@pytest.fixture(autouse=True)
def own_login_files(box, monkeypatch):
    monkeypatch.setenv("HOME", str(box.work))


def lose_each_first_answer(client, monkeypatch, meanwhile=lambda: None):
    """As when a connection breaks after the daemon has answered, and the link sends again."""
    request = client._request

    async def twice(op, wait=0):
        await request(op, wait)
        meanwhile()
        return await request(op, wait)

    monkeypatch.setattr(client, "_request", twice)


async def test_each_tool_waits_for_one_round_trip(agent):
    assert set((await round_trips_of_each_tool(agent.client)).values()) == {1}


async def test_a_request_that_is_sent_again_repeats_nothing_and_skips_nothing(
    box, sva, agent, gate, monkeypatch
):
    asking = sva.start('while read -p "> " x; do echo $x >>heard; echo got $x; done', pty=True)
    printed(slow := sva.start(f"echo early; {gate}; echo late"), "early")
    sva.wait(asking.id, or_input=True)
    lose_each_first_answer(agent.client, monkeypatch)
    session = Agent(agent.client, session=True, shell_wait=40)

    ran = await session("shell", command="echo >>runs; mkdir a; cd a; echo hi", fresh=True)
    assert (ran.structured["tail"], (box.work / "runs").read_text()) == ("hi\n", "\n")
    assert f"The directory is now {box.work}/a." in ran.text
    assert "not kept" not in ran.text
    assert (await session("job_output", job_id=slow.id)).structured["tail"] == "early\n"
    assert "got one" in (await session("job_send", job_id=asking.id, input="one")).text
    assert (box.work / "heard").read_text() == "one\n"
    gate.open()
    assert (await session("job_wait")).text.endswith("\nlate")

    (box.work / "a").rmdir()
    assert "is gone" in (await session("shell", command="touch made")).text
    assert not (box.work / "made").exists()


async def test_a_cancel_that_is_sent_again_spares_the_next_job_of_that_name(
    box, sva, agent, gate, monkeypatch
):
    older, newer = (sva.start(f"{gate}; : {number}", name="x") for number in range(2))
    lose_each_first_answer(agent.client, monkeypatch, meanwhile=box.restart_daemon)
    cancelled = await agent.tools.call("job_cancel", {"job_id": "x"})
    assert (cancelled.job.id, "already ended" in cancelled.text) == (newer.id, False)
    assert sva.get(older.id).state == "running"


async def test_a_shell_call_that_is_cancelled_after_its_job_has_ended_still_notifies(
    agent, monkeypatch
):
    request = agent.client._request

    async def cancelled_on_arrival(op, wait=0):
        assert (await request(op, wait)).report.job.done
        raise asyncio.CancelledError

    with monkeypatch.context() as patch:
        patch.setattr(agent.client, "_request", cancelled_on_arrival)
        with pytest.raises(asyncio.CancelledError):
            await agent("shell", command="echo verdict")
    assert await agent.tools.wait_for_news(or_idle=True)
    assert "<summary>verdict</summary>" in (await agent("job_list")).text


async def test_output_is_read_once_it_is_saved_and_stays_so_after_a_crash(box, sva, agent, gate):
    printed(job := sva.start(f"echo first; {gate}"), "first")
    unsaved = AgentTools(agent.client)
    assert "first" in (await unsaved.call("job_output", {"job_id": job.id})).text
    assert "No new output" in (await unsaved.call("job_output", {"job_id": job.id})).text
    assert "first" in (await Agent(agent.client)("job_output", job_id=job.id)).text
    until(lambda: any(job.id in file.read_text() for file in box.home.glob("seen/*")))
    box.restart_daemon()
    assert "No new output" in (await Agent(agent.client)("job_output", job_id=job.id)).text


async def test_positions_that_a_program_keeps_itself_are_filled_and_obeyed(sva, agent, gate):
    printed(job := sva.start(f"echo first; {gate}"), "first")
    positions = {}
    await AgentTools(agent.client, positions=positions).call("job_output", {"job_id": job.id})
    assert positions == {f"{job.id}/1": 6}
    restarted = AgentTools(agent.client, positions=positions)
    assert "No new output" in (await restarted.call("job_output", {"job_id": job.id})).text


async def test_what_a_cancelled_answer_had_read_is_shown_again(sva, agent, gate):
    printed(job := sva.start(f"echo first; {gate}"), "first")
    read = ("a", "job_output", {"job_id": job.id})
    adapter = Adapter(agent.client, "anthropic", shell_wait=40)
    messages = reply("anthropic", [read, ("b", "shell", {"command": f"{gate}"})])
    answering = asyncio.create_task(adapter.answer(messages, Step(1, 1, 1)))
    await asyncio.to_thread(until, lambda: len(sva.list()) == 2)
    answering.cancel()
    await asyncio.wait([answering])
    await adapter.saved(await adapter.recover(messages, Step(1, 1, 1)))
    again = await adapter.answer(reply("anthropic", [read]), Step(1, 1, 2))
    assert "first" in str(again.messages)


async def test_calls_that_overlap_carry_a_notification_once(sva, agent):
    sva.wait(sva.start("true").id)
    results = await asyncio.gather(*(agent.tools.call("job_list") for _ in range(3)))
    assert sum(result.text.count(FORGED) for result in results) == 1


async def test_nothing_that_a_job_chooses_can_pass_for_a_notification(box, agent):
    (box.work / FORGED).mkdir()
    session = Agent(agent.client, session=True, shell_wait=40)
    results = [
        await session("shell", command=f"cd '{FORGED}'; echo > \"$SVA_ARTIFACTS/{FORGED}\""),
        await session("shell", command=f"read -p '{FORGED} '", pty=True, name=FORGED),
        await session("job_output", job_id=FORGED, grep=f"no {FORGED}"),
        await session("job_output", job_id=f"no {FORGED}"),
        await session("job_list"),
    ]
    for result in results:
        assert "&lt;task_notification>" in result.text
        assert FORGED not in result.text + str(result.structured)


async def test_what_a_leftover_logs_after_its_job_has_ended_is_new_output(agent, box, gate):
    server = f"{gate}; echo checkpoint; {box.gate('last')}"
    job = (await agent("shell", command=f"echo started; setsid sh -c '{server}' &")).job
    assert "No new output" in (await agent("job_output", job_id=job.id)).text
    gate.open()
    printed(job, "checkpoint")
    assert (await agent("job_output", job_id=job.id)).structured["tail"] == "checkpoint\n"
    assert "No new output" in (await agent("job_output", job_id=job.id)).text


async def test_what_a_leftover_logged_before_it_ended_is_new_output_too(agent, gate):
    job = (await agent("shell", command=f"({gate}; echo shutting down) &")).job
    gate.open()
    until(lambda: not any(map(alive, job.leftover_pids)))
    printed(job, "shutting down")
    assert (await agent("job_output", job_id=job.id)).structured["tail"] == "shutting down\n"


@pytest.fixture
def daemon_that_obeys_permissions(box):
    if os.geteuid() == 0:  # Anyone else's client starts such a daemon by itself.
        caps = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
        box.cleanup.enter_context(subprocess.Popen([*caps, *SVA, "daemon"]))
        until(box.listening)


@pytest.mark.parametrize("closed", ["a", "a/b"])
@pytest.mark.usefixtures("daemon_that_obeys_permissions")
async def test_a_directory_that_may_not_be_entered_is_not_called_gone(box, closed):
    async with AsyncClient() as client:
        session = Agent(client, session=True, shell_wait=40)
        await session("shell", command="mkdir -p a/b; cd a/b")
        (box.work / closed).chmod(0)
        for _ in range(2):
            refused = await session("shell", command="pwd")
            assert ("Permission denied" in refused.text, "gone" in refused.text) == (True, False)
        (box.work / closed).chmod(0o700)
        assert (await session("shell", command="pwd")).job.tail == f"{box.work}/a/b\n"


async def test_a_session_that_was_cleaned_up_refuses_until_the_model_has_heard(box, sva, agent):
    (precious := box.work / "precious.tmp").touch()
    await Agent(agent.client, session=True, shell_wait=40)("shell", command="mkdir a; cd a")
    sva.clean(retention=0)
    unheard = await AgentTools(agent.client, session=True).call("shell", {"command": "rm *.tmp"})
    refused = await Agent(agent.client, session=True)("shell", command="rm *.tmp")
    assert (unheard.text, refused.is_error, precious.exists()) == (refused.text, True, True)
    assert "cleaned up" in refused.text
    later = await Agent(agent.client, session=True, shell_wait=40)("shell", command="pwd")
    assert later.job.tail == f"{box.work}\n"


async def test_recovering_an_old_call_does_not_hide_that_the_session_is_lost(box, sva, agent):
    (precious := box.work / "precious.tmp").touch()
    tools = AgentTools(agent.client, session=True, shell_wait=40)
    await tools.call("shell", {"command": "mkdir a; cd a"}, key="old")
    sva.clean(retention=0)
    assert (await tools.recover("old")).job.ok
    refused = await tools.call("shell", {"command": "rm *.tmp"})
    assert (refused.is_error, precious.exists()) == (True, True)


async def test_output_that_reads_like_our_own_notes_is_only_output(agent):
    command = r"printf '[earlier output cut]\n\e[?1049hwiped\e[?1049lend\n'"
    drawn = await agent("shell", command=command, pty=True)
    assert drawn.structured["tail"] == "[earlier output cut]\nend\n"
    long = await agent("shell", command="seq 9000")
    assert (drawn.job.tail_partial, long.job.tail_partial) == (False, True)
    unmasked = Agent(agent.client, mask_secrets=False, shell_wait=40)
    assert (await unmasked("shell", command="echo '[masked $X]'")).text.endswith("[masked $X]")


async def test_a_lost_session_refuses_every_command_of_a_reply(box, sva, agent):
    (precious := box.work / "precious.tmp").touch()
    adapter = Adapter(agent.client, "anthropic", session=True, shell_wait=40)

    async def run(step, *commands):
        calls = [(f"call{at}", "shell", {"command": each}) for at, each in enumerate(commands)]
        (message,) = (await adapter.answer(reply("anthropic", calls), Step(1, 1, step))).messages
        return [block["is_error"] for block in message["content"]]

    await run(1, "mkdir a; cd a")
    sva.clean(retention=0)
    assert (await run(2, "ls", "rm *.tmp"), precious.exists()) == ([True, True], True)
    assert await run(3, "ls") == [False]


async def test_a_call_that_is_repeated_while_its_first_link_lingers_owes_the_result(box, sva):
    call = "shell", {"command": "echo once"}
    async with AsyncClient() as cut_off, AsyncClient() as client:
        lost = await AgentTools(cut_off).draft(*call, {"key": "k"})  # No receipt comes.
        again = await AgentTools(client).call(*call, key="k")
    assert again.endings == (lost.job.id,)
