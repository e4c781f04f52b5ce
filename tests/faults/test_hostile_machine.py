"""No descriptors, no processes, or a clock that jumps: a clear error or a true state."""

import os
import resource
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from itertools import count

import psutil
import pytest

from supervisord_agent_client import StorageError
from tests.faults.surroundings import (
    Clock,
    as_unprivileged,
    spawned,
    start_daemon_under,
    witnessed,
    witnesses,
)
from tests.harness import named, until


def limit_leaving(spare, process):
    """The limit caps descriptor numbers, not their count, so unused lower numbers are spare."""
    if not spare:
        return 3
    used = {int(name) for name in os.listdir(f"/proc/{process.pid}/fd")}
    free = (number for number in count() if number not in used)
    return [next(free) for _ in range(spare + 1)][-1]


def test_wherever_the_daemon_runs_out_of_descriptors_the_answer_is_true(box, sva, gate):
    daemon = psutil.Process(box.daemon.pid)
    sva.status()
    usual = daemon.rlimit(resource.RLIMIT_NOFILE)
    accepted, errors = {}, []
    for spare in range(4):
        key = f"spare-{spare}"
        daemon.rlimit(resource.RLIMIT_NOFILE, (limit_leaving(spare, daemon), usual[1]))
        try:
            accepted[key] = sva.run(witnessed(key, f"{gate}; exit 7"), key=key, wait=0.2)
        except StorageError as error:
            errors.append(str(error))
            assert sva.pick_up(key) is None
        finally:
            daemon.rlimit(resource.RLIMIT_NOFILE, usual)
    gate.open()
    assert {sva.wait(job.id).exit_code for job in accepted.values()} == {7}
    assert witnesses() == list(accepted)
    assert errors
    assert all("Too many open files" in error and "ulimit" in error for error in errors)


def test_output_that_cannot_be_opened_for_now_is_not_reported_as_gone(box, sva):
    job = sva.run("echo there", wait=None)
    daemon = psutil.Process(box.daemon.pid)
    usual = daemon.rlimit(resource.RLIMIT_NOFILE)
    daemon.rlimit(resource.RLIMIT_NOFILE, (limit_leaving(0, daemon), usual[1]))
    try:
        assert "Too many open files" in sva.get(job.id).tail
        with pytest.raises(StorageError, match="Too many open files"):
            sva.read(job.id)
    finally:
        daemon.rlimit(resource.RLIMIT_NOFILE, usual)
    assert sva.get(job.id).tail == "there\n"


@pytest.mark.parametrize("name", ["control.sock", "events.sock"])
def test_more_clients_than_the_daemon_has_descriptors_for_cost_no_job(box, gate, name):
    """ZeroMQ aborts the process when it cannot accept a connection."""
    start_daemon_under(box, "prlimit", "--nofile=64", "--core=0")
    sva = box.client(autostart=True, patience=60)
    job = spawned(sva, sva.start(witnessed("once", f"{gate}; echo whole; exit 7")))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(sva.wait, job.id)
        with ExitStack() as crowd, suppress(ConnectionError):
            for _ in range(300):
                crowd.enter_context(socket.socket(socket.AF_UNIX)).connect(str(box.home / name))
            box.daemon.wait(30)
        assert box.daemon.wait(30) == -signal.SIGABRT
        assert "Too many open files" in box.logs()
        gate.open()
    job = waiting.result()
    assert (job.exit_code, job.tail, witnesses()) == (7, "whole\n", ["once"])
    assert sva.run("echo served", wait=None).tail == "served\n"


@pytest.mark.parametrize("launcher", ["not yet started", "running"])
def test_with_no_processes_left_a_job_waits_and_then_runs_once(box, gate, launcher):
    unprivileged = as_unprivileged(box)

    def limit_processes(soft):
        for pid in (box.daemon.pid, *(process.pid for process in named("sva-launcher"))):
            subprocess.run(
                [*unprivileged, "prlimit", f"--pid={pid}", f"--nproc={soft}:"], check=True
            )

    start_daemon_under(box, *unprivileged)
    sva = box.client()
    earlier = [spawned(sva, sva.start(f"{gate}; exit 7"))] if launcher == "running" else []
    limit_processes(1)
    waiting = sva.run(witnessed("once", "exit 7"), wait=0.1)
    until(lambda: "temporarily unavailable" in (sva.get(waiting.id).waiting_for or ""))
    assert [each.job_id for each in sva.status().troubles] == [waiting.id]
    hasty = sva.run(witnessed("never"), timeout=0.2, wait=30)
    assert (hasty.state, hasty.exit_code) == ("failed", None)
    assert "time limit of 0.2 s" in hasty.reason
    assert "temporarily unavailable" in hasty.reason
    with ThreadPoolExecutor(16) as callers:  # Enough at once for the daemon to want more threads.
        assert {job.pid for job in callers.map(sva.get, [waiting.id] * 64)} == {None}
    assert (sva.idle().idle, witnesses()) == (False, [])
    assert sva.cancel(sva.run(witnessed("never"), wait=0.1).id).state == "cancelled"

    limit_processes(resource.getrlimit(resource.RLIMIT_NPROC)[0])
    gate.open()
    assert {sva.wait(job.id).exit_code for job in [*earlier, waiting]} == {7}
    assert sva.status().troubles == []
    assert witnesses() == ["once"]


def test_a_keeper_that_cannot_fork_fails_its_job_with_the_cause(box):
    unprivileged = as_unprivileged(box)
    start_daemon_under(box, *unprivileged)
    sva = box.client()
    assert sva.run("true", wait=None).ok
    (warm,) = named("sva-keeper")
    subprocess.run([*unprivileged, "prlimit", f"--pid={warm.pid}", "--nproc=1:"], check=True)
    job = sva.run(witnessed("never"), wait=None)
    assert (job.state, job.exit_code, witnesses()) == ("failed", None, [])
    assert "temporarily unavailable" in job.reason
    assert sva.run("true", wait=None).ok


@pytest.mark.parametrize("days", [3, -3])
def test_a_jump_of_the_wall_clock_moves_only_the_timestamps(box, gate, days):
    clock = Clock(box)
    clock.start_daemon()
    sva = box.client()
    patient = spawned(sva, sva.start(witnessed("once", f"{gate}; exit 7"), timeout="1h"))
    before = sva.cancel(sva.start("sleep 99").id)
    hasty = sva.start("sleep 99", timeout=1)

    clock.move(days)
    hasty = sva.wait(hasty.id, wait=30)
    assert hasty.state == "timed_out"
    assert 1 <= hasty.duration < 30
    assert sva.wait(patient.id, wait=0.1).state == "running"
    box.stop_daemon()
    clock.start_daemon()
    assert spawned(sva, patient).pid == patient.pid
    gate.open()

    patient = sva.wait(patient.id)
    assert (patient.state, patient.exit_code, witnesses()) == ("failed", 7, ["once"])
    assert 0 < patient.duration < 120
    shift = datetime.fromisoformat(patient.finished_at) - datetime.now(UTC)
    assert abs(shift - timedelta(days=days)) < timedelta(minutes=2)
    assert [job.id for job in sva.inbox()] == [before.id, hasty.id, patient.id]
    assert [job.id for job in sva.list()] == [hasty.id, before.id, patient.id]
