"""The adapter, the tools, `sva mcp` and `sva hook`, when their box freezes or is cut off."""

import asyncio
import shlex
import subprocess
from contextlib import asynccontextmanager, suppress

import pytest

from supervisord_agent_client import AsyncClient, KeySealed, Unavailable
from supervisord_agent_client.adapter import Adapter, Step
from supervisord_agent_client.tools import AgentTools
from tests.agents.test_harnesses import StandIn
from tests.agents.test_mcp import LEGACY, connected, eventually
from tests.client.adapter.scripted_model import ScriptedModel, reply
from tests.client.adapter.test_adapter import shell, texts
from tests.client.adapter.test_example import start_example
from tests.client.ssh.sshd import write_script
from tests.harness import SVA, until

pytestmark = pytest.mark.slow

API, STEP = "anthropic", Step(1, 1, 1)
LISTENER = "while read -p '> ' x; do echo $x >>ran; echo got $x; done"


def ran(container):
    file = container.work / "ran"
    return file.read_text().split() if file.exists() else []


async def freeze_at(container, word):
    await eventually(lambda: word in ran(container))
    container.freeze()


@pytest.fixture
def no_overtime(monkeypatch):
    return lambda: monkeypatch.setattr("supervisord_agent_client.tools._toolbox._OVERTIME", 0.5)


async def test_a_reply_that_was_cut_in_its_second_call_is_answered_again(container, via, gate):
    calls = [
        shell("a", "echo a >>ran; mkdir sub; cd sub; echo first"),
        shell("b", f"echo b >>../ran; {gate}; echo second; exit 3"),
        shell("c", "echo c >>../ran; pwd"),
    ]
    container.client().status()
    async with AsyncClient(via=via, patience=5) as client:
        adapter = Adapter(client, API, shell_wait=50, session=True)
        answering = asyncio.create_task(adapter.answer(reply(API, calls), STEP))
        await freeze_at(container, "b")
        with pytest.raises(Unavailable) as caught:
            await answering
        error = caught.value
        assert (error.key, error.box, error.may_have_arrived) == (STEP.key("b"), "silent", True)
        container.thaw()
        gate.open()
        delivery = await adapter.answer(reply(API, calls), STEP)
        outputs = "first", "second", f"{container.work}/sub"
        for output, answer in zip(outputs, texts(API, delivery).values(), strict=True):
            assert output in answer.splitlines()
        assert [job.exit_code for job in delivery.jobs] == [0, 3, 0]
        await adapter.saved(delivery)
        assert (ran(container), await client.inbox()) == (["a", "b", "c"], [])


async def test_answering_again_neither_types_again_nor_cancels_a_namesake(container, gate):
    sva = container.client()
    sva.wait(sva.start(LISTENER, name="repl", pty=True).id, or_input=True)
    old = sva.start("sleep 99", name="web")
    calls = [
        ("a", "job_send", {"job_id": "repl", "input": "typed"}),
        ("b", "job_cancel", {"job_id": "web"}),
        shell("c", f"echo c >>ran; {gate}"),
    ]
    async with AsyncClient(via=container.argv, patience=5) as client:
        adapter = Adapter(client, API, shell_wait=50)
        answering = asyncio.create_task(adapter.answer(reply(API, calls), STEP))
        await eventually(lambda: "c" in ran(container))
        new = sva.start("sleep 98", name="web")
        container.put_away()
        with pytest.raises(Unavailable):
            await answering
        container.wake()
        gate.open()
        answers = texts(API, await adapter.answer(reply(API, calls), STEP))
    assert ("got typed" in answers["a"], old.id in answers["b"]) == (True, True)
    assert (ran(container), sva.get(new.id).state) == (["typed", "c"], "running")


@pytest.mark.parametrize("tool", ["shell", "job_send"])
async def test_a_call_that_takes_too_long_is_raised_with_a_key_to_repeat_it_by(
    container, no_overtime, tool
):
    arguments = {"job_id": "repl", "input": "once"}
    if tool == "shell":
        arguments = {"command": "echo once >>ran"}
    async with AsyncClient(via=container.argv) as client:
        await client.wait((await client.start(LISTENER, name="repl", pty=True)).id, or_input=True)
        no_overtime()
        container.freeze()
        with pytest.raises(Unavailable) as caught:
            await AgentTools(client, max_wait=0.1).call(tool, arguments)
        assert (caught.value.box, caught.value.may_have_arrived) == ("silent", True)
        container.thaw()
        assert not (await AgentTools(client).call(tool, arguments, key=caught.value.key)).is_error
    assert ran(container) == ["once"]


async def test_the_time_limit_of_a_call_leaves_room_for_a_wake_up(container, no_overtime):
    async with AsyncClient(via=container.argv, wake=container.wake, patience=15) as client:
        await client.status()
        no_overtime()
        container.freeze()
        result = await AgentTools(client, max_wait=0.1).call("shell", {"command": "echo a >>ran"})
        assert (await client.wait(result.job.id)).ok
    assert ran(container) == ["a"]


@asynccontextmanager
async def server(container, via=None, max_wait=50):
    words = shlex.join(via or container.argv)
    async with connected(
        LEGACY, "--owner=default", f"--via={words}", f"--max-wait={max_wait}"
    ) as mcp:
        yield mcp


async def give_up(call):
    """As a harness does when its own time-out ends."""
    call.cancel()
    with suppress(asyncio.CancelledError):
        await call


def text(result):
    return result.content[0].text


