"""Output that is costly to render costs only those who read it."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psutil
import pytest

from supervisord_agent.daemon.output import emulator, renderer
from supervisord_agent.files.job_folder import JobFolder
from tests.harness import kill, named, pause, until

REPEATS = r"printf '\e[H'; for _ in {1..500}; do printf 'x\e[999b'; done; printf '\r\nend'"
PROGRESS = r"printf '%s\r' {1..50000}; printf 'end\n'"


@pytest.mark.parametrize(("script", "pty"), [(REPEATS, True), (PROGRESS, False)])
def test_readers_of_costly_output_hold_up_nobody_else(box, sva, gate, script, pty):
    assert sva.run(r"printf '\e[Hfirst'", pty=True, wait=None).tail == "first\n"
    job = sva.start(f"{gate}; {script}", pty=pty)
    (worker,) = named("sva-render")
    pause(worker.pid)  # As if rendering took for ever.
    read_before = worker.io_counters().read_chars
    with ThreadPoolExecutor(16) as pool:  # More than the daemon has threads.
        try:
            readers = [pool.submit(sva.wait, job.id) for _ in range(16)]
            gate.open()
            until(lambda: sva.list()[0].done)
            for other in (False, True):
                assert sva.run("echo hi", pty=other, wait=None).tail == "hi\n"
            assert not any(reader.done() for reader in readers)
        finally:
            os.kill(worker.pid, signal.SIGCONT)
    assert {reader.result().tail.split()[-1] for reader in readers} == {"end"}
    assert worker.io_counters().read_chars - read_before >= readers[0].result().output_bytes


def test_a_worker_that_was_killed_is_replaced(sva):
    job = sva.run(r"printf 'old\e[Hnew\e[2b'", pty=True, wait=None)
    (worker,) = named("sva-render")
    kill(worker.pid)
    until(lambda: not psutil.pid_exists(worker.pid))
    assert sva.get(job.id).tail == sva.screen(job.id).text == job.tail == "newww\n"


def test_a_daemon_whose_fork_server_is_killed_stops_and_costs_no_job(box, sva, gate):
    job = sva.start(rf"{gate}; printf '\e[Hdrawn'", pty=True)
    (server,) = named("sva-workers")
    kill(server.pid)
    assert box.daemon.wait(30) == 125
    assert "sva-workers was killed" in box.logs()
    gate.open()
    assert box.client(autostart=True).wait(job.id).tail == "drawn\n"


async def test_waiting_readers_share_one_rendering_that_begins_after_they_came(monkeypatch):
    begun, finish, folder = asyncio.Queue(), asyncio.Event(), JobFolder("/", "j")
    numbers = count(1)

    async def call(*_):
        begun.put_nowait(number := next(numbers))
        await finish.wait()
        return number

    monkeypatch.setattr(renderer._worker, "call", call)
    first = asyncio.create_task(renderer.read_screen(folder))
    await begun.get()
    impatient, *later = (asyncio.create_task(renderer.read_screen(folder)) for _ in range(9))
    await asyncio.sleep(0)
    impatient.cancel()
    finish.set()
    assert await asyncio.gather(first, *later) == [1] + [2] * 8


@pytest.mark.parametrize("costly", [b"x\x1b[9999b", b"\x1b#8"])
def test_output_that_would_take_minutes_is_skipped_up_to_its_end(costly, monkeypatch):
    monkeypatch.setattr(emulator, "_CPU_SECONDS", 0.1)
    monkeypatch.setattr(emulator, "_LAST_BYTES", 20)
    written = costly * 200_000 + b"\x1b[H\x1b[2Jend"
    assert emulator.Terminal(40, 120).show(written, len(written)) == "end\n"


def test_a_query_about_graphics_leaves_nothing_on_the_screen():
    written = b"a\x1b_Gi=31,a=q;AAAA\x1b\\b"
    assert emulator.Terminal(40, 120).show(written, len(written)) == "ab\n"
