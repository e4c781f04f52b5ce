"""A slow call that stays open, and ends with its job's result."""

import asyncio
from itertools import count

import pytest
from openai.types.responses import ResponseFunctionToolCall

from supervisord_agent_client.adapter import Adapter, Step
from tests.client.adapter.scripted_model import parts, reply
from tests.client.adapter.sdk_types import MESSAGE, TOOL, checked

both_apis = pytest.mark.parametrize("api", MESSAGE)


class Chat:
    def __init__(self, client, api, **options):
        self.api, self.messages, self.steps = api, [], count()
        self.restart = lambda: Adapter(client, api, open_calls=True, shell_wait=0, **options)
        self.adapter = self.restart()

    def asks(self, id, name, /, **arguments):
        self.messages += reply(self.api, [(id, name, arguments)])
        if name == "shell" and self.api == "openai-responses":
            self.messages[-1]["async"] = True
        return Step(1, 1, next(self.steps))

    async def calls(self, id, name, /, **arguments):
        step = self.asks(id, name, **arguments)
        return await self.save(await self.adapter.answer(self.messages, step))

    async def hears(self):
        return await self.save(await self.adapter.notifications(self.messages))

    async def save(self, delivery):
        """Returns the delivery's texts by call id. `None` is for a user message."""
        self.messages += checked(MESSAGE[self.api], delivery.messages)
        await self.adapter.saved(delivery)
        assert self.adapter.unanswered(self.messages) == []
        return {id: text for each in delivery.messages for _, id, text in parts(self.api, each)}


async def end(client, gate):
    gate.open()
    return await client.wait(
        next(job.id for job in await client.list() if str(gate) in job.command)
    )


async def test_the_tools_declare_it(client):
    *_, wait = checked(TOOL["anthropic"], Chat(client, "anthropic").adapter.tools)
    assert wait == {"type": "wait_20261101", "name": "wait", "max_wait_seconds": 50}
    tools = checked(TOOL["openai-responses"], Chat(client, "openai-responses").adapter.tools)
    assert [tool["name"] for tool in tools if tool.get("async")] == ["shell"]


@both_apis
async def test_the_result_comes_under_the_calls_id_until_it_is_saved(client, api, gate):
    chat = Chat(client, api)
    (handle,) = (
        await chat.calls("slow", "shell", command=f"{gate}; echo verdict; exit 3")
    ).values()
    assert "STILL" in handle
    assert "task_notification" not in handle
    if api == "anthropic":
        assert chat.messages[-1]["content"][0]["status"] == "running"
        assert "is_error" not in chat.messages[-1]["content"][0]
    else:
        assert "function_call_output" not in [each.get("type") for each in chat.messages]
    assert await chat.hears() == {}

    await end(client, gate)
    assert await chat.adapter.wait()
    unsaved = await chat.adapter.notifications(chat.messages)
    assert (await chat.adapter.notifications(chat.messages)).messages == unsaved.messages
    chat.adapter = chat.restart()
    ((id, result),) = (await chat.hears()).items()
    assert (id, "exit code 3" in result, "\nverdict" in result) == ("slow", True, True)
    assert (await chat.hears(), await client.inbox()) == ({}, [])


@both_apis
async def test_it_ends_beside_a_later_calls_result_and_runs_once(box, client, api, gate):
    chat = Chat(client, api)
    await chat.calls("slow", "shell", command=f"echo >>runs; {gate}; echo verdict")
    assert list(await chat.calls("before", "job_list")) == ["before"]
    await end(client, gate)
    said = await chat.calls("after", "job_list")
    assert list(said) == ["after", "slow"]
    assert "verdict" in said["slow"]
    assert "task_notification" not in str(chat.messages)
    assert (await chat.hears(), await client.inbox()) == ({}, [])
    assert (box.work / "runs").read_text() == "\n"


@both_apis
async def test_it_ends_even_if_someone_else_has_read_the_result(client, api, gate):
    chat = Chat(client, api)
    await chat.calls("slow", "shell", command=f"{gate}; echo verdict")
    await client.ack([(await end(client, gate)).id])
    assert await chat.adapter.wait()
    assert "verdict" in (await chat.hears())["slow"]


