"""Real deep agents on a real daemon, with a model that follows a script."""

import asyncio
import base64
import os
import random
import sys
from pathlib import Path

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, LocalShellBackend, StateBackend
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from supervisord_agent_client import Unavailable
from supervisord_agent_client.integrations.deepagents import SvaBackend, _backend
from supervisord_agent_client.tools import PlainShell
from tests.harness import until

SECRET = "ghp_Zx81kQm2Lw07Tn4Rv9Yb3Hc6"
MASK = "[masked $GITHUB_TOKEN]"
THREAD = {"configurable": {"thread_id": "chat"}}
COUNT = "echo run >> runs; wc -l < runs"


class Model(BaseChatModel):
    """Makes the replies that `script` has for its prompt, and then quotes its last result."""

    script: dict

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        prompt = next(each.text for each in messages if each.type == "human")
        replies = self.script[prompt][sum(each.type == "ai" for each in messages) :]
        reply = AIMessage(messages[-1].text)
        if replies:  # Every reply uses the same ids, as some models do.
            calls = [{"id": f"call_{n}"} | each for n, each in enumerate(replies[0])]
            reply = AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def call(name, **arguments):
    return {"name": name, "args": arguments}


def execute(command, **arguments):
    return call("execute", command=command, **arguments)


def agent_of(backend, *replies, subagent=(), **options):
    model = Model(script={"Go.": replies, "Help.": subagent})
    return create_deep_agent(model, backend=backend, checkpointer=InMemorySaver(), **options)


def go():
    return {"messages": [("user", "Go.")]}


def results(state):
    return [each.text for each in state["messages"] if each.type == "tool"]


def play(backend, *replies, **options):
    return results(agent_of(backend, *replies, **options).invoke(go(), THREAD))


def runs():
    return len(Path("runs").read_text().splitlines()) if Path("runs").exists() else 0


