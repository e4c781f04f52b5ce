import asyncio

import pytest
from agents import Agent, RunConfig, Runner, ShellTool, SQLiteSession
from agents.testing import ScriptedModel, assistant_message

from supervisord_agent_client import AsyncClient, Unavailable
from supervisord_agent_client.integrations.openai_agents import SvaExecutor
from supervisord_agent_client.tools import PlainShell
from tests.client.adapter.test_native_shell import LONG_FAILURE, SECRET, exited, shell_call
from tests.harness import until


@pytest.fixture
async def client(sva):
    async with AsyncClient("chat", autostart=False) as client:
        yield client


class Crash(BaseException):
    pass


class FrailSession(SQLiteSession):
    """While it `dies`, the program ends just before a reply is saved."""

    dies = False

    async def add_items(self, items):
        if self.dies and any(item.get("type") == "shell_call_output" for item in items):
            raise Crash
        await super().add_items(items)


@pytest.fixture
def session():
    session = FrailSession("chat")
    yield session
    session.close()


@pytest.fixture
def lose(run, session):
    async def lose(*calls):
        session.dies = True
        with pytest.raises(Crash):
            await run(*calls, session=session)
        session.dies = False

    return lose


@pytest.fixture
def run(client):
    async def run(
        *calls, chat="chat", client=client, session=None, then=(), prompt="Go.", **options
    ):
        """One run of a new agent, whose model makes `calls`. Returns the outputs that it got."""
        model = ScriptedModel([[*calls], *([call] for call in then), [assistant_message("Done.")]])
        tool = ShellTool(executor=SvaExecutor(session or chat, client, **options))
        config = RunConfig(tracing_disabled=True)
        result = await Runner.run(
            Agent("a", model=model, tools=[tool]), prompt, run_config=config, session=session
        )
        items = [each for each in result.to_input_list() if each.get("type") == "shell_call_output"]
        return [entry for item in items for entry in item["output"]]

    return run


async def commands(client):
    return [job for job in await client.list() if "sva.takes_over" not in job.labels]


async def interrupt(box, running):
    task = asyncio.create_task(running)
    await asyncio.to_thread(until, (box.work / "began").exists)
    task.cancel()
    await asyncio.wait([task])


async def test_a_replayed_call_runs_once_and_a_new_one_runs_again(box, client, run):
    command = "echo >>runs; echo verdict; exit 3"
    for id in "aab":
        (output,) = await run(shell_call(command, id=id))
        assert (output["stdout"], output["outcome"]) == ("verdict\n", exited(3))
    assert (box.work / "runs").read_text() == "\n\n"
    assert await client.inbox() == []


async def test_output_is_cut_and_masked_and_names_no_tool_that_the_model_lacks(run):
    call = shell_call(LONG_FAILURE, "echo $API_TOKEN", max_output_length=5000)
    failure, secret = await run(call, extra_env={"API_TOKEN": SECRET})
    assert "error: the cause" in failure["stdout"]
    assert failure["stdout"].endswith("the end\n")
    assert "job_" not in str(failure)
    assert secret["stdout"] == "[masked $API_TOKEN]\n"


async def test_it_waits_past_one_requests_limit_until_the_time_out(run, gate):
    (output,) = await run(shell_call(f"echo began; {gate}", timeout_ms=1000), max_wait=0.2)
    assert (output["stdout"], output["outcome"]) == ("began\n", {"type": "timeout"})
    assert "timed out" in output["stderr"]


async def test_the_commands_of_an_interrupted_call_do_not_run_again(box, client, run, gate):
    commands = "echo one | tee -a runs", f"echo two >>runs; touch began; {gate}; echo verdict"
    await interrupt(box, run(shell_call(*commands)))
    (elsewhere,) = await run(shell_call("true"), chat="another")
    assert elsewhere["stderr"] == ""
    gate.open()
    one, two = await run(shell_call(*commands, id="b"))
    assert (one["stdout"], two["stdout"]) == ("one\n", "verdict\n")
    assert "result of that run" in two["stderr"]
    assert ((box.work / "runs").read_text(), await client.inbox()) == ("one\ntwo\n", [])