async def test_a_model_that_tries_again_gets_the_first_job_even_from_a_new_server(container, gate):
    command = f"echo once >>ran; {gate}; exit 3"
    async with server(container, max_wait=3) as mcp:
        call = asyncio.create_task(mcp.call("shell", command=command))
        await freeze_at(container, "once")
        for result in await call, await mcp.call("shell", command="echo unsent >>ran"):
            assert result.is_error
            assert text(result).startswith("No answer came.")
            assert not any(word in text(result) for word in ("box", "key", "user"))
    container.thaw()
    gate.open()
    (job,) = container.client().list()
    container.client().wait(job.id)
    async with server(container) as mcp:
        result = await mcp.call("shell", command=command, wait=30)
        assert (result.structured_content["id"], ran(container)) == (job.id, ["once"])
        assert (result.structured_content["exit_code"], "earlier call" in text(result)) == (3, True)
        await mcp.call("shell", command=command)
        await eventually(lambda: ran(container) == ["once", "once"])


async def test_a_call_that_is_cancelled_is_remembered_only_if_the_box_was_silent(container):
    async with server(container) as mcp:
        for word, is_silent in ("silent", True), ("there", False):
            command = f"echo {word} >>ran; {(gate := container.gate(word))}"
            call = asyncio.create_task(mcp.call("shell", command=command))
            await eventually(lambda word=word: word in ran(container))
            if is_silent:
                container.put_away()
            await give_up(call)
            if is_silent:
                await asyncio.sleep(3)  # The outage.
                container.wake()
            gate.open()
            job = container.client().wait(container.client().list(limit=1)[0].id)
            other = await mcp.call("job_list")
            assert (f"did start, as job {job.id}" in text(other)) == is_silent
            await mcp.call("shell", command=command)
    assert ran(container) == ["silent", "there", "there"]


async def test_a_command_runs_anew_once_the_model_has_heard_of_it_and_moved_on(container, gate):
    async with server(container, max_wait=3) as mcp:
        command = f"echo once >>ran; {gate}"
        call = asyncio.create_task(mcp.call("shell", command=command))
        await freeze_at(container, "once")
        assert (await call).is_error
        container.thaw()
        gate.open()
        job = container.client().wait(container.client().list()[0].id)
        assert f"did start, as job {job.id}" in text(await mcp.call("shell", command="echo edit"))
        await mcp.call("shell", command=command)
        await eventually(lambda: ran(container) == ["once", "once"])


@pytest.mark.parametrize("second", ["first", "second"])
async def test_the_next_call_seals_a_command_that_is_still_on_its_way(container, second):
    slow, kept = container.root / "slow", container.root / "kept"
    write_script(
        container.root / "lossy", f'{shlex.join([SVA[0], "-c", _LOSSY])} {slow} {kept} | "$@"'
    )
    async with server(container, [str(container.root / "lossy"), *container.argv]) as mcp:
        await mcp.call("job_list")
        slow.touch()
        first = {"command": "echo first >>ran"}
        call = asyncio.create_task(mcp.client.call_tool("shell", first, meta={"sva/key": "late"}))
        await eventually(lambda: kept.exists() and b"echo first" in kept.read_bytes())
        (stalled,) = container.far_ends()
        await give_up(call)
        await eventually(lambda: stalled not in container.far_ends())
        slow.unlink()
        assert not (await mcp.call("shell", command=f"echo {second} >>ran")).is_error
    with pytest.raises(KeySealed):
        container.client().run(first["command"], key="late")
    assert ran(container) == [second]


# It passes nothing on from the first command onwards, while the file `slow` exists.
_LOSSY = """
import os, sys
while data := os.read(0, 1 << 16):
    if os.path.exists(sys.argv[1]) and b"echo first" in data:
        open(sys.argv[2], "wb").write(data)
        while os.read(0, 1 << 16):
            pass
    else:
        os.write(1, data)
"""


async def test_input_that_a_model_sends_again_is_typed_once(container):
    sva = container.client()
    sva.start("while read x; do echo $x >>ran; done", name="r", stdin=True)
    async with server(container) as mcp:
        call = asyncio.create_task(mcp.call("job_send", job_id="r", input="yes"))
        await freeze_at(container, "yes")
        await give_up(call)
        await asyncio.sleep(3)  # The outage.
        container.thaw()
        sva.send("r", "end\n", eof=True)
        assert "earlier call" in text(await mcp.call("job_send", job_id="r", input="yes"))
    assert ran(container) == ["yes", "end"]


def test_the_example_loop_outlasts_a_cut_and_its_model_never_hears_of_it(box, container, gate):
    with ScriptedModel([[shell("a", f"echo $WHERE >>ran; {gate}")], [], []]) as model:
        container.put_away()
        loop = start_example(box, model, API, "Go", "--via", shlex.join(container.argv))
        with pytest.raises(subprocess.TimeoutExpired):
            loop.wait(3)
        container.wake()
        until(lambda: ran(container), seconds=100)
        container.cut()
        gate.open()
        assert loop.wait(100) == 0
    assert (ran(container), model.rejected) == (["box"], [])
    assert '"is_error": true' not in (box.work / "chat.json").read_text()


def test_a_server_with_a_stripped_environment_finds_the_via(box, container):
    harness = StandIn(box, SVA_VIA=shlex.join(container.argv))
    assert harness.shell("echo $WHERE", env={})["tail"] == "box\n"


def test_a_hook_waits_through_a_cut_and_tells_the_result(container, gate):
    with container.client() as sva:
        job = sva.start(f"{gate}; echo finished")
    until(lambda: not container.far_ends())
    command = [*SVA, "hook", "--owner=default", "--via", shlex.join(container.argv)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as hook:
        try:
            until(container.far_ends)
            container.cut()
            gate.open()
            told = hook.communicate(timeout=60)[1].decode()
        finally:
            hook.kill()
    assert (hook.returncode, job.id in told, "finished" in told) == (2, True, True)
    assert container.client().inbox() == []
