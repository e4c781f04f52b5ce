"""Jobs, subscribers and other users that misbehave hurt nobody else."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import psutil
import pytest
import zmq

from supervisord_agent_client import AsyncClient
from tests.faults.surroundings import NOBODY, spawned
from tests.harness import alive, keeper_of, until


def stopped(job):
    return psutil.Process(job.pid).status() == psutil.STATUS_STOPPED


def test_a_job_that_closes_its_output_runs_on_and_its_keeper_sleeps(sva, gate):
    script = f"echo up; exec >&- 2>&-; touch closed; {gate}; exit 9"
    job = spawned(sva, sva.start(script, stderr="separate"))
    until(Path("closed").exists)
    keeper = psutil.Process(keeper_of(job))
    until(lambda: keeper.status() == psutil.STATUS_SLEEPING)  # Not spinning on the pipe's end.
    assert sva.wait(job.id, wait=0.1).state == "running"
    assert not sva.read(job.id).eof
    gate.open()
    job = sva.wait(job.id)
    assert (job.exit_code, job.tail) == (9, "up\n")


def test_a_job_that_stops_itself_is_running_until_it_is_continued_or_ended(box, sva):
    continued = spawned(sva, sva.start("kill -STOP $$; echo on; exit 3"))
    cancelled = spawned(sva, sva.start("kill -STOP 0"))
    limited = sva.start("kill -STOP 0", timeout=0.5)
    until(lambda: stopped(continued) and stopped(cancelled))
    box.restart_daemon()
    assert sva.wait(limited.id).state == "timed_out"
    assert sva.idle().running == 2
    assert sva.cancel(cancelled.id).state == "cancelled"
    sva.signal(continued.id, "CONT")
    continued = sva.wait(continued.id)
    assert (continued.exit_code, continued.tail) == (3, "on\n")


def test_a_job_that_kills_its_process_group_kills_only_itself(box, sva, gate):
    bystander = spawned(sva, sva.start(f"{gate}"))
    for number in (1, 2, 9, 15):
        job = sva.run(f"echo last; kill -{number} 0; sleep 99", wait=None)
        assert (job.state, job.signal, job.exit_code) == ("failed", number, 128 + number)
        assert job.tail == "last\n"
    tidy = sva.run("trap 'trap \"\" TERM; kill 0' EXIT; exit 0", wait=None)
    assert tidy.ok
    assert (box.daemon.poll(), alive(bystander.pid)) == (None, True)
    gate.open()
    assert sva.wait(bystander.id).ok


async def test_a_subscriber_that_never_reads_holds_nobody_up_and_its_backlog_is_bounded(box, gate):
    sva = box.serve(max_running=1)
    sva.start(f"{gate}")
    with zmq.Context() as context, context.socket(zmq.SUB) as deaf:
        deaf.rcvhwm, deaf.rcvtimeo, deaf.linger = 1, 30_000, 0
        deaf.subscribe(b"")
        deaf.connect(sva.status().endpoints.events)
        deaf.recv_multipart()  # The first heartbeat shows that it is subscribed.
        async with AsyncClient(autostart=False) as client:
            bulky = {"env": {}, "labels": {"padding": "x" * 4000}}
            jobs = await asyncio.gather(*(client.start("true", **bulky) for _ in range(700)))
            await asyncio.gather(*(client.cancel(job.id) for job in jobs))
        gate.open()
        assert sva.run("echo served", wait=None).tail == "served\n"

        newest, held = sva.status().seq, 0
        while (message := json.loads(deaf.recv_multipart()[1]))["seq"] < newest:
            held += message["type"] != "heartbeat"
    assert 0 < held < newest - 100
    assert [event.seq for event in islice(sva.events(since=0), newest)] == [*range(1, newest + 1)]


# It imports first, since the interpreter's own files may be closed to the other user.
AS_ANOTHER_USER = f"""
import json, os, socket, sys
from supervisord_agent_client import Client, Unavailable

os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})
home, *paths = sys.argv[1:]
reached = []
for path in paths:
    try:
        if path.endswith(".sock") or "/keepers/" in path:
            socket.socket(socket.AF_UNIX).connect(path)
        else:
            os.close(os.open(path, os.O_RDONLY))
        reached.append(path)
    except PermissionError:
        pass
try:
    Client(home=home).start("true")
except Unavailable as error:
    print(json.dumps([reached, str(error)]))
"""


@pytest.fixture
def public_folder():
    """A folder open to all. pytest's own would keep other users out whatever the daemon did."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_can_neither_connect_nor_read(public_folder, box, gate, monkeypatch):
    box.home = public_folder / "home"
    box.home.mkdir()
    box.home.chmod(0o777)
    monkeypatch.setenv("SVA_HOME", str(box.home))
    box.start_daemon(umask=0)
    sva = box.client()
    finished = sva.run("echo secret", umask=0, stderr="separate", wait=None)
    running = spawned(sva, sva.start(f"{gate}; : secret", umask=0))
    private = [box.home, *box.home.glob("*.*"), *box.home.glob("keepers/*")]
    private += [*Path(finished.dir).iterdir(), *Path(running.dir).iterdir()]
    assert {"control.sock", "events.sock", "sva.db", "output", running.id} <= {
        path.name for path in private
    }

    arguments = [box.home, public_folder, *private, f"/proc/{running.pid}/environ"]
    answer = subprocess.check_output([sys.executable, "-c", AS_ANOTHER_USER, *arguments], cwd="/")
    reached, error = json.loads(answer)
    assert reached == [str(public_folder)]
    assert "Permission denied" in error
    assert "secret" not in Path(f"/proc/{running.pid}/cmdline").read_text()
    assert len(sva.list(all_owners=True)) == 2
