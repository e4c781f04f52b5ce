import asyncio
import json
import subprocess
import sys
from types import SimpleNamespace
from typing import get_args

import pytest
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputItem

from supervisord_agent_client import AsyncClient, Invalid, KeySealed
from supervisord_agent_client.adapter import Adapter, Step
from tests.client.adapter.scripted_model import APIS, check_pairing, parts, reply
from tests.harness import until

STEP = Step(turn=1, run=1, step=1)


def shell(id, command):
    return id, "shell", {"command": command}


def texts(api, delivery):
    return {id: text for message in delivery.messages for _, id, text in parts(api, message)}


async def test_bad_calls_are_errors_beside_good_ones_and_the_harnesss_own(client):
    malformed = ['{"command": "ls', "[1]", "null", '{"command": "\\ud800"}', {"command": ["ls"]}]
    calls = [(f"bad{n}", "shell", arguments) for n, arguments in enumerate(malformed)]
    calls += [("unknown", "browse", {}), ("own", "weather", {}), shell("guarded", "sleep 240")]
    calls += [shell("good", "echo fine; exit 1")]
    for api in APIS:
        adapter, messages = Adapter(client, api, shell_wait=50), reply(api, calls)
        delivery = await adapter.answer(messages, Step(1, api, 1), results={"own": "Sunny."})
        check_pairing(api, messages + delivery.messages)
        answers = texts(api, delivery)
        assert list(answers) == [id for id, _, _ in calls]
        assert all("Bad arguments" in answers[f"bad{n}"] for n in range(len(malformed)))
        assert "no tool 'browse'" in answers["unknown"]
        assert "job_wait" in answers["guarded"]
        assert answers["own"] == "Sunny."
        assert answers["good"].endswith("\nfine")
    (anthropic,) = delivery.messages
    fine = [block["tool_use_id"] for block in anthropic["content"] if not block["is_error"]]
    assert fine == ["own", "good"]


async def test_a_call_runs_once_for_each_place_in_the_conversation(box, client):
    adapter = Adapter(client, "openai-chat", shell_wait=50)
    messages = reply("openai-chat", [shell("call_0" * 500, "echo >>runs")])
    places = [STEP, Step(2, 1, 1), Step(1, 2, 1), Step(1, 1, 2), Step("a/b", "c", 1)]
    places += [Step("a", "b/c", 1)]
    for step in places * 2:
        await adapter.answer(messages, step)
    assert (box.work / "runs").read_text() == "\n" * len(places)


async def test_a_repeated_job_send_types_once_and_shows_the_same_reply(box, client):
    api = "openai-chat"
    script = "for n in 1 2; do read -p '> ' x; echo $x >>heard; echo got $x; done"
    job = await client.start(script, pty=True)
    await client.wait(job.id, 30, or_input=True)
    adapter = Adapter(client, api, shell_wait=50)

    async def say(word, step):
        messages = reply(api, [("a", "job_send", {"job_id": job.id, "input": word})])
        return texts(api, await adapter.answer(messages, Step(1, 1, step)))["a"]

    for step, word in enumerate(["one", "two"]):  # The second one ends the job.
        for _ in range(2):
            answer = await say(word, step)
            assert f"got {word}" in answer
            assert "Nothing was sent" not in answer
    assert "succeeded" in answer
    assert "Nothing was sent" in await say("three", 3)
    assert (box.work / "heard").read_text() == "one\ntwo\n"


async def test_calls_that_share_an_id_share_a_result(box, client):
    adapter = Adapter(client, "openai-chat", shell_wait=50)
    one, two = shell("x", "echo one | tee -a runs"), shell("x", "echo two | tee -a runs")
    messages = reply("openai-chat", [one, one, two])
    delivery = await adapter.answer(messages, STEP)
    (result,) = delivery.messages
    assert {"one", "two"} <= set(result["content"].splitlines())
    assert (box.work / "runs").read_text() == "one\ntwo\n"
    assert (await adapter.recover(messages, STEP)).messages == delivery.messages


