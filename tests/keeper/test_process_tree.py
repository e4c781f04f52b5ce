"""Cancel and signals reach all of a job's processes, and no others."""

import os
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from supervisord_agent_client import Invalid
from tests.harness import SVA, alive, keeper_of, kill, named, output_of, pause, printed, until


@pytest.mark.parametrize("restart", [False, True])
def test_a_leftover_lives_on_until_cancel(box, sva, restart):
    job = sva.run("sleep 300 & echo $! > pid; echo ok")
    leftover = int(Path("pid").read_text())
    assert (job.state, job.tail, job.leftover_pids) == ("succeeded", "ok\n", [leftover])
    assert sva.idle().idle
    if restart:
        box.stop_daemon()
        assert box.cli("idle").returncode == 0
        box.start_daemon()
    assert alive(leftover)
    job = sva.cancel(job.id)
    assert (job.state, job.leftover_pids, alive(leftover)) == ("succeeded", [], False)


def test_a_leftover_still_has_its_output_kept(sva, gate):
    job = sva.run(f"({gate}; echo late) &")
    gate.open()
    printed(job, "late")
    assert sva.get(job.id).tail == sva.cancel(job.id).tail == "late\n"


def test_cancel_finds_leftovers_whose_keeper_was_killed(sva):
    job = sva.run("sleep 300 & echo $PPID")
    kill(int(job.tail))
    assert sva.cancel(job.id).leftover_pids == []
    assert not alive(*job.leftover_pids)


def test_a_leftover_that_floods_does_not_hold_up_the_result(box):
    sva = box.serve(max_output="1MiB")
    job = sva.run("yes & exit 6")
    assert job.exit_code == 6
    assert list(sva.follow(job.id, wait=None))[-1].endswith((b"y", b"y\n"))


def test_cancelling_one_job_spares_an_earlier_jobs_leftover(sva):
    (leftover,) = sva.run("sleep 300 &").leftover_pids
    sva.cancel(sva.start("sleep 300").id)
    assert alive(leftover)


@pytest.mark.parametrize("stop", ["cancel", "time-out"])
def test_a_stop_reaches_processes_that_left_the_group(sva, stop):
    script = "(setsid env -i sleep 300 & echo $!); sleep 300 & echo $!; echo up; wait"
    job = sva.start(script, timeout=None if stop == "cancel" else 2)
    pids = [int(pid) for pid in printed(job, "up").split()[:2]]
    job = sva.cancel(job.id) if stop == "cancel" else sva.wait(job.id)
    assert job.state == ("cancelled" if stop == "cancel" else "timed_out")
    assert not any(map(alive, pids))


def test_a_job_that_ignores_term_dies_after_the_grace_and_holds_nobody_up(sva):
    stubborn = sva.start("trap 'echo ignored' TERM; echo armed; while :; do sleep 0.1; done")
    printed(stubborn, "armed")
    with ThreadPoolExecutor() as pool:
        cancelling = pool.submit(sva.cancel, stubborn.id, grace=3)
        printed(stubborn, "ignored")
        assert sva.run("echo new").tail == "new\n"
        assert alive(stubborn.pid)
        job = cancelling.result()
    assert (job.state, job.signal) == ("cancelled", signal.SIGKILL)
    assert job.duration >= 3


def test_cancel_outruns_a_job_that_keeps_forking(sva):
    job = sva.start("trap '' TERM; echo up; while :; do (setsid sleep 300 &); done")
    printed(job, "up")
    until(lambda: len(named("sleep")) > 20)
    assert sva.cancel(job.id, grace=0).leftover_pids == []
    assert not named("sleep")


def test_a_stopped_job_still_gets_to_handle_term(sva):
    job = sva.start("trap 'echo tidied; exit' TERM; kill -STOP $$")
    until(lambda: psutil.Process(job.pid).status() == psutil.STATUS_STOPPED)
    assert sva.cancel(job.id, grace=60).tail == "tidied\n"


def test_a_cancel_is_finished_by_the_keeper_alone(box, sva):
    job = sva.start("trap 'echo ignored' TERM; echo armed; while :; do sleep 0.1; done")
    printed(job, "armed")
    with ThreadPoolExecutor() as pool:
        cancelling = pool.submit(sva.cancel, job.id, grace=1)
        printed(job, "ignored")
        box.stop_daemon()
        until(lambda: not alive(job.pid))
        box.start_daemon()
        assert cancelling.result().state == "cancelled"


def test_a_signal_is_sent_once_though_the_daemon_dies_under_it(box, sva):
    job = sva.start(
        [
            SVA[0],
            "-uc",
            "import signal as s\n"
            "real_time = {s.SIGRTMIN, s.SIGRTMIN + 1}\n"  # These queue, so a repeat would show.
            "s.pthread_sigmask(s.SIG_BLOCK, real_time); print('armed')\n"
            "while s.sigwait(real_time) == s.SIGRTMIN: print('got it')",
        ]
    )
    printed(job, "armed")
    keeper = keeper_of(job)
    pause(keeper)
    with ThreadPoolExecutor() as pool:
        signalling = pool.submit(sva.signal, job.id, signal.SIGRTMIN)
        assert not sva.wait(job.id, wait=0.5).done
        box.stop_daemon()
        os.kill(keeper, signal.SIGCONT)
        printed(job, "got it")
        box.start_daemon()
        signalling.result()
    sva.signal(job.id, signal.SIGRTMIN + 1)
    assert sva.wait(job.id).tail == "armed\ngot it\n"


@pytest.mark.parametrize("name", ["usr1", "SIGUSR1", "10", signal.SIGUSR1])
def test_signals_go_by_name_or_number(sva, name):
    job = sva.start("exec sleep 99")
    sva.signal(job.id, name)
    assert sva.wait(job.id).signal == signal.SIGUSR1


def test_a_queued_job_cannot_be_signalled(box):
    sva = box.serve(max_running=1)
    sva.start("sleep 99")
    with pytest.raises(Invalid, match="queued"):
        sva.signal(sva.start("true").id, "TERM")


def test_cancel_spares_a_daemon_that_the_job_started(box, sva, gate):
    starter = sva.start(f"{gate}; {shlex.join(SVA)} start 'sleep 300'; sleep 300")
    box.stop_daemon()
    gate.open()
    inner = sva.get(printed(starter, "\n").strip())
    daemon = sva.status().pid
    assert sva.cancel(starter.id).state == "cancelled"
    assert (alive(daemon), alive(inner.pid), sva.get(inner.id).state) == (True, True, "running")
    assert output_of(inner) == ""


def test_cancel_spares_the_jobs_of_a_daemon_started_by_hand_inside_a_job(box, sva, gate):
    starter = sva.start(f"{gate}; {shlex.join(SVA)} daemon")
    box.stop_daemon()
    gate.open()
    other = sva.start("sleep 300")
    assert box.client(autostart=True).cancel(starter.id).state == "cancelled"
    assert (alive(other.pid), sva.get(other.id).state) == (True, "running")


def test_keepers_are_reused_and_leave_with_the_daemon(box, sva):
    assert sva.run("echo $PPID").tail == sva.run("echo $PPID").tail
    box.stop_daemon()
    until(lambda: not named("sva-keeper") and not named("sva-launcher"))
