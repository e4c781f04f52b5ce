"""Anthropic's `bash` and OpenAI's `shell_call`."""

import asyncio
from itertools import count

import pytest
from openai.types.responses import ResponseFunctionShellToolCall

from supervisord_agent_client.adapter import Adapter, Step
from supervisord_agent_client.tools import PlainShell
from tests.client.adapter.scripted_model import reply
from tests.client.adapter.sdk_types import MESSAGE, TOOL, checked
from tests.harness import until

STEP = Step(1, 1, 1)
SECRET = "ghp_8fK2mQ9xLw4Zr7Tn1Vb6Yc3Hd5Js0PaEuXi"
LONG_FAILURE = "seq 30000; echo 'error: the cause'; seq 30000; echo the end; exit 2"


def shell_call(*commands, id="a", **limits):
    action = {"commands": [*commands], **limits}
    return {
        "type": "shell_call",
        "id": "sh",
        "call_id": id,
        "status": "completed",
        "action": action,
    }


@pytest.fixture
def openai(client):
    return Adapter(client, "openai-responses", shell="native", extra_env={"API_TOKEN": SECRET})


@pytest.fixture
def bash(client):
    steps = count()

    async def call(step=None, method="answer", **arguments):
        """Each call has a new adapter, as after a restart."""
        adapter = Adapter(client, "anthropic", shell="native", extra_env={"API_TOKEN": SECRET})
        messages = reply("anthropic", [("a", "bash", arguments)])
        delivery = await getattr(adapter, method)(messages, step or Step(2, 1, next(steps)))
        await adapter.saved(delivery)
        ((result,),) = (
            each["content"] for each in checked(MESSAGE["anthropic"], delivery.messages)
        )
        return result.get("content", "")

    return call


async def outputs(method, call, step=STEP):
    (item,) = checked(MESSAGE["openai-responses"], (await method([call], step)).messages)
    return item["output"]


def exited(code):
    return {"type": "exit", "exit_code": code}


@pytest.mark.parametrize(
    ("api", "kind"), [("anthropic", "bash_20250124"), ("openai-responses", "shell")]
)
async def test_it_is_offered_in_place_of_ours(client, api, kind):
    first, *others = checked(TOOL[api], Adapter(client, api, shell="native").tools)
    assert first["type"] == kind
    assert [each["name"] for each in others] == ["job_wait", "job_output", "job_cancel", "job_list"]


async def test_bash_keeps_its_state_until_it_is_restarted(box, client, bash):
    await bash(command="mkdir sub; cd sub; export X=1")
    assert (await bash(command="echo $X; pwd")).startswith(f"1\n{box.work}/sub\n")
    assert "restarted" in await bash(STEP, restart=True)
    assert await bash(command="echo $X; pwd; X=2") == f"\n{box.work}"
    await bash(STEP, restart=True)  # A repeat of that call.
    assert await bash(command="echo $X") == "2"
    assert await client.inbox() == []


async def test_bash_gives_exit_codes_excerpts_and_masks(box, bash):
    assert await bash(command="") == ""
    assert await bash(command="echo >>runs", step=STEP) == await bash(STEP, command="echo >>runs")
    assert (box.work / "runs").read_text() == "\n"
    failure = await bash(command=LONG_FAILURE)
    assert all(part in failure for part in ("exit code 2", "error: the cause", "job_output line="))
    assert len(failure) < 21_000
    assert "[masked $API_TOKEN]" in await bash(command="echo $API_TOKEN")
    assert "Nothing was done" in await bash(command="echo '[masked $API_TOKEN]' > .env")
    for wrong in ({}, {"command": ["ls"]}, {"restart": False}):
        assert "Bad arguments" in await bash(**wrong)
    assert "surrogates not allowed" in await bash(command="echo \ud800")


async def test_bash_is_recovered(bash):
    await bash(STEP, command="echo verdict; exit 3")
    recovered = await bash(STEP, "recover", command="echo verdict; exit 3")
    assert ("exit code 3" in recovered, "\nverdict" in recovered) == (True, True)
    assert "never started" in await bash(method="recover", command="true")


async def test_each_command_of_a_shell_call_has_its_own_outcome_and_runs_once(box, openai):
    call = shell_call("echo one | tee -a runs", "", "echo two >&2; exit 3", "echo $API_TOKEN")
    for form in call, ResponseFunctionShellToolCall(**call):
        one, empty, two, secret = await outputs(openai.answer, form)
        assert one == {"stdout": "one\n", "stderr": "", "outcome": exited(0)}
        assert empty == {"stdout": "", "stderr": "", "outcome": exited(0)}
        assert (two["stdout"], two["outcome"]) == ("two\n", exited(3))
        assert secret["stdout"] == "[masked $API_TOKEN]\n"
    assert (box.work / "runs").read_text() == "one\n"


async def test_the_cause_and_the_end_fit_the_length_that_the_model_gave(openai):
    call = shell_call(LONG_FAILURE, LONG_FAILURE, max_output_length=4096)
    for method in openai.answer, openai.recover:
        (item,) = (await method([call], STEP)).messages
        assert item["max_output_length"] == 4096
        assert sum(len(each["stdout"] + each["stderr"]) for each in item["output"]) <= 4096
        for each in item["output"]:
            assert "error: the cause" in each["stdout"]
            assert each["stdout"].endswith("the end\n")


