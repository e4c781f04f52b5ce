"""When memory runs out, the kernel picks a job, and the job's result speaks of memory."""

import os
import re
import sys
from pathlib import Path

import pytest

from supervisord_agent.rules import states
from tests.agents.test_builtin_shell import harness, outcome  # noqa: F401
from tests.harness import keeper_of, printed

KILLED = f"{sys.executable} -Sc 'import os; held = b\"x\" * (64 << 20); os.kill(os.getpid(), 9)'"


def score_of(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


@pytest.mark.parametrize("options", [{}, {"pty": True}, {"sandbox": "workspace"}], ids=str)
def test_a_job_is_picked_before_its_keeper_and_the_daemon(box, sva, bubblewrap_works, options):
    own = score_of(os.getpid())
    for _ in range(3):  # Keepers are used again.
        job = sva.start("cat /proc/self/oom_score_adj; exec sleep 99", **options)
        assert int(printed(job, "\n")) == min(own + 250, 1000)
        assert score_of(keeper_of(job)) == score_of(box.daemon.pid) == own
        sva.cancel(job.id)


def test_so_is_a_command_of_a_harnesss_own_shell(harness):  # noqa: F811
    score, _ = outcome(harness.call("cat /proc/self/oom_score_adj"))
    assert int(score) == min(score_of(os.getpid()) + 250, 1000)


@pytest.mark.parametrize("command", [f"exec {KILLED}", f"{KILLED}; exit", f"{KILLED} | cat"])
def test_a_sigkill_is_reported_with_the_peak(sva, command):
    job = sva.run(command, watch_pipelines=True, wait=None)
    assert "memory" in job.reason
    assert 64 <= int(re.search(r"peaked at (\d+) MiB", job.reason)[1]) < 128
    assert "oom_kills" in Path(job.dir, "exit").read_text()


def test_it_claims_no_more_than_the_kernel_has_counted(sva):
    job = sva.run("kill $$", wait=None)
    assert job.reason == "Ended by signal 15 (Terminated)."

    def reason(**counted):
        return states.outcome(job, {"why": "exited", "exit_code": 137} | counted)[1]

    assert "probably ran out of memory" in reason(oom_kills=1)
    assert "did not send it" in reason(oom_kills=0)
    assert reason() == "Exit code 137 usually means SIGKILL. A common cause is a lack of memory."
