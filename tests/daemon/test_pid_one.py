"""`sva daemon` as a container's first process, and clients from outside its PID namespace."""

import os
import shutil
import subprocess
import time

import psutil
import pytest

from tests.harness import SVA, alive, kill, output_of, printed, until
from tests.sandboxes import PID_NAMESPACE, sva_in, usable


class Container:
    def __init__(self, box, *flags):
        command = [*usable(PID_NAMESPACE), *SVA, "daemon", *flags]
        with box.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        box.cleanup.enter_context(self.process)
        box.cleanup.callback(self.process.kill)
        until(box.listening)
        (self.pid_one,) = until(psutil.Process(self.process.pid).children)

    def daemon(self):
        return next(child for child in self.pid_one.children() if "daemon" in child.cmdline())

    def stop(self):
        self.pid_one.terminate()
        return self.process.wait(30)


@pytest.fixture
def container(box):
    box.configure(max_running=2)
    started = Container(box)
    yield started
    if started.process.poll() is None:
        started.stop()


def test_orphans_are_reaped(box, container, gate):
    enter = ["nsenter", f"--target={container.pid_one.pid}", "--pid", "--mount"]
    subprocess.run([*enter, "bash", "-c", f"for i in 1 2 3; do {gate} & done"], check=True)
    until(lambda: len(container.pid_one.children()) == 4)
    gate.open()
    until(lambda: len(container.pid_one.children()) == 1)


def test_a_stop_gives_jobs_their_grace_and_a_true_reason_and_keeps_the_queue(box, container):
    sva = box.client()
    polite = sva.start("trap 'sleep 0.3; echo saved; exit 3' TERM; echo up; sleep 99 & wait")
    stubborn = sva.start("trap '' TERM; echo up; sleep 99", retries=1)
    queued = sva.start("echo later")
    printed(polite, "up")
    printed(stubborn, "up")
    assert container.stop() == 0
    assert output_of(polite) == "up\nsaved\n"

    restarted = Container(box)
    for job, code in ((polite, 3), (stubborn, 137)):
        ended = sva.get(job.id)
        assert (ended.state, ended.exit_code) == ("cancelled", code)
        assert ended.reason == "Stopped because its container was told to stop."
    assert sva.wait(queued.id).tail == "later\n"
    restarted.stop()


def test_a_killed_container_loses_its_running_jobs_and_signals_nothing_outside(box, container):
    job = box.client().start("sleep 99")
    kill(container.pid_one.pid)
    container.process.wait(30)
    box.start_daemon()
    lost = box.client().wait(job.id)
    assert (lost.state, "with its container" in lost.reason) == ("lost", True)


def test_jobs_outlive_the_daemon_in_a_container_too(box, container, gate):
    sva = box.client()
    job = sva.start(f"{gate}; exit 7")
    kill(container.daemon().pid)
    gate.open()
    assert sva.wait(job.id).exit_code == 7


def test_a_second_container_on_the_home_is_refused_and_ends_no_job(box, container, gate):
    sva = box.client()
    job, daemon = sva.start(f"{gate}; exit 7"), container.daemon()
    second = sva_in(PID_NAMESPACE, "daemon")
    assert (second.returncode, "already serves" in second.stderr) == (125, True)
    gate.open()
    assert (sva.wait(job.id).exit_code, container.daemon()) == (7, daemon)


def test_a_container_that_takes_over_keeps_the_home_and_stops_only_its_own_jobs(
    box, container, gate
):
    sva = box.client()
    old_job = sva.start(f"{gate}; exit 7")
    second = Container(box, "--take-over")
    its_own = os.readlink(f"/proc/{second.pid_one.pid}/ns/pid")
    until(lambda: sva.status().pid_namespace == its_own)
    daemon = second.daemon()
    assert sva.run("sleep 3", wait=None).ok  # Time for the first container to take the home back.
    new_job = sva.start("sleep 99")
    assert second.daemon() == daemon

    second.stop()
    gate.open()
    assert sva.wait(old_job.id).exit_code == 7  # The first container serves again.
    assert sva.get(new_job.id).state == "cancelled"


def test_a_deleted_home_does_not_end_the_container_and_its_jobs_still_get_term(box, container):
    job = box.client().start("trap 'touch stopped; exit' TERM; echo up; sleep 99 & wait")
    printed(job, "up")
    daemon = container.daemon()
    shutil.rmtree(box.home.rename(box.root / "deleted"))
    until(lambda: not alive(daemon.pid) and box.listening())
    assert not (box.work / "stopped").exists()
    assert container.stop() == 0
    assert (box.work / "stopped").exists()


def test_a_new_container_has_not_been_quiet_for_longer_than_it_has_run(box, container):
    age = time.time() - container.pid_one.create_time()
    assert not box.client().idle(quiet=age + 20).idle


def test_shutdown_from_outside_does_not_wait_for_a_process_with_the_same_pid(box, container):
    daemon, pid_inside = container.daemon(), box.json("status")["pid"]
    assert pid_inside != daemon.pid
    # In this second namespace, the daemon's PID belongs to a process that does not exit.
    script = f'until [ "$!" = {pid_inside} ]; do sleep 99 & done; "$@"'
    stopped = sva_in([*PID_NAMESPACE, "bash", "-c", script, "bash"], "shutdown")
    assert (stopped.returncode, stopped.stderr) == (0, "")
    until(lambda: not alive(daemon.pid))


def test_a_bad_setting_ends_the_container_with_the_cause(box):
    box.configure(max_runing=1)
    ended = sva_in(usable(PID_NAMESPACE), "daemon")
    assert (ended.returncode, "max_runing" in ended.stderr) == (125, True)


def test_detaching_is_refused_because_it_would_end_the_container(box):
    assert "Leave out --detach" in sva_in(usable(PID_NAMESPACE), "daemon", "--detach").stderr


def test_a_namespace_without_its_own_proc_gets_no_daemon(box):
    refused = sva_in(usable(PID_NAMESPACE[:-1]), "daemon")
    assert (refused.returncode, "--mount-proc" in refused.stderr) == (125, True)


def test_a_service_with_a_restart_policy_comes_back_with_its_container(box, container):
    sva = box.client()
    options = {"service": True, "name": "web", "restart": "on-failure", "retry_delay": 0.01}
    printed(sva.start("echo up; sleep 99", **options), "up")
    assert container.stop() == 0
    restarted = Container(box)
    job = sva.wait_ready("web", log="up")
    assert (job.ready, job.attempt) == (True, 2)
    sva.cancel("web")
    restarted.stop()