@both_apis
async def test_a_call_that_the_conversation_has_lost_gets_a_notification(client, api, gate):
    chat = Chat(client, api)
    await chat.calls("slow", "shell", command=f"{gate}; echo verdict")
    chat.messages[:] = [{"role": "user", "content": "A summary."}]
    await end(client, gate)
    assert "<summary>verdict</summary>" in (await chat.hears())[None]


@both_apis
async def test_recovery_leaves_a_running_call_open(client, api, gate):
    chat = Chat(client, api)
    step = chat.asks("slow", "shell", command=f"{gate}; echo verdict")
    await chat.adapter.answer(chat.messages, step)
    chat.adapter = chat.restart()
    await chat.save(await chat.adapter.recover(chat.messages, step))
    await end(client, gate)
    assert "verdict" in (await chat.hears())["slow"]


@both_apis
async def test_a_service_leaves_no_call_open(client, api, gate):
    chat = Chat(client, api)
    assert list(await chat.calls("a", "shell", command=f"{gate}", service=True, name="s")) == ["a"]
    await end(client, gate)
    assert list(await chat.hears()) == [None]


async def test_a_call_that_its_api_would_not_keep_open_gets_a_handle(client, gate):
    messages = reply("anthropic", [("a", "shell", {"command": f"{gate}"})])
    messages[0]["content"][1]["caller"] = {"type": "code_execution_20260120", "tool_id": "t"}
    delivery = await Chat(client, "anthropic").adapter.answer(messages, Step(1, 1, 1))
    assert "status" not in delivery.messages[0]["content"][0]

    adapter = Chat(client, "openai-responses").adapter
    *_, call = reply("openai-responses", [("b", "shell", {"command": f"{gate} # b"})])
    for fields, kind in ({}, "function_call_output"), ({"async": True}, None):
        messages = [ResponseFunctionToolCall(**call, **fields)]
        (message,) = (await adapter.answer(messages, Step(1, 1, 2))).messages
        assert message.get("type") == kind


async def test_anthropics_wait_ends_with_a_result_or_at_its_time_out(client, gate):
    chat = Chat(client, "anthropic")
    await chat.calls("slow", "shell", command=f"{gate}; echo verdict")
    assert await chat.calls("w1", "wait", timeout_seconds=0) == {"w1": "The wait timed out."}
    waiting = asyncio.create_task(chat.calls("w2", "wait"))
    gate.open()
    said = await waiting
    assert (said["w2"], "verdict" in said["slow"]) == ("A job has news.", True)
    assert "No job is running" in (await chat.calls("w3", "wait"))["w3"]


@both_apis
async def test_a_job_that_ends_within_its_reply_leaves_no_call_open(client, api):
    chat = Chat(client, api)
    calls = [("a", "shell", {"command": "echo verdict"}), ("b", "job_wait", {})]
    chat.messages += reply(api, calls)
    if api == "openai-responses":
        chat.messages[-2]["async"] = True
    said = await chat.save(await chat.adapter.answer(chat.messages, Step(1, 1, 1)))
    assert (list(said), "succeeded" in said["a"]) == (["a", "b"], True)
    assert not await chat.adapter.wait(or_idle=True)


@both_apis
async def test_of_two_open_calls_with_one_id_the_older_gets_a_notification(box, client, api):
    chat, old, new = Chat(client, api), box.gate("old"), box.gate("new")
    await chat.calls("a", "shell", command=f"{old}; echo first")
    await chat.calls("a", "shell", command=f"{new}; echo second")
    await end(client, old)
    assert "<summary>first</summary>" in (await chat.hears())[None]
    await end(client, new)
    assert "second" in (await chat.hears())["a"]


async def test_an_async_call_is_not_open_until_it_has_been_run(client):
    chat = Chat(client, "openai-responses")
    chat.asks("a", "shell", command="true")
    chat.messages.append({"role": "developer", "content": "Be quick."})
    assert [call.id for call in chat.adapter.unanswered(chat.messages)] == ["a"]
