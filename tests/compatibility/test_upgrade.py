"""An upgrade under running jobs, from each real earlier release."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from supervisord_agent_client import Invalid, __version__, builds
from tests.compatibility import releases
from tests.harness import SVA, alive, keeper_of, printed, until
from tests.sandboxes import usable


def take_over(box):
    new = box.popen("daemon", "--take-over")
    assert box.daemon.wait(60) == 0
    until(box.listening)
    assert box.client().status().pid == new.pid


@pytest.mark.parametrize("version", releases.COMMITS)
def test_a_new_daemon_adopts_the_keepers_of_an_older_version(box, gate, version):
    old = box.root / "old"
    box.start_daemon(env=releases.unpack(version, old))
    sva = box.client()
    gated = sva.start(f"echo before; {gate}; echo after; exit 7", key="gated")
    signalled = sva.start("trap 'exit 3' USR1; echo ready; sleep 99 & wait")
    cancelled = sva.start("echo ready; sleep 99")
    leaving = sva.run("sleep 99 &", wait=None)
    printed(gated, "before")
    printed(signalled, "ready")
    printed(cancelled, "ready")
    assert any(str(old) in word for word in psutil.Process(keeper_of(cancelled)).cmdline())

    shutil.rmtree(old)  # As the package manager does.
    assert box.json("list")
    assert box.daemon.wait(60) == 0
    assert sva.status().version == __version__

    if version < "0.3.0":
        for steer in (sva.pause, partial(sva.cancel, signal="INT")):
            with pytest.raises(Invalid, match="runs under an older sva"):
                steer(cancelled.id)
    else:
        assert sva.pause(cancelled.id).paused
    assert sva.resume(cancelled.id).state == "running"

    assert (sva.get(gated.id).state, sva.get(gated.id).pid) == ("running", gated.pid)
    gate.open()
    assert b"".join(sva.follow(gated.id)) == b"before\nafter\n"
    assert sva.pick_up("gated", wait=None).exit_code == 7
    sva.signal(signalled.id, signal.SIGUSR1)
    assert sva.wait(signalled.id).exit_code == 3
    assert sva.cancel(cancelled.id).state == "cancelled"
    sva.cancel(leaving.id)
    assert not alive(leaving.leftover_pids[0])
    assert sva.run("echo new", wait=None).tail == "new\n"


def run_from(variables, *arguments, wall=()):
    command = [*wall, *SVA, *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def copy_as(version, folder):
    """Today's code under another version."""
    for package in releases.PACKAGES:
        shutil.copytree(releases.PROJECT / package, folder / package, symlinks=True)
    (folder / "client/supervisord_agent_client/_version.py").write_text(
        f"__version__ = {version!r}"
    )
    return {"PYTHONPATH": f"{folder}:{folder}/client"}


def test_many_new_clients_replace_an_old_daemon_once_and_run_each_command_once(box, gate):
    old = releases.unpack("0.3.0", box.root / "old")
    run_from(old, "start", "--name", "slow", f"{gate}; exit 7")
    waiter = subprocess.Popen([*SVA, "wait", "slow"], env=os.environ | old, stdout=subprocess.PIPE)
    with waiter, ThreadPoolExecutor(4) as pool:
        clients = [box.client(autostart=True) for _ in range(4)]
        jobs = list(pool.map(lambda sva: sva.run("echo >> runs", wait=None), clients))
        gate.open()
        waiter.communicate()
    assert waiter.returncode == 7
    assert [job.exit_code for job in jobs] == [0] * 4
    assert (box.work / "runs").read_text() == "\n" * 4
    assert box.logs().count(f"Version {__version__} serves") == 1


def test_an_older_client_never_replaces_a_newer_daemon(box):
    box.start_daemon(env=copy_as("99.0.0", box.root / "newer"))
    assert box.client(autostart=True).run("echo hi").tail == "hi\n"
    assert run_from(releases.unpack("0.3.0", box.root / "old"), "run", "echo hi").stdout == "hi\n"
    assert box.cli("daemon", "--detach", "--upgrade").returncode == 0
    assert box.client().status().pid == box.daemon.pid


def test_a_daemon_whose_version_is_installed_anew_is_replaced(box):
    run_from(copy_as(__version__, box.root / "installed"), "list")
    first = box.client(autostart=True).status().pid
    assert box.client(autostart=True).status().pid == first
    shutil.rmtree(box.root / "installed")
    copy_as(__version__, box.root / "installed")
    assert box.client(autostart=True).status().pid != first


def test_a_daemon_that_could_not_record_its_build_is_not_replaced(box, sva):
    (box.home / "daemon.lock").write_bytes(b"")
    assert box.client(autostart=True).status().pid == box.daemon.pid


def test_a_client_that_may_not_replace_the_daemon_names_both_versions(box):
    box.start_daemon(env=releases.unpack("0.2.0", box.root / "old"))
    sva = box.client(autostart=False)
    assert sva.run("echo hi").tail == "hi\n"
    for unknown in (partial(sva.find, "j"), partial(sva.start, "touch ran", sandbox="workspace")):
        with pytest.raises(Invalid, match=f"version 0.2.0 .* {__version__}.*sva shutdown"):
            unknown()
    assert sva.status().pid == box.daemon.pid
    assert not (box.work / "ran").exists()


def test_an_old_daemon_goes_on_if_the_new_one_could_not_start(box):
    box.start_daemon(env=releases.unpack("0.3.0", box.root / "old"))
    box.config.write_text("max_running = 'many'")
    assert box.client(autostart=True).status().pid == box.daemon.pid


def test_a_caller_in_a_sandbox_leaves_an_old_daemon_alone(box):
    box.start_daemon(env=releases.unpack("0.3.0", box.root / "old"))
    assert run_from({}, "list", wall=usable(["bwrap", "--dev-bind", "/", "/"])).returncode == 0
    assert box.client().status().pid == box.daemon.pid


def test_a_daemon_whose_end_would_end_its_container_is_left_alone(box):
    old = releases.unpack("0.3.0", box.root / "old")
    script = """
        (until "$0" -m supervisord_agent status; do :; done >& /dev/null
         PYTHONPATH= "$0" -m supervisord_agent run 'echo ran'
         "$0" -m supervisord_agent status --json
         "$0" -m supervisord_agent shutdown > /dev/null) &
        "$0" -m supervisord_agent daemon 2> /dev/null
        exit
    """
    container = usable(["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"])
    command = [*container, "bash", "-c", script, sys.executable]
    ran, status = subprocess.check_output(command, env=os.environ | old, text=True).split("\n", 1)
    assert (ran, json.loads(status)["version"]) == ("ran", "0.3.0")


def test_versions_are_ranked_by_their_numbers():
    ranked = ["0.3.0", "0.4.0.dev0", "0.4.0.dev1", "0.4.0", "0.9.0", "0.10.0", "1.0.0"]
    assert [builds._rank(version) for version in ranked] == sorted(map(builds._rank, ranked))
