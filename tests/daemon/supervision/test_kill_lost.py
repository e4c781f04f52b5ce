"""No process of a lost job escapes, even if the job changes while the daemon looks for it."""

import os
import signal
import subprocess
from contextlib import suppress
from unittest import mock

import pytest

from supervisord_agent.daemon.supervision.kill_lost import kill_processes_of
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system import processes
from tests.harness import just_after, keeper_of, kill, named, our_processes, until


def test_a_lost_job_does_not_go_on_to_its_next_command(box, sva):
    """A subshell would create `went-on` if it got to run after its `sleep` was killed."""
    # With the keeper's pipe as its stderr, a shell would die of reporting the kill.
    job = sva.start("exec 2> log; for _ in {1..40}; do (sleep 600; : > went-on) & done; wait")
    until(lambda: len(named("sleep")) == 40)
    kill(keeper_of(job))
    assert sva.wait(job.id).state == "lost"
    assert not (box.work / "went-on").exists()


@pytest.fixture
def folder(box):
    return JobFolder(str(box.home), f"j{os.getpid()}")


@pytest.fixture
def start_without_keeper(folder):
    """The shell runs its script once its stdin is closed."""
    shells = []

    def start(script):
        argv = ["env", f"SVA_JOB_ID={folder.job_id}", "bash", "-c", f"echo; read; {script}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        shells.append(shell := subprocess.Popen(argv, start_new_session=True, **pipes))
        shell.stdout.readline()
        return shell

    yield start
    for shell in shells:
        with shell, suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


def test_a_child_is_killed_although_its_parent_exits_during_the_search(
    folder, start_without_keeper
):
    shell = start_without_keeper("sleep 600 &")
    with just_after(os, "listdir", lambda: (shell.stdin.close(), shell.wait())):
        assert kill_processes_of(folder, None) == []
    assert shell.returncode == 0
    assert our_processes() == []


def test_a_child_with_no_mark_is_killed_although_it_starts_after_the_search(
    folder, start_without_keeper
):
    """Only its living parent shows that it is the job's."""
    shell, send_signals = start_without_keeper("env -i setsid sleep 600; :"), processes.send_signals

    def fork_first(process, *numbers):
        if not shell.stdin.closed:
            shell.stdin.close()
            until(lambda: named("sleep"))
        send_signals(process, *numbers)

    with mock.patch.object(processes, "send_signals", fork_first):
        assert kill_processes_of(folder, None) == []
    assert shell.stdin.closed
    assert our_processes() == []


@pytest.mark.parametrize("has_marker", [True, False])
def test_a_session_is_killed_although_its_last_known_process_has_exited(
    folder, start_without_keeper, has_marker
):
    """Without a marker nothing names the session, and a process in it could be anyone's."""
    shell, marker = start_without_keeper("env -i sleep 600 &"), None
    if has_marker:
        os.makedirs(folder.path)
        with open(folder.file(".running"), "wb") as file:
            folder.write_marker(file.fileno(), processes.inspect(shell.pid), "task")
        marker = folder.read_marker()

    def fork_and_exit():
        shell.stdin.close()
        shell.wait()
        until(lambda: named("sleep"))

    with just_after(os, "listdir", fork_and_exit):
        assert kill_processes_of(folder, marker) == []
    assert bool(named("sleep")) != has_marker


def test_a_child_with_no_mark_is_killed_although_its_parent_exits_after_the_search(
    folder, start_without_keeper
):
    shell = start_without_keeper("env -i setsid sleep 600 & wait")
    shell.stdin.close()
    until(lambda: named("sleep"))
    with just_after(processes, "descendants", lambda: kill(shell.pid)):
        assert kill_processes_of(folder, None) == []
    assert our_processes() == []


def test_a_process_is_killed_in_the_middle_of_an_exec(box, folder, start_without_keeper):
    """The kernel shows no environment then. This one spends a good part of its life there."""
    (box.work / "again").write_text("exec sh again")
    for _ in range(40):
        shell = start_without_keeper("exec sh again")
        shell.stdin.close()
        assert kill_processes_of(folder, None) == []
        assert shell.poll() == -signal.SIGKILL
