"""A box is not paused under a leftover that is still working."""

import os
import shlex
import signal
import sys
import time

import pytest

from supervisord_agent.idle import leftovers
from supervisord_agent.idle.survey import decide
from supervisord_agent.store import activity
from tests.harness import keeper_of, pause, printed, until


def python(program):
    return f"{shlex.quote(sys.executable)} -c {shlex.quote(program)}"


def quiet_for(box, job):
    return leftovers.find(str(box.home))[job.id]


WORK = {
    "computes": "nice -n 19 sh -c 'while :; do :; done'",
    "appends now and then": "while :; do printf . >> log; sleep 0.3; done",
    "prints": "while :; do echo epoch 1; sleep 0.3; done",
    "reads": python("import time\nwhile open('/dev/zero').read(99999): time.sleep(0.3)"),
}


@pytest.mark.parametrize("work", WORK)
def test_a_leftover_that_works_is_busy_with_a_daemon_and_without(box, sva, gate, work):
    job = sva.run(f"setsid nohup bash -c {shlex.quote(f'{gate}; {WORK[work]}')} &", wait=None)
    until(lambda: sva.idle().idle)
    gate.open()
    until(lambda: sva.idle().working_leftovers)
    began = time.monotonic()  # Starting up is work too, so see that the work itself counts.
    until(lambda: time.monotonic() - quiet_for(box, job) > began + 1)
    reasons = [f"1 job with leftover processes at work: {job.id}"]
    answer = sva.idle(hold="1m")
    assert (answer.reasons, answer.held_until) == (reasons, None)
    box.stop_daemon()
    assert box.json("idle")["reasons"] == reasons
    box.start_daemon()
    sva.cancel(job.id)
    until(lambda: sva.idle().idle)


def test_a_leftover_is_busy_from_the_moment_that_its_job_ends(sva):
    sva.run("sh -c 'while :; do :; done' &", wait=None)
    assert not sva.idle().idle


def test_a_server_that_only_wakes_itself_goes_quiet(box, sva):
    ticking = (
        "import mmap, os, time; wake = os.eventfd(0); file = open('counters', 'wb+')\n"
        "file.truncate(4096); page = mmap.mmap(file.fileno(), 0); print('up', flush=True)\n"
        "while True: os.eventfd_write(wake, 1); page[0] ^= 1; page.flush(); time.sleep(0.5)"
    )
    job = sva.run(f"{python(ticking)} &", wait=None)
    printed(job, "up")
    until(lambda: quiet_for(box, job) > 2)


def test_work_counts_for_ten_seconds_or_for_the_quiet_time(box, sva):
    with box.database() as db:
        jobs = activity.measure(db)

    def working(seconds_ago, quiet=0):
        return decide(jobs, {"j": seconds_ago}, str(box.home), False, quiet).working_leftovers

    assert (working(9), working(11), working(599, 600), working(601, 600)) == (1, 0, 1, 0)


def test_a_leftover_whose_keeper_does_not_answer_is_busy(box, sva, gate):
    job = sva.start(f"echo up; {gate}; sleep 99 &")
    printed(job, "up")
    keeper = until(lambda: sva.get(job.id).pid and keeper_of(job))
    gate.open()
    sva.ack(sva.wait(job.id).id)
    pause(keeper)
    try:
        assert sva.idle().working_leftovers == 1
    finally:
        os.kill(keeper, signal.SIGCONT)
