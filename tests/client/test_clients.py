"""The clients: finding a daemon, losing it, and being shared."""

import asyncio
import gc
import os
import select
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from supervisord_agent_client import AsyncClient, Client, KeySealed, Unavailable
from tests.harness import alive, kill, pause, printed, until


def python(program, **options):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def test_twenty_clients_that_find_no_daemon_start_one(box):
    callers = [box.popen("run", f"echo {number}") for number in range(20)]
    assert [caller.communicate()[0] for caller in callers] == [f"{n}\n" for n in range(20)]
    assert box.logs().count("serves") == 1


def test_a_started_daemon_holds_none_of_its_callers_descriptors(box):
    ours, theirs = os.pipe()
    program = "import supervisord_agent_client as c; print(c.Client().start('sleep 99').pid)"
    job_pid = int(python(program, pass_fds=[theirs]).stdout)  # Returns when stdout has closed.
    os.close(theirs)
    assert select.select([ours], [], [], 0)[0]
    os.close(ours)
    daemon = psutil.Process(box.client().status().pid)
    assert (alive(job_pid), daemon.cwd()) == (True, "/")
    assert os.getsid(daemon.pid) != os.getsid(0)


def test_a_socket_that_may_not_be_opened_is_named_and_left_alone(box, sva):
    socket = box.home / "control.sock"
    before = socket.stat().st_ino
    socket.chmod(0)
    without_privileges = (
        "import ctypes, struct\n"
        "header = ctypes.create_string_buffer(struct.pack('Ii', 0x20080522, 0))\n"
        "assert ctypes.CDLL(None).capset(header, bytes(24)) == 0\n"
    )
    refused = python(f"{without_privileges}import supervisord_agent_client as c; c.Client().idle()")
    socket.chmod(0o700)
    assert "Unavailable: Cannot open the daemon's socket" in refused.stderr
    assert "Permission denied" in refused.stderr
    assert (socket.stat().st_ino, sva.status().pid) == (before, box.daemon.pid)
    assert not (box.home / "start.lock").exists()


def test_with_no_daemon_a_start_is_unavailable_and_names_its_key(box):
    with pytest.raises(Unavailable, match="sva daemon") as failure:
        box.client(patience=2).start("touch ran")
    sva = box.serve()
    assert sva.pick_up(failure.value.key, seal=True) is None
    with pytest.raises(KeySealed):
        sva.start("touch ran", key=failure.value.key)


def test_a_frozen_daemon_ends_even_an_endless_wait(box, sva):
    job, impatient = sva.start("sleep 99"), box.client(patience=2)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(impatient.wait, job.id)
        assert not impatient.wait(job.id, wait=3).done  # Outlasts `patience`, with no error.
        pause(box.daemon.pid)
        try:
            with pytest.raises(Unavailable, match="No daemon answered"):
                waiting.result()
        finally:
            box.daemon.send_signal(signal.SIGCONT)
    assert impatient.get(job.id).state == "running"


def test_calls_ride_through_repeated_kills(box, sva):
    stop = threading.Event()

    def keep_running(worker):
        done = []
        while not stop.is_set():
            name = f"{worker}-{len(done)}"
            job = sva.run(f"echo {name} >> witness; echo {name}; exit 3", wait=None)
            assert (job.exit_code, job.tail) == (3, f"{name}\n")
            done.append(name)
        return done

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(keep_running, worker) for worker in range(4)]
        try:
            for _ in range(6):
                goal = sva.status().seq + 40
                until(lambda goal=goal: sva.status().seq > goal)
                box.restart_daemon()
        finally:
            stop.set()
        names = [name for worker in workers for name in worker.result()]
    assert sorted(Path("witness").read_text().split()) == sorted(names)
    assert sva.inbox() == []


def test_a_waiting_client_replaces_a_dead_daemon(box, gate):
    sva = box.client(autostart=True)
    job = sva.start(f"echo up; {gate}; exit 5")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(sva.wait, job.id)
        kill(sva.status().pid)
        gate.open()
        assert waiting.result().exit_code == 5