async def test_notifications_come_in_order_and_until_they_are_saved(box, client):
    api, gates = "anthropic", [box.gate("a"), box.gate("b")]
    adapter = Adapter(client, api, shell_wait=0)
    messages = reply(api, [shell("a", f"{gates[0]}"), shell("b", f"{gates[1]}")])
    started = await adapter.answer(messages, STEP, labels={"task": "T-7"})
    waking = asyncio.create_task(adapter.wait())
    assert (await adapter.notifications(messages + started.messages)).messages == []
    assert not waking.done()
    finishing_order = [job.id for job in reversed(started.jobs)]
    for gate, id in zip(reversed(gates), finishing_order, strict=True):
        gate.open()
        await client.wait(id)
    assert await waking

    assert (await adapter.notifications(messages)).messages == []
    messages += started.messages
    unsaved = await adapter.notifications(messages)
    assert [job.id for job in unsaved.jobs] == finishing_order
    assert [job.labels for job in unsaved.jobs] == [{"task": "T-7"}] * 2
    for id, message in zip(finishing_order, unsaved.messages, strict=True):
        assert f"<task_id>{id}</task_id>" in message["content"]
    check_pairing(api, messages + unsaved.messages)

    assert await adapter.wait(or_idle=True)
    assert await adapter.notifications(messages) == unsaved
    assert await Adapter(client, api).notifications(messages) == unsaved
    await adapter.saved(unsaved)
    assert await client.inbox() == []
    assert not await adapter.wait(or_idle=True)


async def test_a_notification_that_a_result_carries_also_waits_for_the_save(client):
    job = await client.wait((await client.start("true", labels={"task": "T-7"})).id)
    adapter = Adapter(client, "openai-chat")
    delivery = await adapter.answer(reply("openai-chat", [("a", "job_list", "")]), STEP)
    assert f"<task_id>{job.id}</task_id>" in delivery.messages[0]["content"]
    assert delivery.jobs == await client.inbox() == [job]
    await adapter.saved(delivery)
    assert await client.inbox() == []


async def test_recovery_starts_nothing_and_reports_a_finished_job_once(box, client):
    api, command = "openai-responses", "echo verdict; exit 3"
    job = await client.wait((await client.start(command, key=STEP.key("ended"))).id)
    calls = [("answered", "job_list", {}), shell("ended", command), shell("late", "touch ran")]
    calls += [("waited", "job_wait", {}), ("sent", "job_send", {"job_id": job.id, "input": "y"})]
    messages = reply(api, calls)
    messages.append({"type": "function_call_output", "call_id": "answered", "output": "None."})
    adapter = Adapter(client, api)
    delivery = await adapter.recover(messages, STEP)
    messages += delivery.messages
    check_pairing(api, messages)
    answers = texts(api, delivery)
    assert "failed with exit code 3" in answers["ended"]
    assert answers["ended"].endswith("\nverdict")
    assert "never started" in answers["late"]
    assert "call it again" in answers["waited"]
    assert "may or may not" in answers["sent"]
    with pytest.raises(KeySealed):
        await client.start("touch ran", key=STEP.key("late"))
    assert len(await client.list()) == 1

    assert await client.inbox() == [job]
    await adapter.saved(delivery)
    assert (await adapter.notifications(messages)).messages == []
    assert (await adapter.recover(messages, STEP)).messages == []


async def test_a_cancelled_answer_is_recovered_and_its_job_still_wakes_the_loop(
    box, sva, client, gate
):
    adapter = Adapter(client, "anthropic", shell_wait=50)
    messages = reply("anthropic", [shell("a", f"{gate}; echo verdict")])
    answering = asyncio.create_task(adapter.answer(messages, STEP))
    await asyncio.to_thread(until, sva.list)
    answering.cancel()
    delivery = await adapter.recover(messages, STEP)
    assert "STILL" in texts("anthropic", delivery)["a"]
    waking = asyncio.create_task(adapter.wait(or_idle=True))
    gate.open()
    assert await waking
    (note,) = (await adapter.notifications(messages + delivery.messages)).messages
    assert "<summary>verdict</summary>" in note["content"]


@pytest.mark.parametrize("api", APIS)
async def test_only_the_newest_reply_is_read_from_dicts_or_objects(box, api):
    async with AsyncClient(autostart=False) as client:
        adapter = Adapter(client, api)
    user = {"role": "user", "content": "Never mind."}
    messages = [*reply(api, [shell("old", "a")]), user, *reply(api, [shell("new", "b")])]

    def as_an_sdk_would(fields):
        return fields if "command" in fields else SimpleNamespace(**fields)

    objects = json.loads(json.dumps(messages), object_hook=as_an_sdk_would)
    assert adapter.unanswered(objects) == adapter.unanswered(messages)
    assert [(call.id, call.name) for call in adapter.unanswered(messages)] == [("new", "shell")]
    assert adapter.unanswered([]) == adapter.unanswered([user]) == []
    for wrong in (messages[-1], [messages], [{"choices": []}], [{"role": 7}]):
        with pytest.raises(Invalid, match="message"):
            adapter.unanswered(wrong)


