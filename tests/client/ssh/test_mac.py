"""A laptop that drives a Linux box. It is Linux too, less what mac/sitecustomize.py takes away."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.agents.test_harnesses import StandIn
from tests.cli.conftest import Terminal
from tests.client.ssh.sshd import write_script
from tests.harness import alive, named, until

MAC = str(Path(__file__).with_name("mac"))

PROGRAM = """
import asyncio, signal
from supervisord_agent_client import AsyncClient, Client

signal.signal(signal.SIGPIPE, signal.SIG_DFL)
with Client(host="far") as sva:
    job = sva.run('echo $WHERE | tee "$SVA_ARTIFACTS/made"', wait=None)
    print(job.tail, sva.download(job.id, "made", ".").read_text(), sep="", end="")

async def main():
    async with AsyncClient(host="far") as sva:
        job = await sva.start("echo async")
        async for event in sva.events(since=0):
            if event.job.id == job.id and event.job.done:
                return print((await sva.read(job.id)).decode(), end="")

asyncio.run(main())
"""


@pytest.fixture
def mac(box, monkeypatch):
    """The programs that the test starts from now on run on the laptop."""
    temporary = box.root / ("T" * 104)
    temporary.mkdir()
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", MAC, prepend=":")
        patch.setenv("TMPDIR", str(temporary))
        yield


def test_both_clients_work(far, mac):
    assert subprocess.check_output([sys.executable, "-c", PROGRAM]) == b"far\nfar\nasync\n"


def test_the_commands_work(box, far, mac, monkeypatch):
    monkeypatch.setenv("SVA_HOST", far.host)
    assert "shutdown" in box.cli("--help").stdout  # This imports every command.
    ran = box.cli("run", "-i", "cat; exit 3", input="piped\n")
    assert (ran.returncode, ran.stdout) == (3, "piped\n")

    job_id = box.json("start", "--pty", "while read line; do echo got $line; done")["id"]
    assert box.cli("send", job_id, "sent").returncode == 0
    attached = Terminal(box)
    attached.run("attach", job_id)
    attached.shows("got sent")
    attached.type("typed\r")
    attached.shows("got typed")
    attached.type("\x1d")
    assert (attached.exit_code(), attached.restored) == (75, True)

    top = Terminal(box)
    top.run("top")
    top.shows("1 running", "got typed")
    top.type("q")
    assert top.exit_code() == 0

    assert "got typed" in box.cli("logs", job_id).stdout
    assert box.json("idle")["running"] == 1
    assert box.json("shutdown")["stopped"]
    assert not named("ssh")


def test_the_mcp_server_and_the_hook_share_an_owner_that_the_next_harness_inherits(box, far, gate):
    box.configure(shell_wait=0)
    first, second = (StandIn(box, PYTHONPATH=MAC, SVA_HOST=far.host) for _ in range(2))
    job_id = first.shell(f"{gate}; echo $WHERE")["id"]
    assert second.hook("SessionStart") == (0, "", "")
    hook = first.start_waiting()
    until(hook.children)
    first.die()
    until(lambda: not alive(hook.pid))
    gate.open()
    code, _, notice = StandIn(box, PYTHONPATH=MAC, SVA_HOST=far.host).hook("Stop")
    assert (code, job_id in notice, "<summary>far</summary>" in notice) == (2, True, True)


@pytest.mark.parametrize(
    "command", ["run true", "daemon", "service install", "idle", "doctor", "shutdown", "hook"]
)
def test_a_local_daemon_is_refused_in_one_sentence(box, mac, command):
    refused = box.cli(*command.split(), input="")
    assert (refused.returncode, refused.stdout) == (125, "")
    assert refused.stderr == (
        "sva: The daemon runs only on Linux and this is Darwin, so install sva on a Linux machine "
        "and name it with --host, host= or SVA_HOST.\n"
    )
    assert not box.home.exists()


def test_a_mac_as_the_host_is_refused_too(box, far):
    far.add_to_profile(f"export PYTHONPATH={MAC}")
    refused = box.cli("list", "--host", far.host)
    assert "On far: The daemon runs only on Linux" in refused.stderr
    assert not far.home.exists()


def test_writing_to_an_ssh_that_has_stopped_reading_raises_no_sigpipe(far):
    # It closes its input, says that the tunnel is open, and stays until the client has pinged it.
    write_script(
        far.bin / "ssh", '[ $1 = -G ] && exit; exec <&-; printf "\\nsva:open 1\\n/"; sleep 60'
    )
    program = """
import signal
from supervisord_agent_client import Client, Unavailable

signal.signal(signal.SIGPIPE, signal.SIG_DFL)
try:
    Client(host="far", autostart=False, patience=2).list()
except Unavailable:
    print("alive")
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"alive\n"