async def test_a_model_that_does_not_ask_again_is_told(box, client, run, gate):
    await interrupt(box, run(shell_call(f"touch began; {gate}; exit 3")))
    (job,) = await client.list()
    assert "still running" in (await run(shell_call("true", id="b")))[0]["stderr"]
    gate.open()
    await client.wait(job.id)
    assert "exit code 3" in (await run(shell_call("true", id="c")))[0]["stderr"]
    assert (await run(shell_call("true", id="d")))[0]["stderr"] == ""
    assert await client.inbox() == []


async def test_a_call_that_is_still_awaited_is_not_taken_for_an_interrupted_one(box, run):
    command = "echo >>runs; until [ $(wc -l <runs) = 2 ]; do sleep 0.01; done"
    first = asyncio.create_task(run(shell_call(command)))
    await asyncio.to_thread(until, (box.work / "runs").exists)
    outputs = [*await run(shell_call(command, id="b")), *await first]
    assert outputs == [{"stdout": "", "stderr": "", "outcome": exited(0)}] * 2


async def test_every_call_of_an_interrupted_reply_gets_its_first_run(box, client, run, gate):
    quick, slow = "echo one | tee -a runs", f"echo two >>runs; touch began; {gate}; echo verdict"
    await interrupt(box, run(shell_call(quick, id="a"), shell_call(slow, id="b")))
    gate.open()
    await client.wait((await client.list())[0].id)
    one, two = await run(shell_call(quick, id="c"), shell_call(slow, id="d"))
    assert (one["stdout"], two["stdout"]) == ("one\n", "verdict\n")
    assert ((box.work / "runs").read_text(), await client.inbox()) == ("one\ntwo\n", [])


async def test_an_old_result_does_not_stand_in_after_another_command(box, client, run, gate):
    test = f"cat f; touch began; {gate}"
    (box.work / "f").write_text("old\n")
    await interrupt(box, run(shell_call(test)))
    gate.open()
    await client.wait((await client.list())[0].id)
    fix, refused = await run(shell_call("echo new >f", test, id="b"))
    assert "It ended as succeeded" in fix["stderr"]
    assert (refused["stdout"], refused["outcome"]) == ("", exited(125))
    assert (await run(shell_call(test, id="c")))[0]["stdout"] == "new\n"


async def test_the_new_time_limit_holds_for_an_interrupted_command(box, client, run, gate):
    await interrupt(box, run(shell_call(f"touch began; {gate}")))
    (output,) = await run(shell_call(f"touch began; {gate}", id="b", timeout_ms=100))
    assert "time limit" in output["stderr"]
    assert [job.state for job in await commands(client)] == ["cancelled"]


async def test_news_that_does_not_fit_is_told_again(box, client, run, gate):
    await interrupt(box, run(shell_call(f"touch began; {gate}; exit 3")))
    gate.open()
    await client.wait((await client.list())[0].id)
    await run(shell_call("true", id="b", max_output_length=50))
    assert "exit code 3" in (await run(shell_call("true", id="c")))[0]["stderr"]


async def test_an_id_that_the_session_has_used_is_a_new_call(box, run, session):
    for command in "echo >>runs", "echo >>runs", "echo >>runs; true":
        await run(shell_call(command), session=session)
    assert (box.work / "runs").read_text() == "\n" * 3


async def test_an_outage_is_not_the_commands_failure(run):
    async with AsyncClient(via="false", patience=4) as away:
        (output,) = await run(shell_call("true"), client=away)
    assert (output["outcome"], "may have started" in output["stderr"]) == (exited(125), True)


async def test_nor_does_it_after_a_command_of_an_earlier_reply(box, client, run, gate):
    test = f"touch began; {gate}"
    await interrupt(box, run(shell_call(test)))
    await run(shell_call("true", id="b"))
    gate.open()
    await client.wait((await client.list())[1].id)
    (refused,) = await run(shell_call(test, id="c", max_output_length=20))
    assert refused["outcome"] == exited(125)
    assert (await run(shell_call(test, id="d")))[0]["outcome"] == exited(0)
    assert len(await commands(client)) == 3


async def test_a_command_that_ran_twice_gets_its_newest_result(box, client, run, gate):
    await interrupt(box, run(shell_call("cat f", "echo new >f", "cat f", f"touch began; {gate}")))
    assert (await run(shell_call("cat f", id="b")))[0]["stdout"] == "new\n"


