"""`sva mcp`, driven by the official Python client in both eras of the protocol."""

import asyncio
import json
import os
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from tests.agents.test_harnesses import ENVELOPE
from tests.harness import SVA, kill, our_processes, until

pytestmark = pytest.mark.filterwarnings("ignore:resources/.*subscribe is removed")

LEGACY, MODERN = "2025-11-25", "2026-07-28"


class Harness:
    def __init__(self):
        self.client = None
        self.stack = AsyncExitStack()
        self._updates = asyncio.Queue()

    async def on_message(self, message):
        if getattr(message, "method", None) == "notifications/resources/updated":
            self._updates.put_nowait(str(message.params.uri))

    async def call(self, tool, **arguments):
        return await self.client.call_tool(tool, arguments)

    async def subscribe(self, uri, *, if_it_must=False):
        if self.client.protocol_version == MODERN:
            await self.stack.enter_async_context(self.client.listen(resource_subscriptions=[uri]))
        elif not if_it_must:
            await self.client.subscribe_resource(uri)

    async def next_update(self):
        return await asyncio.wait_for(self._updates.get(), 40)

    async def read(self, uri):
        return json.loads((await self.client.read_resource(uri)).contents[0].text)


@asynccontextmanager
async def connected(era, *arguments):
    from mcp import Client, StdioServerParameters  # Imported late, to keep other workers light.

    server = StdioServerParameters(
        command=SVA[0], args=[*SVA[1:], "mcp", *arguments], env=os.environ | {"SVA_HOST": ""}
    )
    harness = Harness()
    mode = "legacy" if era == LEGACY else era
    async with Client(server, mode=mode, message_handler=harness.on_message) as harness.client:
        assert harness.client.protocol_version == era
        async with harness.stack:
            yield harness


