"""A daemon inherits from the caller that starts it. Other callers' jobs must not."""

import os
import subprocess

import psutil
import pytest

from supervisord_agent_client import Invalid
from tests.harness import SVA, alive, named, printed, until
from tests.sandboxes import bubblewrap, sva_in

SURROUNDINGS = (
    "nice; nproc; ulimit -f; readlink /proc/self/ns/{mnt,net,pid}; grep NoNew /proc/self/status"
)
NICE = ["nice", "-n", "19"]
ONE_CPU = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
SMALL_FILES = ["bash", "-c", 'ulimit -f 20000; exec "$@"', "bash"]

CONFINEMENTS = {
    "everything": lambda box: [*bubblewrap(box), *NICE, *ONE_CPU, *SMALL_FILES],
    "nice": lambda box: NICE,
    "taskset": lambda box: ONE_CPU,
    "ulimit": lambda box: SMALL_FILES,
    "no new privileges": lambda box: ["setpriv", "--no-new-privs"],
}


def ordinary_surroundings():
    return subprocess.run(["bash", "-c", SURROUNDINGS], capture_output=True, text=True).stdout


@pytest.mark.parametrize("confinement", CONFINEMENTS)
def test_a_job_does_not_run_in_the_first_callers_confinement(box, confinement):
    first = sva_in(CONFINEMENTS[confinement](box), "list")
    assert (first.returncode, box.listening()) == (0, True), first.stderr

    ran = box.cli("run", "--", f"echo built > app; {SURROUNDINGS}")
    assert (ran.returncode, ran.stdout) == (0, ordinary_surroundings()), ran.stderr
    assert (box.work / "app").read_text() == "built\n"


def test_a_job_does_not_die_with_the_first_callers_sandbox(box, gate):
    sandbox = bubblewrap(box, "--unshare-pid", "--die-with-parent")
    inside = [*sandbox, "bash", "-c", '"$@" list && exec cat', "bash", *SVA]
    with subprocess.Popen(inside, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL):
        until(box.listening)
        sva = box.client(autostart=True)
        job = sva.start(f"{gate}; echo built > app")
    gate.open()
    assert sva.wait(job.id).state == "succeeded"
    assert (box.work / "app").exists()


def test_a_confined_caller_keeps_its_own_daemon_and_its_jobs_outlive_the_replacement(box, gate):
    job_id = sva_in(NICE, "start", "--", f"{gate}; nice").stdout.strip()
    confined = box.json("status")["pid"]
    assert sva_in(NICE, "run", "nice").stdout == "19\n"
    assert box.json("status")["pid"] == confined

    sva = box.client(autostart=True)
    assert sva.run("nice").tail == f"{os.nice(0)}\n"
    assert not alive(confined)
    gate.open()
    assert sva.wait(job_id).tail == "19\n"


def test_a_client_that_may_not_start_daemons_is_told_why_and_can_still_read(box):
    sva_in(NICE, "run", "--key", "old", "--", "echo hi")
    sva = box.client()
    with pytest.raises(Invalid, match=r"its own priority.*sva shutdown"):
        sva.start("true", key="new")
    with pytest.raises(Invalid, match="its own priority"):
        sva.add_schedule("yearly", "0 3 1 1 *", "true")
    assert sva.pick_up("new") is None
    assert sva.run("echo hi", key="old").tail == "hi\n"


def test_a_daemon_that_was_confined_on_purpose_serves_everyone(box):
    sva_in(NICE, "daemon", "--detach")
    assert box.cli("run", "nice").stdout == "19\n"


def test_work_that_was_queued_outside_waits_for_a_daemon_outside(box, gate):
    box.configure(max_running=1)
    box.cli("start", "--", f"{gate}")
    queued = box.json("start", "--", "echo built > app")["id"]
    box.cli("shutdown")
    gate.open()

    sandbox = bubblewrap(box)
    assert sva_in(sandbox, "list").returncode == 0
    waiting = box.client().get(queued)
    assert waiting.state == "queued"
    assert "view of the files" in waiting.waiting_for
    assert "view of the files" in box.cli("doctor").stdout
    assert "view of the files" in sva_in(sandbox, "start", "--delay", "1h", "true").stderr

    assert box.cli("wait", queued).returncode == 0
    assert (box.work / "app").exists()


def test_work_that_was_queued_in_one_sandbox_does_not_start_in_another(box):
    sva_in(bubblewrap(box), "queue", "pause", "default")
    queued = sva_in(bubblewrap(box), "start", "--", "true").stdout.strip()
    assert sva_in(bubblewrap(box), "run", "true").returncode != 0  # It replaces the daemon.
    sva = box.client()
    sva.resume_queue()
    assert "view of the files" in sva.get(queued).waiting_for


@pytest.mark.parametrize("first_command", [["list"], ["daemon", "--detach"]])
def test_no_process_of_ours_holds_the_first_callers_secrets(box, first_command):
    box.cli(*first_command, env=os.environ | {"TOKEN": "hunter2"})
    sva = box.client()
    job = sva.start("echo started; sleep 99")
    printed(job, "started")
    helpers = named("sva-launcher") + named("sva-keeper")
    assert len(helpers) >= 2
    for process in (psutil.Process(sva.status().pid), *helpers, psutil.Process(job.pid)):
        assert "TOKEN" not in process.environ()
