"""An upgrade under running jobs: today's daemon takes over from a real earlier release.

Add a release with `git archive TAG supervisord_agent client | xz -9 > releases/VERSION.tar.xz`.
"""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.harness import alive, keeper_of, printed, until

RELEASES = sorted(Path(__file__).with_name("releases").glob("*.tar.xz"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def test_a_new_daemon_adopts_the_keepers_of_an_older_version(box, gate, release):
    old = box.root / "old"
    old.mkdir()
    subprocess.run(["tar", "-xf", release, "-C", old], check=True)
    box.start_daemon(env={"PYTHONPATH": os.pathsep.join([str(old), str(old / "client")])})
    sva = box.client()
    ending = sva.start(f"echo before; {gate}; echo after; exit 7", key="ending")
    signalled = sva.start("trap 'exit 3' USR1; echo ready; sleep 99 & wait")
    cancelled = sva.start("echo ready; sleep 99")
    leaving = sva.run("sleep 99 &", wait=None)
    printed(ending, "before")
    printed(signalled, "ready")
    printed(cancelled, "ready")
    assert any(str(old) in word for word in psutil.Process(keeper_of(cancelled)).cmdline())

    shutil.rmtree(old)  # As the package manager does.
    new = box.popen("daemon", "--take-over")
    assert box.daemon.wait(60) == 0
    until(box.listening)
    assert sva.status().pid == new.pid

    assert (sva.get(ending.id).state, sva.get(ending.id).pid) == ("running", ending.pid)
    gate.open()
    assert b"".join(sva.follow(ending.id)) == b"before\nafter\n"
    assert sva.pick_up("ending", wait=None).exit_code == 7
    sva.signal(signalled.id, signal.SIGUSR1)
    assert sva.wait(signalled.id).exit_code == 3
    assert sva.cancel(cancelled.id).state == "cancelled"
    sva.cancel(leaving.id)
    assert not alive(leaving.leftover_pids[0])
    assert sva.run("echo new", wait=None).tail == "new\n"
