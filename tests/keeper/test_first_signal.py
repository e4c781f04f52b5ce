"""A cancel that gives the main process a signal before the rest get TERM."""

import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisord_agent_client import Invalid
from tests.harness import printed

# A server that drains on USR1 until the gate opens, with a worker. Both say what signal they got.
SERVER = """
import fcntl, os, signal
heard = {signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
role = "main" if os.fork() else "worker"
if role == "worker":
    os.write(1, b"up\\n")
os.write(1, f"{role} {signal.sigwait(heard).name}\\n".encode())
if role == "main":
    fcntl.flock(open("gate"), fcntl.LOCK_SH)
    os.write(1, f"drained, with {len(signal.sigpending())} more signals\\n".encode())
"""
ARGV = [os.path.realpath(sys.executable), "-S", "-c", SERVER]


def test_the_rest_get_term_once_the_main_process_has_exited(box, sva, bubblewrap_works):
    gate, script = box.gate("work/gate"), f"{shlex.join(ARGV)}; echo the next command"
    jobs = [sva.start(ARGV), sva.start(script), sva.start(script, sandbox="workspace")]
    with ThreadPoolExecutor() as pool:
        try:
            for job in jobs:
                printed(job, "up")
                sva.pause(job.id)
                pool.submit(sva.cancel, job.id, 30, signal="usr1")
                printed(job, "main")
            box.restart_daemon()  # The cancels come again, and must change nothing.
            assert sva.wait(jobs[0].id, 0.3).state == "running"
            with pytest.raises(Invalid, match="being cancelled"):
                sva.pause(jobs[0].id)
        finally:
            gate.open()
    for job in map(sva.get, (job.id for job in jobs)):
        assert job.state == "cancelled"
        assert job.tail == "up\nmain SIGUSR1\ndrained, with 0 more signals\nworker SIGTERM\n"


def test_a_trap_hears_it_a_background_child_does_not_and_term_and_kill_follow(box, sva):
    child = 'bash -c \'trap "echo child HUP" HUP; trap "" TERM; echo up; sleep 99 & wait\''
    traps = "trap 'echo HUP' HUP; trap 'echo TERM' TERM"
    job = sva.start(f"{traps}; {child} & while :; do wait; done")
    printed(job, "up")
    assert "Unknown signal" in box.cli("cancel", "--signal", "NOPE", job.id).stderr
    ended = box.json("cancel", "--signal", "HUP", "--grace", "0.3", job.id)
    assert (ended["state"], ended["exit_code"]) == ("cancelled", 137)
    assert ended["tail"] == "up\nHUP\nTERM\n"

    queued = sva.start("true", delay=99)
    assert sva.cancel(queued.id, signal="INT").state == "cancelled"
