"""Jobs in a box that is reached through an argv or a function."""

import asyncio
import json
import os
import pickle
import random
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from supervisord_agent_client import AsyncClient, Client, Exec, Invalid, Unavailable
from supervisord_agent_client.tools import AgentTools
from tests.client.ssh.sshd import write_script
from tests.harness import SVA, until
from tests.needs import require
from tests.sandboxes import usable


def test_a_job_gets_the_execs_environment_and_its_daemon_outlives_the_exec(
    box, container, via, gate, monkeypatch
):
    monkeypatch.setenv("ONLY_HERE", "secret")
    with container.client(via) as sva:
        job = sva.run("echo $PWD $WHERE $ADDED ${ONLY_HERE-unset}", None, extra_env={"ADDED": "1"})
        assert job.tail == f"{container.work} box 1 unset\n"
        later, pid = sva.start(f"{gate}; exit 3"), sva.status().pid
    until(lambda: not container.far_ends())
    gate.open()
    sva = container.client(via)
    assert (sva.wait(later.id).exit_code, sva.status().pid) == (3, pid)
    assert [job.id for job in sva.inbox()] == [later.id]
    assert not box.home.exists()


def test_a_job_gets_neither_the_relays_password_nor_a_way_to_another_box(container, via):
    container.argv += ["env", "SVA_NATS=nats://a:hunter2@127.0.0.1:1", "SVA_HOST=h", "SVA_VIA=v"]
    job = container.client(via).run("echo $WHERE $SVA_NATS $SVA_HOST $SVA_VIA", None)
    assert job.tail == "box\n"


def test_an_exec_that_joins_its_words_into_a_shell_command_works_too(container):
    joins = [*container.argv, "sh", "-c", 'echo banner; exec sh -c "$*"', "-"]
    assert container.client(joins).run("echo $WHERE", None).tail == "box\n"


def test_a_box_in_namespaces_of_its_own_is_reached_with_nsenter(box, container):
    unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--net"]
    usable(unshare)
    first = subprocess.Popen([*unshare, "sh", "-c", "echo; read _"], stdin=-1, stdout=-1)
    try:
        first.stdout.readline()
        spaces = f"/proc/{first.pid}/ns"
        enter = [f"--pid={spaces}/pid_for_children", f"--mount={spaces}/mnt", f"--net={spaces}/net"]
        container.argv[:0] = ["nsenter", *enter]
        for via in container.argv, container.function:
            with container.client(via) as sva:
                assert sva.run("cat /proc/1/comm", None).tail == "sh\n"
    finally:
        first.stdin.close()
        first.stdout.close()
        # The namespace ends only once we have reaped what `nsenter` left to us.
        while os.wait()[0] != first.pid:
            pass
        first.returncode = 0


def test_the_name_of_a_box_holds_no_argument(monkeypatch):
    one, two = (Client(via=["/usr/bin/kubectl", "--token=hunter2", pod]).host for pod in "ab")
    assert (one != two, one.startswith("kubectl-"), "hunter2" in one) == (True, True, False)
    monkeypatch.setenv("SVA_VIA", "/usr/bin/kubectl --token=hunter2 'a'")
    assert (Client().host, Client(host=False).host, Client(host="h").host) == (one, None, "h")


@pytest.mark.parametrize("via", [[], "", "'", [7], 7, ["a\0"], "TOKEN=x docker", asyncio.sleep])
def test_what_is_no_via_is_refused(via):
    with pytest.raises(Invalid):
        Client(via=via)


def failure(container, via):
    with pytest.raises(Unavailable) as caught:
        container.client(via, patience="1h").run("true", key="k")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.key, error.may_have_arrived) == ("k", False)
    return f"{error.box}: {error}"


def test_each_mistake_is_named_at_once(container, via):
    write_script(container.sva, "echo sva: No such command >&2; exit 125")
    assert "is too old for this client" in failure(container, via)
    container.sva.unlink()
    assert failure(container, via).startswith("None: sva is not installed")
    container.put_away()
    assert failure(container, via).startswith("absent: ")


def test_an_exec_that_is_missing_or_has_no_stdin_is_named(container):
    assert "no `no-such-exec` is on the PATH" in failure(container, ["no-such-exec"])
    assert "docker exec -i" in failure(container, ["sh", "-c", '"$@" </dev/null', "-"])
    with pytest.raises(Invalid, match="returned CompletedProcess"):
        container.client(lambda _: subprocess.run("true")).list()


def unreliable(function, seed):
    """It fails in every way, before or after the command has run."""
    dice = random.Random(seed)

    def run(command):
        mishap = dice.randrange(12)
        if mishap == 0:
            raise ConnectionError("before")
        output = function(command)
        if mishap == 1:
            raise TimeoutError("after")
        if mishap == 2:
            return function(command)
        cut = dice.randrange(len(output))
        return {3: output[:cut], 4: f"{output[:cut]}[cut]{output[cut + 9 :]}"}.get(mishap, output)

    return run


