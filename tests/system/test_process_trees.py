import os
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from supervisord_agent.system import processes
from tests.harness import just_after, kill


def test_a_child_is_found_although_its_parent_exits_during_the_search(box):
    """As when a job's leftover turns into a daemon, just as its keeper lists the leftovers."""
    shell = subprocess.Popen(
        ["bash", "-c", "read; sleep 600 & echo $! > pid"], stdin=subprocess.PIPE
    )
    with just_after(os, "listdir", shell.communicate):
        found = processes.descendants([os.getpid()], processes.living_children(), None)
    kill(child := int(Path("pid").read_text()))
    assert child in [process.pid for process in found]


def test_a_long_environment_is_read_whole_while_its_process_execs_again_and_again(box):
    Path("again").write_text("exec sh again")
    variables = {f"V{n}": "x" * 1000 for n in range(50)}
    shell = subprocess.Popen(["sh", "again"], env=variables)
    box.cleanup.enter_context(shell)
    box.cleanup.callback(shell.kill)
    for _ in range(500):
        assert variables.keys() <= processes.inspect(shell.pid).environment().keys()


@pytest.mark.parametrize("has_exited", [False, True])
def test_a_process_with_no_environment_is_not_waited_for(has_exited):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["/bin/sh", "-c", "echo; read line"], env={}, **pipes) as shell:
        shell.stdout.readline()
        if has_exited:
            kill(shell.pid)
        with mock.patch("time.sleep", side_effect=AssertionError):
            assert processes.inspect(shell.pid).environment() == {}


def test_a_tree_is_found_where_other_users_processes_are_hidden():
    """With `hidepid=1`, they are listed but may not be read."""
    real_open = os.open

    def open_unless_hidden(path, *arguments):
        if path == "/proc/1/stat":
            raise PermissionError
        return real_open(path, *arguments)

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        with mock.patch("os.open", open_unless_hidden):
            children = processes.living_children()
        assert 1 not in [each.pid for each in children.get(0, [])]
        found = processes.descendants([os.getpid()], children, None)
        assert child.pid in [each.pid for each in found]