def item_types():
    """Every type of item in the SDK, and one that it does not have yet."""
    kinds = get_args(get_args(ResponseOutputItem)[0])
    types = {name for kind in kinds for name in get_args(kind.model_fields["type"].annotation)}
    assert {"clock_call_output", "additional_tools"} <= types
    ours = {"message", "function_call", "function_call_output", "shell_call"}
    return sorted(types - ours | {"next_output"})


async def test_an_item_of_another_type_hides_no_call(box):
    async with AsyncClient(autostart=False) as client:
        adapter = Adapter(client, "openai-responses")

    def unanswered(*items):
        return [each.id for each in adapter.unanswered(items)]

    c1, c3 = ({"type": "function_call", "call_id": id, "name": "shell"} for id in ("c1", "c3"))
    answer = {"type": "function_call_output", "call_id": "c1"}
    said = {"type": "message", "role": "assistant", "content": []}
    hosted = {"type": "shell_call", "call_id": "c2", "environment": {"type": "container_reference"}}
    assert unanswered(c1, c3, hosted, answer, {"type": "shell_call_output"}) == ["c3"]
    assert unanswered(c1, hosted, {"type": "shell_call_output"}, c3) == ["c1", "c3"]
    for kind in item_types():
        other = {"type": kind, "call_id": "c2"}
        if kind != "shell_call_output":
            other |= {"role": "developer", "content": {"of": "any shape"}}
        assert unanswered(c1, c3, other, answer, other) == ["c3"], kind
        assert unanswered(c1, other, other, said) == ["c1"], kind
        assert unanswered(c1, other, c3, other) == ["c1", "c3"], kind


async def test_a_result_names_its_toolset_or_caller(client):
    use = {"type": "tool_use", "name": "shell", "input": {"command": "true"}, "toolset_name": "vm"}
    messages = [{"role": "assistant", "content": [use | {"id": "a"}, use | {"id": "b"}]}]
    delivery = await Adapter(client, "anthropic").answer(messages, STEP, results={"a": "Done."})
    given, unknown = delivery.messages[0]["content"]
    assert (given["toolset_name"], given["content"]) == ("vm", "Done.")
    assert (unknown["toolset_name"], "no tool 'vm.shell'" in unknown["content"]) == ("vm", True)
    assert await client.list() == []

    caller = {"type": "program", "caller_id": "p1"}
    call = {"type": "function_call", "name": "job_list", "arguments": "{}", "caller": caller}
    messages = [call | {"call_id": "a"}, ResponseFunctionToolCall(**call, call_id="b")]
    adapter = Adapter(client, "openai-responses")
    delivery = await adapter.answer(messages, STEP, results={"a": "Done."})
    assert [each["caller"] for each in delivery.messages] == [caller, caller]


async def test_an_empty_command_succeeds(client):
    api = "openai-chat"
    messages = reply(api, [shell("a", ""), shell("b", " \n"), ("c", "shell", {})])
    answers = texts(api, await Adapter(client, api, shell_wait=50).answer(messages, STEP))
    assert ["exit code 0" in text for text in answers.values()] == [True, True, False]


async def test_a_wrong_client_or_api_is_named(box):
    with pytest.raises(Invalid, match="needs an AsyncClient"):
        Adapter(box.client(), "anthropic")
    async with AsyncClient(autostart=False) as client:
        with pytest.raises(Invalid, match="openai-chat, openai-responses, anthropic"):
            Adapter(client, "openai")
        for api, options, why in [
            ("anthropic", {"shell": "bash"}, "sva or native"),
            ("openai-chat", {"shell": "native"}, "Use openai-responses"),
            ("openai-chat", {"open_calls": True}, "Use openai-responses"),
            ("anthropic", {"shell": "native", "open_calls": True}, "cannot stay open"),
        ]:
            with pytest.raises(Invalid, match=why):
                Adapter(client, api, **options)


def test_neither_sdk_is_imported():
    program = "import sys, supervisord_agent_client.adapter; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"openai", "anthropic", "mcp"} & set(modules)