def test_through_a_function_that_keeps_failing_all_happens_once(container):
    sva = container.client(unreliable(container.function, seed=1), wake=container.wake)
    events, data = sva.events(), os.urandom(700_000)
    with ThreadPoolExecutor(4) as pool:
        jobs = list(pool.map(lambda n: sva.run(f"echo {n} | tee -a ran", None), range(20)))
    assert [job.tail for job in jobs] == [f"{n}\n" for n in range(20)]
    assert sorted(map(int, sva.read_file("ran").split())) == list(range(20))
    assert [event.seq for event in islice(events, 40)] == list(range(1, 41))
    sva.write_file("data", data)
    assert b"".join(sva.follow(sva.start("cat data").id)) == sva.read_file("data") == data


@pytest.mark.parametrize("is_told", [True, False])
def test_a_functions_limits_are_kept_to_if_stated_and_else_found(container, is_told):
    excesses = []

    def limited(command):
        if len(command) > 20_000:
            excesses.append(command)
            raise ValueError("too long")
        output = container.function(command)
        excesses.extend(output[30_000:][:1])
        return output[:30_000]

    sva = container.client(
        Exec(limited, max_command=20_000, max_output=30_000) if is_told else limited
    )
    sva.write_file("data", data := os.urandom(200_000))
    assert (sva.read_file("data"), not excesses) == (data, is_told)


def test_a_piece_that_hangs_is_sent_again(container, gate):
    def hangs_once(command):
        output = container.function(command)
        if (container.work / "ran").exists() and not hung:
            hung.append(command)
            subprocess.run(str(gate), shell=True)
        return output

    hung = []
    job = container.client(hangs_once, patience=12).run("echo once | tee -a ran", None)
    gate.open()
    assert (job.tail, (container.work / "ran").read_text(), len(hung)) == ("once\n", "once\n", 1)


def test_a_wait_takes_few_commands_and_holds_up_no_other_call(container, gate):
    sva = container.client(Exec(container.function, max_wait=100), patience="1h")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(sva.run, f"touch begun; {gate}", None)
        until((container.work / "begun").exists)
        before = len(container.commands)
        assert sva.run("sleep 6.5", None).ok  # The daemon's six heartbeats cost no command.
        # A run makes two requests. Each can end a wait, and so can a command that began earlier.
        assert len(container.commands) - before <= 5
        gate.open()
        assert waiting.result().ok
    assert sva.inbox() == []


async def test_a_coroutine_runs_on_the_callers_loop_and_receipts_get_through(container):
    async def run(command):
        is_first = not loops
        loops.add(asyncio.get_running_loop())
        if is_first:
            raise asyncio.CancelledError
        return (await asyncio.to_thread(container.function, command)).encode()

    loops = set()
    async with AsyncClient(via=run) as sva:
        result = await AgentTools(sva, shell_wait=30).call("shell", {"command": "echo $WHERE"})
    assert (result.job.tail, loops) == ("box\n", {asyncio.get_running_loop()})
    assert container.client().list(unread=True) == []


@pytest.mark.usefixtures("bubblewrap_works")
def test_a_sandboxed_caller_cannot_speak_through_a_functions_far_end(container):
    sva = container.client(container.function)
    sva.status()
    sandbox = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", *container.argv]
    replayed = subprocess.check_output([*sandbox, "sh", "-c", container.commands[-1]], text=True)
    assert ("confined more" in replayed, "sva-piece" in replayed) == (True, False)


def test_a_bridge_to_a_daemons_socket_is_not_taken_for_a_local_daemon(box, container):
    require(subprocess.run("command -v socat", shell=True).returncode == 0, "socat")
    there = container.client()
    there.status()
    box.home.mkdir()
    ends = f"UNIX-LISTEN:{box.home}/control.sock,fork", f"UNIX:{container.home}/control.sock"
    with subprocess.Popen(["socat", *ends]) as bridge:
        try:
            until(box.listening)
            for _ in "without a lock", "with that of an earlier daemon":
                with pytest.raises(Unavailable, match="via=") as caught:
                    box.client(autostart=True).run("env")
                (box.home / "daemon.lock").touch()
        finally:
            bridge.terminate()
    assert (there.list(), caught.value.may_have_arrived) == ([], False)


def test_the_commands_take_via(box, container, monkeypatch):
    via = shlex.join([*container.argv, "env", "TOKEN=hunter2"])
    assert box.cli("run", "--via", via, "echo $WHERE").stdout == "box\n"
    unfinished = box.cli("run", "--via", via, "--wait=0.1", "sleep 60").stderr
    assert ("--via" in unfinished, "hunter2" in unfinished) == (True, False)
    assert len(box.json("list", "--via", via, "--via", container.argv[0])) == 4
    assert box.json("idle", "--via", via)["running"] == 1
    assert "Give one" in box.cli("run", "--via", via, "--host", "h", "true").stderr
    with monkeypatch.context() as patch:
        patch.setenv("SVA_VIA", via)
        assert box.json("idle")["running"] == 1
        assert f"--via={via}" in json.dumps(box.json("setup", "cursor"))


async def test_the_mcp_server_takes_via(container):
    from mcp import ClientSession, StdioServerParameters, stdio_client

    arguments = [*SVA[1:], "mcp", "--via", shlex.join(container.argv)]
    server = StdioServerParameters(command=SVA[0], args=arguments, env=dict(os.environ))
    async with stdio_client(server, subprocess.DEVNULL) as pipes, ClientSession(*pipes) as mcp:
        await mcp.initialize()
        result = await mcp.call_tool("shell", {"command": "echo in the $WHERE."})
    assert "in the box." in result.content[0].text