async def eventually(condition):
    async with asyncio.timeout(40):
        while not (value := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return value


async def result_of(harness, command):
    """A command's final result, even if the machine is so slow that it is promoted."""
    result = await harness.call("shell", command=command)
    if result.structured_content["state"] == "running":
        result = await harness.call("job_wait", job_ids=[result.structured_content["id"]])
    return result


def kill_the_server():
    (server,) = (process for process in our_processes() if "mcp" in process.cmdline())
    kill(server.pid)


@pytest.mark.parametrize("era", [LEGACY, MODERN])
async def test_a_session_and_the_next_one(box, era):
    sva = box.serve(shell_wait=1)
    build, deploy = box.gate("build"), box.gate("deploy")
    async with connected(era) as harness:
        client = harness.client
        assert len((await client.list_tools()).tools) == 6
        assert (await harness.call("shell", cmd="ls")).is_error
        assert (await harness.call("shell", command="sleep 240")).is_error

        # Promotion, and a notification that survives the daemon.
        command = f"{build}; seq 20000; exit 7"
        text, link = (await harness.call("shell", command=command)).content
        assert "STILL RUNNING" in text.text
        assert command in link.name
        assert [each.uri for each in (await client.list_resources()).resources] == [link.uri]
        assert (await harness.read(link.uri))["state"] == "running"
        await harness.subscribe(link.uri, if_it_must=True)
        box.stop_daemon()
        build.open()
        assert await harness.next_update() == link.uri
        job = await harness.read(link.uri)
        assert (job["state"], job["exit_code"]) == ("failed", 7)
        assert job["tail"].endswith("\n20000\n")
        assert 29_000 < len(job["tail"]) <= 30_000
        sva = sva.for_owner(job["owner"])

        # A late subscriber, and a model that nothing woke.
        await harness.subscribe(link.uri)
        assert await harness.next_update() == link.uri
        listed = await harness.call("job_list")
        assert f"<task_id>{job['id']}</task_id>" in listed.content[0].text
        assert job["id"] in listed.structured_content["notifications"][0]
        await eventually(lambda: not sva.inbox())

        quick = await result_of(harness, "echo hello; exit 3")
        (text,) = quick.content
        assert text.text.endswith("\nhello")
        assert quick.structured_content["exit_code"] == 3
        assert not quick.is_error

        # Heartbeats while a call is held. Cancelling it, or killing the server, ends no job.
        handle = await harness.call("shell", command=f"echo run >> runs; {deploy}; echo deployed")
        beats = []

        async def on_progress(progress, total, message):
            beats.append(progress)

        call = asyncio.create_task(client.call_tool("job_wait", {}, progress_callback=on_progress))
        await eventually(lambda: len(beats) >= 2)
        assert beats[0] < beats[1]
        call.cancel()
        await asyncio.wait([call])
        assert "STILL RUNNING" in (await harness.call("job_list")).content[0].text
        kill_the_server()

    async with connected(era) as harness:
        uri = handle.content[1].uri
        assert handle.structured_content["id"] in (await harness.call("job_list")).content[0].text
        await harness.subscribe(uri, if_it_must=True)
        deploy.open()
        while await harness.next_update() != uri:
            pass
        assert (await harness.call("job_wait")).structured_content["tail"] == "deployed\n"
    assert (box.work / "runs").read_text() == "run\n"
    assert sva.inbox() == []


@pytest.mark.parametrize(("era", "no_resource"), [(LEGACY, -32002), (MODERN, -32602)])
async def test_an_unknown_tool_or_resource_gets_its_versions_error_code(sva, era, no_resource):
    from mcp import MCPError

    async with connected(era) as harness:
        with pytest.raises(MCPError, match="The tools are shell") as refused:
            await harness.call("bash", command="true")
        assert refused.value.code == -32602
        for uri in ("sva://jobs/nothing", "sva://jobs/", "file:///etc"):
            with pytest.raises(MCPError) as refused:
                await harness.read(uri)
            assert (refused.value.code, refused.value.data) == (no_resource, {"uri": uri})


async def test_a_suite_that_outlasts_the_clients_timeout_takes_one_run_and_two_calls(box):
    """A 10 s wait, a 60 s client time-out and a 4 min suite, all shortened.

    The suite fails if two copies of it run at once.
    """
    box.serve(shell_wait=1)
    timeout = 8
    suite = f"echo run >> runs; mkdir db || exit 1; sleep {timeout + 2}; rmdir db; echo 120 passed"
    (box.work / "suite").write_text(suite)
    async with connected(MODERN, "--owner=me", "--max-wait=1") as harness:
        await harness.client.list_tools()
        for call in (("shell", {"command": "bash suite"}), ("job_wait", {})):
            result = await harness.client.call_tool(*call, timeout)
            assert "STILL RUNNING" in result.structured_content["message"]
        # The model ends its turn, and the harness's hook wakes it.
        woken = await asyncio.to_thread(box.cli, "hook", "--owner=me", input="")
    assert woken.returncode == 2
    assert "<exit_code>0</exit_code>" in woken.stderr
    assert "120 passed" in woken.stderr
    assert (box.work / "runs").read_text() == "run\n"


async def test_a_cancelled_shell_call_leaves_its_job_running_and_announced(box, gate):
    sva = box.serve(shell_wait=45, guard=False).for_owner("me")
    command = f"{gate}; echo done; exit; sleep 240"
    async with connected(LEGACY, "--owner=me") as harness:
        call = asyncio.create_task(harness.call("shell", command=command))
        (job,) = await eventually(sva.list)
        call.cancel()
        await asyncio.wait([call])
        again = await harness.call("shell", command=command)
        assert again.is_error
        assert job.id in again.structured_content["message"]
        gate.open()
        assert await harness.next_update() == f"sva://jobs/{job.id}"
        assert (await harness.call("job_wait")).structured_content["tail"] == "done\n"


@pytest.mark.parametrize("era", [LEGACY, MODERN])
def test_a_result_that_crosses_its_cancellation_is_told_again(box, sva, era):
    server = box.popen("mcp", "--owner=me", stdin=subprocess.PIPE)
    meta = {"_meta": ENVELOPE} if era == MODERN else {}

    def send(method, params, **more):
        message = {"jsonrpc": "2.0", "method": method, "params": params | meta, **more}
        print(json.dumps(message), file=server.stdin, flush=True)

    def ask(id, method, **params):
        send(method, params, id=id)
        return next(each for each in map(json.loads, server.stdout) if each.get("id") == id)

    if era == LEGACY:
        client = {"name": "test", "version": "1"}
        ask(0, "initialize", protocolVersion=era, capabilities={}, clientInfo=client)
    ask(1, "tools/call", name="shell", arguments={"command": "echo heard"})
    ask(2, "tools/call", name="shell", arguments={"command": "echo ignored"})
    send("notifications/cancelled", {"requestId": 2})
    assert [job.tail for job in sva.for_owner("me").inbox(wait=30)] == ["ignored\n"]
    assert "<summary>ignored</summary>" in str(ask(3, "tools/call", name="job_list"))
    server.communicate()
    assert sva.for_owner("me").inbox() == []


def test_a_result_that_a_departed_client_never_got_stays_unread(box, sva):
    server = box.popen("mcp", "--owner=me", stdin=subprocess.PIPE)
    server.stdout.close()
    params = {"name": "shell", "arguments": {"command": "echo lost"}, "_meta": ENVELOPE}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    print(json.dumps(call), file=server.stdin, flush=True)
    assert [job.tail for job in sva.for_owner("me").inbox(wait=30)] == ["lost\n"]


async def test_a_session_survives_its_server_and_only_the_flag_turns_it_on(box, sva, monkeypatch):
    monkeypatch.setenv("HOME", str(box.work))
    monkeypatch.setenv("DEMO_API_TOKEN", "ghp_4f9A7c1d2e3")
    async with connected(MODERN, "--session", "--owner=me") as harness:
        assert "fresh" in (await harness.client.list_tools()).tools[0].input_schema["properties"]
        masked = await harness.call("shell", command="cd /; A=1; echo $DEMO_API_TOKEN")
        assert masked.structured_content["tail"] == "[masked $DEMO_API_TOKEN]\n"
    box.configure(mask_secrets=False)
    for flags, expected in [(["--session"], "/ 1"), ([], str(box.work))]:
        async with connected(MODERN, *flags, "--owner=me") as harness:
            result = await harness.call("shell", command="echo $PWD $A $DEMO_API_TOKEN")
            assert result.structured_content["tail"] == f"{expected} ghp_4f9A7c1d2e3\n"


async def test_a_resource_is_masked_like_a_result(sva, monkeypatch):
    monkeypatch.setenv("DEMO_API_TOKEN", 'sk-"Abcdef0123')
    async with connected(MODERN) as harness:
        result = await harness.call("shell", command="echo $DEMO_API_TOKEN")
        job = await harness.read(f"sva://jobs/{result.structured_content['id']}")
    assert job["tail"] == "[masked $DEMO_API_TOKEN]\n"


async def test_the_list_of_resources_masks_a_secret_in_a_command(sva, monkeypatch):
    monkeypatch.setenv("DEMO_API_TOKEN", secret := "sk-Abcdef0123")
    for padding in (0, 190):  # The second has the secret where the name is cut.
        sva.for_owner("me").run(f": {'x' * padding} {secret}")
    async with connected(MODERN, "--owner=me") as harness:
        cut, whole = (each.name for each in (await harness.client.list_resources()).resources)
    assert whole.endswith("[masked $DEMO_API_TOKEN]")
    assert "sk-" not in cut


def test_the_daemon_starts_while_the_sdk_loads_unless_an_option_is_bad(box, gate):
    assert "Give sandbox too" in box.cli("mcp", "--writable", "/", input="").stderr
    assert not box.listening()
    (box.root / "mcp.py").write_text(f"import os; os.system('{gate}'); os._exit(0)")
    env = os.environ | {"PYTHONPATH": str(box.root)}
    server = box.popen("mcp", env=env, stdin=subprocess.PIPE)
    until(box.listening)
    gate.open()
    assert server.wait(30) == 0