async def test_tasks_share_an_async_client(box):
    async with AsyncClient("tasks") as sva:
        events = sva.events()
        jobs = await asyncio.gather(*(sva.run(f"echo {n}", wait=None) for n in range(100)))
        assert [job.tail for job in jobs] == [f"{n}\n" for n in range(100)]
        assert [(await anext(events)).seq for _ in range(200)] == list(range(1, 201))
        await events.aclose()
        assert [chunk async for chunk in sva.follow(jobs[7].id)] == [b"7\n"]


async def test_an_async_call_rides_through_a_restart(box, sva, gate):
    async with AsyncClient(autostart=False) as client:
        running = asyncio.create_task(client.run(f"echo up; {gate}; exit 9", wait=None))
        (job,) = await asyncio.to_thread(until, sva.list)
        printed(job, "up")
        box.restart_daemon()
        gate.open()
        assert ((await running).id, running.result().exit_code) == (job.id, 9)


async def test_a_stream_carries_on_after_a_timed_out_step(sva):
    async with AsyncClient(autostart=False) as client:
        events = client.events()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.1)
        job = await client.run("true")
        assert (await anext(events)).job.id == job.id


def test_a_fault_in_the_clients_own_thread_is_an_error_not_a_hang(box, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("supervisord_agent_client._client.local.SVA", [None])
        with pytest.raises(Unavailable, match="TypeError"):
            box.client(autostart=True).idle()


def test_a_client_works_in_an_exit_handler(sva):
    program = (
        "import atexit, supervisord_agent_client as c\n"
        "atexit.register(lambda: print(sva.run('echo late').tail, end=''))\n"
        "sva = c.Client()"
    )
    assert python(program).stdout == "late\n"


def test_both_clients_have_the_same_calls():
    def calls(client):
        return {name for name in dir(client) if not name.startswith("_")}

    assert calls(Client) == calls(AsyncClient)


def test_closing_fails_the_calls_in_progress_and_spares_a_lender(box, sva):
    with sva.for_owner("borrower") as borrowed:
        job = borrowed.start("sleep 99")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(sva.wait, job.id)
        assert sva.get(job.id).state == "running"
        sva.close()
        with pytest.raises(Unavailable, match="closed"):
            waiting.result()


def test_a_client_works_after_a_fork(sva):
    program = (
        "import os, supervisord_agent_client as c\n"
        "sva = c.Client(); sva.idle()\n"
        "if os.fork(): os.wait()\n"
        "print(sva.run('echo works').tail, end='')"
    )
    assert python(program).stdout == "works\n" * 2
    program = (
        "import os, supervisord_agent_client as c\n"
        "events = c.Client().events()\n"
        "os.wait() if os.fork() else next(events)"
    )
    assert "before a fork" in python(program).stderr


def test_neither_side_leaks_descriptors(box, sva):
    def use_and_drop():
        client = Client(autostart=False)
        list(client.follow(client.run("echo hello", stderr="separate").id))
        next(client.events(since=0))

    def descriptors():
        gc.collect()
        keeper = int(sva.run("echo $PPID").tail)
        return [psutil.Process(pid).num_fds() for pid in (os.getpid(), box.daemon.pid, keeper)]

    use_and_drop()
    before = descriptors()
    for _ in range(30):
        use_and_drop()
    until(lambda: all(now <= then + 5 for now, then in zip(descriptors(), before, strict=True)))


def test_the_blocking_client_loads_neither_asyncio_nor_the_daemon(sva):
    program = (
        "import sys, supervisord_agent_client as c; c.Client().run('true'); print(*sys.modules)"
    )
    loaded = set(python(program).stdout.split())
    assert "zmq" in loaded
    unwanted = {"asyncio", "supervisord_agent", "psutil", "click"}
    assert all(map(find_spec, unwanted))  # A misspelt or renamed module is never loaded either.
    assert not loaded & unwanted