async def cancel_in_the_command(agent, thread=THREAD, durability="sync", when=runs):
    invocation = asyncio.create_task(agent.ainvoke(go(), thread, durability=durability))
    await asyncio.to_thread(until, when)
    invocation.cancel()
    with pytest.raises(asyncio.CancelledError):
        await invocation


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    for name in [each for each in os.environ if each.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def backend(sva):
    with SvaBackend(extra_env={"GITHUB_TOKEN": SECRET}, autostart=False) as backend:
        yield backend


def test_the_model_gets_the_output_and_the_exit_code_and_nothing_stays_unread(backend, sva):
    told = play(backend, [execute("echo out; echo err >&2; exit 37")], [call("ls", path="/dev")])
    assert told[0].startswith("out\nerr\n")
    assert told[0].endswith("[Command failed with exit code 37]")
    assert "/dev/null" in told[1]
    assert sva.list(unread=True) == []


def test_calls_with_one_id_and_one_command_each_run(backend):
    agent = agent_of(backend, [execute(COUNT), execute(COUNT)], [execute(COUNT)])
    for thread in "one", "two":
        agent.invoke(go(), {"configurable": {"thread_id": thread}})
    assert runs() == 6


@pytest.mark.parametrize("caller", ["agent", "subagent", "composite"])
async def test_a_resumed_call_gets_the_result_of_its_first_run(backend, sva, gate, caller):
    replies = [[execute(f"echo run >> runs; {gate}; echo $((6*7)); exit 3")]]
    if caller == "subagent":
        delegation = call("task", description="Help.", subagent_type="general-purpose")
        agent = agent_of(backend, [delegation], subagent=replies)
    elif caller == "composite":
        routes = {"/large_tool_results/": StateBackend()}
        agent = agent_of(CompositeBackend(backend, routes), *replies)
    else:
        agent = agent_of(backend, *replies)
    await cancel_in_the_command(agent)
    gate.open()
    (told,) = results(await agent.ainvoke(None, THREAD))
    assert told.startswith("42\n")
    assert told.endswith("[Command failed with exit code 3]")
    assert runs() == 1
    assert sva.list(unread=True) == []


async def test_a_call_that_is_resumed_in_another_directory_does_not_run_again(
    backend, gate, monkeypatch, tmp_path
):
    agent = agent_of(backend, [execute(f"echo run >> runs; {gate}; pwd")])
    await cancel_in_the_command(agent)
    first = Path.cwd()
    monkeypatch.chdir(tmp_path)
    gate.open()
    assert results(await agent.ainvoke(None, THREAD))[0].startswith(f"{first}\n")


async def test_the_next_command_acknowledges_an_abandoned_call_but_no_other_job(backend, sva, gate):
    await cancel_in_the_command(agent_of(backend, [execute(f"echo run >> runs; {gate}")]))
    other = sva.start("true")
    gate.open()
    until(lambda: len(sva.inbox()) == 2)
    (told,) = play(backend, [execute("true")])  # A blocking agent, on a thread that has a loop.
    assert "An interrupted call had started `echo run" in told
    assert [job.id for job in sva.list(unread=True)] == [other.id]


def test_a_tool_that_repeats_a_command_runs_it_again(backend):
    @tool
    def count_twice() -> str:
        """Count twice."""
        return "".join(backend.execute(COUNT).output for _ in range(2))

    assert play(backend, [call("count_twice")], tools=[count_twice]) == ["1\n2\n"]


@pytest.mark.parametrize("again", ["resume", "retry"])
def test_an_outage_is_raised_and_the_command_runs_once(backend, monkeypatch, again):
    run = PlainShell.run

    async def lose_the_answer(*arguments, **options):
        monkeypatch.setattr(PlainShell, "run", run)
        await run(*arguments, **options)
        raise Unavailable("The box is silent.")

    monkeypatch.setattr(PlainShell, "run", lose_the_answer)
    if again == "retry":
        told = play(backend, [execute(COUNT)], middleware=[ToolRetryMiddleware(initial_delay=0)])
    else:
        agent = agent_of(backend, [execute(COUNT)])
        with pytest.raises(Unavailable):
            agent.invoke(go(), THREAD)
        told = results(agent.invoke(None, THREAD))
    assert told == ["1\n\n[Command succeeded with exit code 0]"]


def test_a_time_out_is_no_success_even_if_the_command_exits_with_0(backend, gate):
    (told,) = play(backend, [execute(f"trap 'exit 0' TERM; echo begun; {gate} & wait", timeout=1)])
    assert told.startswith("begun\n")
    assert "timed out" in told
    assert told.endswith("[Command failed with exit code 124]")


def test_a_job_that_someone_cancels_has_no_exit_code(backend):
    cancel = f"{sys.executable} -m supervisord_agent cancel $SVA_JOB_ID"
    (told,) = play(backend, [execute(f"trap 'exit 0' TERM; {cancel} & wait")])
    assert "was cancelled" in told
    assert "exit code" not in told


def test_long_output_is_an_excerpt_that_names_no_tool_of_ours(backend, sva):
    command = "seq 20000; echo 'error: no such total'; seq 20000; exit 2"
    lines, one_line = play(backend, [execute(command)], [execute("seq 20000 | tr -d '\n'")])
    assert "20001:error: no such total" in lines
    assert "left out]" in lines
    for told, job in zip((one_line, lines), sva.list(), strict=True):
        assert len(told) < 25_000
        assert f"{job.dir}/output" in told
        assert "job_output" not in told


@pytest.mark.parametrize("is_async", [False, True])
async def test_file_tools_work_on_whole_and_exact_output(backend, box, is_async):
    text = "".join(f"line {n} {SECRET}\n" for n in range(1000))
    path = str(box.work / "long.txt")
    agent = agent_of(
        backend,
        [call("write_file", file_path=path, content=text)],
        [call("edit_file", file_path=path, old_string="line 500 ", new_string="middle ")],
        [call("read_file", file_path=path, limit=1000), call("grep", pattern="middle", path=path)],
    )
    state = await agent.ainvoke(go(), THREAD) if is_async else agent.invoke(go(), THREAD)
    edited = text.replace("line 500 ", "middle ")
    assert edited.replace(SECRET, MASK).rstrip() in results(state)[2]
    assert path in results(state)[3]
    assert backend.execute(f"cat {path}").output == edited


def test_secrets_are_masked_and_no_tool_writes_a_mask_back(backend, box):
    path = box.work / "settings"
    path.write_text(f"token {SECRET}\n")
    shown, gained, *refused = play(
        backend,
        [execute("cat settings")],
        [execute("export API_TOKEN=$(echo $GITHUB_TOKEN | rev); echo $API_TOKEN")],
        [execute(f"echo 'token {MASK}' > settings")],
        [call("write_file", file_path=str(path), content=f"token {MASK}\n")],
        [call("edit_file", file_path=str(path), old_string=SECRET, new_string=MASK)],
        [call("edit_file", file_path=str(path), old_string=MASK, new_string="")],
    )
    assert shown.startswith(f"token {MASK}\n")
    assert gained.startswith("[masked $API_TOKEN]\n")
    assert ["Nothing was done" in each for each in refused] == [True] * 4
    assert path.read_text() == f"token {SECRET}\n"
    assert backend.write(str(box.work / "conversation_history/chat.md"), shown).error is None


def test_an_empty_command_succeeds(backend):
    assert play(backend, [execute("")]) == ["\n[Command succeeded with exit code 0]"]


def test_a_command_that_cannot_run_is_an_error_for_the_model(backend):
    (told,) = play(backend, [execute("echo \0")])
    assert told.startswith("Error: ")
    assert "NUL" in told


def test_each_file_of_a_transfer_has_its_own_outcome(backend, box):
    good, folder = str(box.work / "new/data"), str(box.work)
    uploads = backend.upload_files([(folder, b""), (good, b"\xff\0"), ("relative", b"")])
    assert [each.error for each in uploads] == ["is_directory", None, "invalid_path"]
    downloads = backend.download_files([f"{good}.missing", good])
    assert [(each.content, each.error) for each in downloads] == [
        (None, "file_not_found"),
        (b"\xff\0", None),
    ]


async def test_a_wrapped_backend_keeps_its_own_environment_and_becomes_durable(box, sva, gate):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    provider = LocalShellBackend(box.work, env={"PATH": path, "PLACE": "box"}, inherit_env=True)
    with SvaBackend(via=provider, autostart=False) as backend:
        agent = agent_of(backend, [execute(f"echo run >> runs; {gate}; echo $PLACE")])
        await cancel_in_the_command(agent)
        gate.open()
        told = results(await agent.ainvoke(None, THREAD))
    assert told == ["box\n\n[Command succeeded with exit code 0]"]
    assert runs() == 1


def test_commands_do_not_get_the_programs_secrets(sva, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    with SvaBackend(autostart=False) as backend:
        assert backend.execute("echo $OPENAI_API_KEY$PATH").output == f"{os.environ['PATH']}\n"


def test_a_timeout_of_0_is_no_limit(backend, sva):
    backend.execute("true")
    backend.execute("true", timeout=0)
    assert [job.timeout for job in sva.list()] == [None, 600]


@pytest.mark.parametrize("how", ["a new message", "a lost checkpoint"])
async def test_commands_that_the_model_asks_for_again_get_their_first_runs(backend, sva, gate, how):
    reply = [execute("echo quick | tee -a runs"), execute(f"echo slow | tee -a runs; {gate}")]
    agent = agent_of(backend, reply, reply)

    def only_the_slow_one_is_left():
        return runs() == 2 and len(sva.list(state="running")) == 1 and not sva.list(unread=True)

    await cancel_in_the_command(agent, when=only_the_slow_one_is_left)
    gate.open()
    if how == "a lost checkpoint":
        agent = agent_of(backend, reply)
    quick, slow = results(await agent.ainvoke(go(), THREAD))[-2:]
    assert (quick.split()[0], slow.split()[0], runs()) == ("quick", "slow", 2)
    assert "result of that run" in slow
    assert sva.list(unread=True) == []
    play(backend, reply)
    assert runs() == 4


async def test_another_thread_neither_gets_nor_drops_an_interrupted_run(backend, sva, gate):
    reply = [execute(f"{COUNT}; {gate}")]
    await cancel_in_the_command(agent_of(backend, reply))
    gate.open()
    until(sva.inbox)
    other = await agent_of(backend, reply).ainvoke(go(), {"configurable": {"thread_id": "other"}})
    assert results(other) == ["2\n\n[Command succeeded with exit code 0]"]
    assert play(backend, reply)[0].startswith("1\n")


async def test_without_a_thread_an_abandoned_run_is_only_acknowledged(backend, sva, gate):
    model = Model(script={"Go.": [[execute(f"{COUNT}; {gate}")]]})
    agent = create_deep_agent(model, backend=backend)
    await cancel_in_the_command(agent, thread=None, durability=None)
    gate.open()
    until(sva.inbox)
    assert results(await agent.ainvoke(go())) == ["2\n\n[Command succeeded with exit code 0]"]
    assert sva.list(unread=True) == []


def test_parallel_subagents_each_run_the_same_command(backend):
    both_began = "echo run >> runs; until [ $(wc -l < runs) = 2 ]; do sleep 0.01; done"
    delegation = call("task", description="Help.", subagent_type="general-purpose")
    told = play(backend, [delegation] * 2, subagent=[[execute(both_began)]])
    assert [each.strip() for each in told] == ["[Command succeeded with exit code 0]"] * 2


@pytest.mark.parametrize("size", [10, 60_000])
async def test_a_resumed_edit_is_made_once(backend, box, monkeypatch, size):
    path, run = box.work / "text", PlainShell.run
    path.write_text("old")
    uploads, write_file = [], backend.client.write_file

    def note_upload(path, content):
        uploads.append(path)
        return write_file(path, content)

    monkeypatch.setattr(backend.client, "write_file", note_upload)

    async def lose_the_answer(*arguments, **options):
        monkeypatch.setattr(PlainShell, "run", run)
        await run(*arguments, **options)
        raise Unavailable("The box is silent.")

    monkeypatch.setattr(PlainShell, "run", lose_the_answer)
    new = "old" + "x" * size
    edit = call("edit_file", file_path=str(path), old_string="old", new_string=new)
    agent = agent_of(backend, [edit])
    with pytest.raises(Unavailable):
        await agent.ainvoke(go(), THREAD)
    assert "Successfully" in results(agent.invoke(None, THREAD))[0]
    assert path.read_text() == new
    assert not any(map(os.path.exists, uploads))
    assert bool(uploads) == (size > 50_000)


@pytest.mark.parametrize("is_async", [False, True])
async def test_reading_and_searching_mask_the_secrets_of_an_env_file(backend, box, is_async):
    path = box.root / "other project/.env"
    path.parent.mkdir()
    path.write_text("DB_PASSWORD=correct-Horse7\nPORT=80\n")
    search = call("grep", pattern="=", path=str(path.parent), output_mode="content")
    agent = agent_of(backend, [search], [call("read_file", file_path=str(path))])
    state = await agent.ainvoke(go(), THREAD) if is_async else agent.invoke(go(), THREAD)
    for told in results(state):
        assert "DB_PASSWORD=[masked $DB_PASSWORD]" in told
        assert "PORT=80" in told
    assert "correct-Horse7" in backend.read(str(path)).file_data["content"]


def grep(pattern, path):
    return call("grep", pattern=pattern, path=str(path), output_mode="content")


@pytest.mark.parametrize("reader", ["grep", "read_file", "execute"])
def test_a_part_of_a_private_key_is_masked(backend, box, reader):
    lines = base64.encodebytes(random.Random(1).randbytes(57 * 6)).decode().split()
    path = box.work / "values.yaml"
    key = ["-----BEGIN PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----"]
    path.write_text("\n".join(["a: 1"] * 97 + key))
    calls = {
        "grep": grep(lines[4][:3], path),
        "read_file": call("read_file", file_path=str(path), offset=100),
        "execute": execute("tail -n 4 values.yaml"),
    }
    (told,) = play(backend, [calls[reader]])
    assert "[masked $PRIVATE_KEY]" in told
    assert [line for line in lines if line in told] == []


def test_a_search_knows_the_env_file_of_its_directory(backend, box):
    project = box.root.joinpath(*"abcdefgh")
    (project / "logs").mkdir(parents=True)
    (project / ".env").write_text("DB_PASSWORD=correct-Horse7\n")
    (project / "logs/app").write_text("login with correct-Horse7\n")
    assert "login with [masked $DB_PASSWORD]" in play(backend, [grep("login", project)])[0]


def test_a_file_that_is_not_utf_8_is_refused_only_if_it_holds_a_secret(backend, box):
    (box.work / ".env").write_bytes(b"# cl\xe9\nDB_PASSWORD=correct-Horse7\n")
    (box.work / "notes").write_bytes(b"cl\xe9\n")
    reads = [call("read_file", file_path=str(box.work / name)) for name in (".env", "notes")]
    secret, plain = agent_of(backend, reads).invoke(go(), THREAD)["messages"][2:4]
    assert "holds a secret" in secret.text
    assert base64.b64encode(b"cl\xe9\n").decode() in str(plain.content)


def test_a_search_can_match_more_than_one_request_can_mask(backend, box):
    for number in range(25):
        (box.work / f"{number}.js").write_text(f"useState {SECRET} {'x ' * 110_000}\n")

    @tool
    def search() -> str:
        """Search."""
        matches = backend.grep("useState", str(box.work)).matches
        return str([(MASK in each["text"], len(each["text"])) for each in matches])

    assert play(backend, [call("search")], tools=[search]) == [str([(True, 100_000)] * 25)]


def test_a_search_can_have_more_matches_than_one_request_can_hold(backend, box):
    (box.work / "log").write_text("hit\n" * 25_000)
    search = call("grep", pattern="hit", path=str(box.work), output_mode="count", max_count=30_000)
    assert "25000" in play(backend, [search])[0]


async def test_a_tool_that_sends_one_command_twice_at_once_runs_both(backend):
    @tool
    async def twice() -> str:
        """Count twice."""
        return str(await asyncio.gather(backend.aexecute(COUNT), backend.aexecute(COUNT)))

    await agent_of(backend, [call("twice")], tools=[twice]).ainvoke(go(), THREAD)
    assert runs() == 2


def test_a_job_that_someone_restarts_is_not_an_interrupted_one(backend, sva):
    play(backend, [execute(COUNT)])
    sva.restart(sva.list()[0].id)
    until(sva.inbox)
    assert play(backend, [execute(COUNT)]) == ["3\n\n[Command succeeded with exit code 0]"]


async def test_a_new_command_in_the_same_reply_does_not_make_the_old_result_stale(
    backend, sva, gate
):
    slow = execute(f"{COUNT}; {gate}")
    await cancel_in_the_command(agent_of(backend, [slow]))
    gate.open()
    until(sva.inbox)
    one_at_a_time = THREAD | {"max_concurrency": 1}
    state = agent_of(backend, [execute("true"), slow]).invoke(go(), one_at_a_time)
    assert (results(state)[1].split()[0], runs()) == ("1", 1)


@pytest.mark.parametrize("is_resumed", [True, False])
async def test_a_subagent_does_not_take_the_news_of_anothers_command(
    backend, sva, gate, is_resumed
):
    script = {name: [[execute(f"echo {name} | tee -a runs; {gate}")]] for name in "AB"}
    delegate = [call("task", description=name, subagent_type="general-purpose") for name in "AB"]

    def agent_with(*replies):
        model = Model(script=script | {"Go.": replies})
        return create_deep_agent(model, backend=backend, checkpointer=InMemorySaver())

    await cancel_in_the_command(agent := agent_with(delegate), when=lambda: runs() == 2)
    gate.open()
    until(lambda: len(sva.inbox()) == 2)
    if is_resumed:
        a, b = results(await agent.ainvoke(None, THREAD))
        assert "interrupted" not in a + b
    else:
        a, b = results(await agent_with(delegate[:1], delegate[1:]).ainvoke(go(), THREAD))
        assert "interrupted" in b
    assert ("echo B" in a, runs(), sva.list(unread=True)) == (False, 2, [])


async def test_a_backend_does_not_grow_while_an_interrupted_command_runs(
    backend, gate, monkeypatch
):
    monkeypatch.setattr(_backend, "_MAX_REPLIES", 2)
    await cancel_in_the_command(agent_of(backend, [execute(f"echo run >> runs; {gate}")]))
    told = results(await agent_of(backend, *[[execute("true")]] * 6).ainvoke(go(), THREAD))
    assert ["It is still running." in each for each in told] == [True] * 6
    assert len(backend._replies) == 2
    gate.open()