async def test_a_time_out_stops_the_command_and_the_rest_are_not_run(box, openai, gate):
    call = shell_call(f"trap 'exit 0' INT TERM; {gate}", "touch ran", timeout_ms=200)
    late, skipped = await outputs(openai.answer, call)
    assert (late["outcome"], "timed out" in late["stderr"]) == ({"type": "timeout"}, True)
    assert (skipped["outcome"], "Not run" in skipped["stderr"]) == (exited(125), True)
    assert not (box.work / "ran").exists()


async def test_a_slow_command_goes_on_and_its_notification_is_not_cut(client, gate):
    adapter = Adapter(client, "openai-responses", shell="native", shell_wait=0)
    (slow,) = await outputs(adapter.answer, shell_call(f"{gate}; echo verdict"))
    assert (slow["outcome"], "STILL" in slow["stderr"]) == ({"type": "timeout"}, True)
    gate.open()
    await client.wait((await client.list())[0].id)
    delivery = await adapter.answer([shell_call("true", max_output_length=10)], Step(1, 1, 2))
    assert "<summary>verdict</summary>" in delivery.messages[1]["content"]


async def test_an_interrupted_shell_call_is_recovered_command_by_command(box, openai, gate):
    call = shell_call("echo first", f"touch began; {gate}", "touch ran")
    answering = asyncio.create_task(openai.answer([call], STEP))
    await asyncio.to_thread(until, (box.work / "began").exists)
    answering.cancel()
    first, second, third = await outputs(openai.recover, call)
    assert (first["stdout"], first["outcome"]) == ("first\n", exited(0))
    assert "STILL RUNNING" in second["stderr"]
    assert "never started" in third["stderr"]
    gate.open()
    await openai.answer([call], STEP)
    assert not (box.work / "ran").exists()


async def test_only_a_local_unanswered_shell_call_is_ours(client, openai):
    hosted = shell_call("ls", id="h") | {"environment": {"type": "container_reference"}}
    output = {"type": "shell_call_output", "call_id": "a"}
    assert [call.id for call in openai.unanswered([shell_call("ls"), hosted])] == ["a"]
    assert openai.unanswered([shell_call("ls"), output]) == []
    (again,) = openai.unanswered([shell_call("old"), output, shell_call("new")])
    assert again.arguments["commands"] == ["new"]
    assert Adapter(client, "openai-responses").unanswered([shell_call("ls")]) == []
    (bad,) = await outputs(openai.answer, shell_call())
    assert "Bad arguments" in bad["stderr"]


async def test_output_is_cut_only_if_it_does_not_fit_and_keeps_its_end(openai):
    numbers = "".join(f"{n}\n" for n in range(1, 151))
    first, *_ = await outputs(
        openai.answer, shell_call("seq 150", *["true"] * 4, max_output_length=500)
    )
    assert (first["stdout"], first["stderr"]) == (numbers, "")
    for length in 200, 700:
        call = shell_call("seq 400; echo the end", max_output_length=length)
        (cut,) = await outputs(openai.answer, call, Step(2, 1, length))
        assert cut["stdout"].endswith("400\nthe end\n")
        assert len(cut["stdout"] + cut["stderr"]) <= length
    assert "excerpt" in cut["stderr"]


async def test_a_call_that_was_cut_short_or_names_a_missing_tool_runs_nothing(client, openai):
    (cut,) = await outputs(openai.answer, shell_call("rm -r bui") | {"status": "incomplete"})
    assert "cut short" in cut["stderr"]
    messages = reply("openai-responses", [("a", "shell", {"command": "true"})])
    assert "no tool 'shell'" in (await openai.answer(messages, STEP)).messages[0]["output"]
    assert await client.list() == []


async def told_of(client, job, way):
    adapter = Adapter(client, "anthropic", shell="native")
    if way == "notification":
        return str((await adapter.notifications([])).messages)
    arguments = {"command": "true"} if way == "bash" else {"job_id": job.id}
    return str((await adapter.answer(reply("anthropic", [("a", way, arguments)]), STEP)).messages)


@pytest.mark.parametrize("way", ["notification", "bash", "job_wait", "job_output"])
async def test_the_model_is_not_told_to_give_a_timeout_that_its_shell_lacks(client, gate, way):
    job = await client.wait((await client.start(str(gate), timeout=0.1)).id)
    said = await told_of(client, job, way)
    assert "Stopped at its time limit" in said
    assert "`timeout`" not in said


@pytest.mark.parametrize("way", ["notification", "job_wait", "job_output"])
async def test_a_model_that_cannot_type_is_told_to_ask_the_user(client, way):
    job = await client.start("read -p 'Go on? '", pty=True)
    said = await told_of(client, await client.wait(job.id, or_input=True), way)
    assert f"sva attach {job.id}" in said
    assert "job_send" not in said


async def test_a_shell_without_job_tools_names_none_for_a_job_that_still_runs(client, gate):
    await client.start(str(gate), key="cut")
    result = await PlainShell(client).recover("cut")
    assert "STILL" in result.text
    assert "job_" not in result.text
