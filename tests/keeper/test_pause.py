"""Pausing and resuming a job's whole tree, and its time limit."""

import os
import time
from itertools import islice

import psutil
import pytest

from supervisord_agent_client import Invalid
from tests.faults import surroundings
from tests.harness import alive, keeper_of, kill, output_of, printed, until

# A child in another session, an orphan, and children that come and go all the time.
SPRAWL = "setsid sleep 99 & (sleep 99 &); while :; do (:); done & echo up"


def tree_of(job):
    below = psutil.Process(keeper_of(job)).children(recursive=True)
    return [each for each in below[2 * bool(job.sandbox) :] if alive(each.pid)]


def is_stopped(process):
    return process.status() == psutil.STATUS_STOPPED


@pytest.mark.parametrize("sandbox", [None, "workspace"])
def test_every_process_stops_and_goes_on(sva, sandbox, request):
    if sandbox:
        request.getfixturevalue("bubblewrap_works")
    job = sva.start(f"{SPRAWL}; read -r; echo $REPLY; kill 0", stdin=True, sandbox=sandbox)
    printed(job, "up")

    paused = sva.pause(job.id)
    assert (paused.state, paused.paused, sva.pause(job.id).paused) == ("running", True, True)
    assert len(tree_of(job)) >= 4
    assert all(map(is_stopped, tree_of(job)))
    sva.send(job.id, "kept for later\n")
    assert output_of(job) == "up\n"

    assert not sva.resume(job.id).paused
    ended = sva.wait(job.id)
    assert "kept for later" in ended.tail
    assert not any(is_stopped(psutil.Process(pid)) for pid in ended.leftover_pids)
    assert sva.pause(job.id).state == sva.resume(job.id).state == ended.state
    events = [each.type for each in islice(sva.events(since=0), sva.status().seq)]
    assert [each for each in events if each != "job.needs_input"] == [
        *("job.started", "job.paused", "job.resumed", "job.finished")
    ]


def test_a_pause_stops_the_time_limit_outlives_the_daemon_and_keeps_the_box_busy(box):
    sva = box.serve(max_running=1)
    job = sva.start("sleep 99", timeout=1)
    sva.pause(job.id)
    limit_passed = time.monotonic() + 1
    queued = sva.start("true")
    with pytest.raises(Invalid, match="is queued"):
        sva.pause(queued.id)
    assert sva.idle().running == 1
    box.stop_daemon()
    assert box.json("idle")["running"] == 1
    box.start_daemon()

    assert sva.wait(job.id, max(0, limit_passed - time.monotonic()) + 0.1).paused
    assert sva.resume(queued.id).state == "queued"  # The paused job has kept its slot.
    assert sva.resume(job.id).state == "running"
    ended = sva.wait(job.id)
    assert (ended.state, ended.paused, ended.duration > 2) == ("timed_out", False, True)


def test_a_paused_job_can_be_cancelled_signalled_and_lost(sva):
    def paused(script):
        job = sva.start(f"{script} & echo up; wait")
        printed(job, "up")
        return sva.pause(job.id)

    cancelled = paused("trap 'exit 5' TERM; setsid sleep 99")
    assert (sva.cancel(cancelled.id, grace=99).exit_code, sva.get(cancelled.id).paused) == (
        5,
        False,
    )

    signalled = paused("trap 'exit 6' USR1; sleep 99")
    assert sva.signal(signalled.id, "USR1").paused
    assert not sva.signal(signalled.id, "CONT").paused
    assert sva.wait(signalled.id).exit_code == 6

    killed = sva.start("setsid bash -c 'echo up; exec sleep 99' & wait")
    printed(killed, "up")
    sva.signal(sva.pause(killed.id).id, "KILL")
    (leftover,) = sva.wait(killed.id).leftover_pids
    assert not is_stopped(psutil.Process(leftover))

    lost = paused("setsid sleep 99")
    processes = tree_of(lost)
    kill(keeper_of(lost))
    assert (sva.wait(lost.id).state, sva.get(lost.id).paused) == ("lost", False)
    assert not any(alive(each.pid) for each in processes)

    stubborn = paused("trap '' TERM; sleep 99")
    assert sva.cancel(stubborn.id, grace=0.05).exit_code == 137


def test_a_shell_with_job_control_notices_nothing(sva):
    job = sva.start(["bash", "--norc", "-i"], pty=True, extra_env={"PS1": "$ "})
    sva.send(job.id, "sleep 99\n")
    suspended = until(lambda: [each for each in tree_of(job) if each.name() == "sleep"])[0]
    sva.send(job.id, keys="ctrl-z")
    printed(job, "Stopped")
    sva.send(job.id, "sed s/ping/pong/\n")
    until(lambda: any(each.name() == "sed" for each in tree_of(job)))
    sva.wait(job.id, or_input=True)

    for _ in range(200):  # So that some looks for a prompt fall due just after a resume.
        assert sva.pause(job.id).needs_input
        sva.resume(job.id)
    sva.send(job.id, "ping\n")
    assert printed(job, "pong\n").count("Stopped") == 1
    assert is_stopped(suspended)  # Ctrl-Z stopped it, so a resume must leave it.


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_job_with_another_users_process_is_not_paused_at_all(box):
    """Root without CAP_KILL is as helpless as a user whose job has run sudo."""
    surroundings.start_daemon_under(box, "setpriv", "--bounding-set=-kill")
    sva = box.client()
    become = f"setpriv --reuid={surroundings.NOBODY}"
    job = sva.start(f"{become} sh -c 'echo up; read _'; echo done", stdin=True)
    printed(job, "up")
    with pytest.raises(Invalid, match=r"not paused: its process \d+ runs as another user"):
        sva.pause(job.id)
    assert not sva.get(job.id).paused
    sva.send(job.id, "\n")
    assert sva.wait(job.id).tail == "up\ndone\n"
