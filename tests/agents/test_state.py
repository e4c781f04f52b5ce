"""The files under `harnesses/`: shared between PID namespaces, on NFS, and over a long time."""

import fcntl
import os
import subprocess
import sys

import pytest

from supervisord_agent.harnesses.harness_process import find_harness
from supervisord_agent.harnesses.owners import FILES_KEPT
from tests.agents.test_harnesses import StandIn
from tests.harness import until
from tests.sandboxes import PID_NAMESPACE, usable

# Stands in for a harness's server: it claims what a server and a hook do, and lives on.
SERVER = """
import sys
from supervisord_agent.harnesses.conversation import Conversations
from supervisord_agent.harnesses import profiles

conversation = Conversations(profiles.load(None), None, None, None).get()
with conversation.try_lock_waiter():
    print(conversation.client.owner, flush=True)
    sys.stdin.read()
"""
HARNESS = ["/bin/sh", "-c", 'cat | "$@"', "sh", sys.executable, "-c", SERVER]

NFS = """
import errno, fcntl, os, stat

def flock(file, how, real=fcntl.flock):
    # Linux locks a directory locally, without asking the NFS server.
    if not stat.S_ISDIR(os.fstat(file if isinstance(file, int) else file.fileno()).st_mode):
        access = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE
        if how & {os.O_RDONLY: fcntl.LOCK_EX, os.O_WRONLY: fcntl.LOCK_SH, os.O_RDWR: 0}[access]:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
    real(file, how)

fcntl.flock = flock
"""


class Session:
    def __init__(self, box, *prefix):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = box.cleanup.enter_context(subprocess.Popen([*prefix, *HARNESS], **pipes))
        self.owner = self._process.stdout.readline().strip()
        assert self.owner

    def end(self):
        self._process.communicate()


@pytest.fixture
def new_namespace():
    return usable(PID_NAMESPACE)


def add_newer_files(folder, text):
    for number in range(FILES_KEPT + 10):
        (path := folder / f"other-{number}").write_text(text)
        os.utime(path, (0, os.path.getmtime(path) + 1))


def test_harnesses_in_other_pid_namespaces_keep_apart_and_the_next_one_inherits(box, new_namespace):
    outside, first, second = Session(box), *(Session(box, *new_namespace) for _ in range(2))
    assert len({outside.owner, first.owner, second.owner, Session(box).owner}) == 4
    second.end()
    assert Session(box, *new_namespace).owner == second.owner


def test_a_pid_from_another_namespace_or_boot_does_not_hold_a_slot(box):
    (first := Session(box)).end()
    alive = find_harness()
    for foreign in alive._replace(namespace="pid:[1]"), alive._replace(boot_id="another"):
        (box.home / "harnesses/seats" / first.owner).write_text(" ".join(map(str, foreign)))
        (heir := Session(box)).end()
        assert heir.owner == first.owner


def test_old_files_are_removed_unless_they_are_in_use(box, new_namespace):
    seats, notes = box.home / "harnesses/seats", box.home / "harnesses/notes"
    live, ended = [Session(box), Session(box, *new_namespace)], Session(box)
    waiter_locks = set(notes.iterdir())
    ended.end()
    add_newer_files(seats, "an-earlier-boot 1 1")
    add_newer_files(notes, "{}")
    (box.work / "elsewhere").mkdir()
    Session(box, "env", "--chdir=elsewhere")

    assert {each.owner for each in [*live, ended] if (seats / each.owner).exists()} == {
        each.owner for each in live
    }
    assert len(waiter_locks & set(notes.iterdir())) == len(live)
    for folder in seats, notes:
        assert FILES_KEPT <= len(list(folder.iterdir())) <= FILES_KEPT + len(live) + 1


def test_every_lock_follows_the_rule_of_nfs(box, gate, monkeypatch):
    """An exclusive lock needs a file that is open for writing, and a shared one for reading."""
    (box.root / "sitecustomize.py").write_text(NFS)
    monkeypatch.setenv("PYTHONPATH", str(box.root), prepend=":")
    wrong = f"import fcntl; fcntl.flock(open({str(box.config)!r}), {fcntl.LOCK_EX})"
    assert b"Bad file" in subprocess.run([sys.executable, "-c", wrong], capture_output=True).stderr

    box.configure(shell_wait=0)
    harness = StandIn(box)
    harness.shell(f"{gate}; echo done")  # Starts the daemon.
    assert box.cli("shutdown").returncode == 0
    assert box.json("idle")["running"] == 1
    harness.start_waiting()
    until(box.listening)
    gate.open()
    assert "<summary>done</summary>" in harness.outcome()[2]
    assert box.cli("idle", "--exec", "true").returncode == 0
