"""An upgrade under running jobs, from each real earlier release."""

import shutil
import signal
from functools import partial

import psutil
import pytest

from supervisord_agent_client import Invalid
from tests.compatibility import releases
from tests.harness import alive, keeper_of, named, printed, until


def take_over(box):
    new = box.popen("daemon", "--take-over")
    assert box.daemon.wait(60) == 0
    until(box.listening)
    assert box.client().status().pid == new.pid


def upgrade_in_place(folder):
    for package in releases.PACKAGES:
        shutil.rmtree(folder / package)
        shutil.copytree(releases.PROJECT / package, folder / package)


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

    steering = (sva.pause, partial(sva.cancel, signal="INT"))
    for steer in steering:
        with pytest.raises(Invalid, match="daemon is too old"):
            steer(cancelled.id)

    shutil.rmtree(old)  # As the package manager does.
    take_over(box)

    for steer in steering:
        with pytest.raises(Invalid, match="runs under an older sva"):
            steer(cancelled.id)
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


@pytest.mark.parametrize("version", releases.COMMITS)
def test_an_old_daemon_starts_jobs_after_its_package_is_upgraded(box, gate, version):
    """The old daemon has no launcher yet, so its launcher and keepers run today's code."""
    installed = box.root / "installed"
    box.start_daemon(env=releases.unpack(version, installed))
    sva = box.client()
    sva.status()
    assert not named("sva-launcher")
    upgrade_in_place(installed)

    short = sva.run("echo short; exit 3", wait=None)
    assert (short.exit_code, short.tail) == (3, "short\n")
    long = sva.start(f"echo before; {gate}; echo after; exit 7")
    printed(long, "before")
    assert named("sva-launcher")
    assert any(str(installed) in word for word in psutil.Process(keeper_of(long)).cmdline())

    take_over(box)
    gate.open()
    long = sva.wait(long.id)
    assert (long.exit_code, long.tail) == (7, "before\nafter\n")


def test_an_old_daemon_finds_the_modules_that_it_loads_on_first_use(box):
    installed = box.root / "installed"
    box.start_daemon(env=releases.unpack("0.2.0", installed))
    sva = box.client()
    sva.status()
    upgrade_in_place(installed)

    job = sva.run(r"printf '\e[2;3Hdrawn'", pty=True, wait=None)
    assert job.tail == "\n  drawn\n"
    assert sva.search(job.id, "dra.n").lines == ["drawn"]