@pytest.mark.parametrize("method", ["run", "acknowledge"])
async def test_an_outage_brings_back_no_result_that_the_model_has(client, run, monkeypatch, method):
    real = getattr(PlainShell, method)

    async def cut_after_the_edit(shell, *arguments, **options):
        result = await real(shell, *arguments, **options)
        if any("edit" in job.command for job in await client.list()):
            monkeypatch.setattr(PlainShell, method, real)
            raise Unavailable("The link was cut.")
        return result

    monkeypatch.setattr(PlainShell, method, cut_after_the_edit)
    read, edit = "cat f", "echo new >>f # edit"
    again = [shell_call(edit, id="c")] if method == "run" else []
    then = [*again, shell_call(read, id="d")]
    *_, last = await run(shell_call(read), shell_call(edit, id="b"), then=then)
    assert (last["stdout"], await client.inbox()) == ("new\n", [])


COUNT = "echo >>runs; wc -l <runs"


@pytest.mark.parametrize("crashes", [1, 2])
@pytest.mark.parametrize("is_first_run", [True, False])
async def test_a_reply_that_is_lost_after_its_commands_have_ended_does_not_run_again(
    client, run, lose, session, crashes, is_first_run
):
    if not is_first_run:
        await run(shell_call("true", id="earlier"), session=session)
    for number in range(crashes):
        await lose(shell_call(COUNT, id=f"lost-{number}"))
    *_, first, second = await run(
        shell_call(COUNT, id="b"), then=[shell_call(COUNT, id="c")], session=session
    )
    assert (first["stdout"], second["stdout"]) == ("1\n", "2\n")
    assert ("result of that run" in first["stderr"], second["stderr"]) == (True, "")
    assert await client.inbox() == []


async def test_news_that_is_lost_with_its_reply_is_told_again(run, lose, session):
    await lose(shell_call("exit 3"))
    await lose(shell_call("true", id="b"))
    (output,) = await run(shell_call("pwd", id="c"), session=session)
    assert "`exit 3`. It ended as failed with exit code 3" in output["stderr"]
    assert (await run(shell_call("pwd", id="d"), session=session))[-1]["stderr"] == ""


async def test_a_reply_that_was_saved_is_not_forgotten_though_its_run_broke_off(run, session):
    await run(shell_call(COUNT), session=session)
    await session.pop_item()
    assert (await run(shell_call(COUNT, id="b"), session=session))[-1]["stdout"] == "2\n"


@pytest.mark.parametrize("role", ["user", "developer"])
async def test_a_longer_input_is_no_sign_of_a_crash(run, role):
    history = [{"role": "user", "content": "Go."}]
    await run(shell_call(COUNT), prompt=history)
    history += [{"role": role, "content": "Again."}]
    assert (await run(shell_call(COUNT, id="b"), prompt=history))[0]["stdout"] == "2\n"


async def test_nor_is_a_run_that_the_session_has_no_part_in(client, run, session):
    await run(shell_call("true"), session=session)
    model = ScriptedModel([[shell_call(COUNT, id="b")], [assistant_message("Done.")]])
    aside = Agent("a", model=model, tools=[ShellTool(executor=SvaExecutor(session, client))])
    await Runner.run(aside, "Look.", run_config=RunConfig(tracing_disabled=True))
    assert (await run(shell_call(COUNT, id="c"), session=session))[-1]["stdout"] == "2\n"


async def test_a_lost_reply_is_still_known_after_a_turn_with_no_command(run, lose, session):
    await lose(shell_call(COUNT))
    await session.add_items([{"role": role, "content": "Now?"} for role in ("user", "assistant")])
    assert (await run(shell_call(COUNT, id="b"), session=session))[-1]["stdout"] == "1\n"


async def test_a_call_that_took_over_a_run_gets_it_again_when_replayed(box, client, run, gate):
    command = f"touch began; {gate}; {COUNT}"
    await interrupt(box, run(shell_call(command)))
    gate.open()
    outputs = [(await run(shell_call(command, id=id)))[0]["stdout"] for id in "bbc"]
    assert (outputs, await client.inbox()) == (["1\n", "1\n", "2\n"], [])


async def test_an_old_result_names_the_files_that_another_tool_has_changed(box, client, run, gate):
    test = f"touch began; {gate}"
    await interrupt(box, run(shell_call(test)))
    gate.open()
    await client.wait((await client.list())[0].id)
    (box.work / "app.py").write_text("edited")
    (output,) = await run(shell_call(test, id="b"))
    assert "may be OUT OF DATE: app.py" in output["stderr"]
