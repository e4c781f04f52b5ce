"""The rig behaves as a container does, so that what is tested on it means something."""

import subprocess
from pathlib import Path

import psutil
import pytest

from supervisord_agent.system.linux import become_subreaper
from tests.boxes.bare import ENVIRONMENT, WORK
from tests.harness import alive, until
from tests.needs import require

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_an_exec_has_our_stdin_and_the_images_environment_directory_and_files(bare):
    box = bare()
    assert box.run("env").stdout.split() == [f"{name}={text}" for name, text in ENVIRONMENT.items()]
    assert box.sh("pwd; cat /proc/1/comm") == f"{WORK}\nsleep\n"
    done = box.run("sh", "-c", "tee file; touch /opt/sva/x || exit 7", input="text")
    assert (done.returncode, done.stdout, box.path("file").read_text()) == (7, "text", "text")


@pytest.mark.parametrize("use_cgroup", [True, False])
def test_a_frozen_box_does_nothing_until_it_is_thawed(bare, use_cgroup):
    box = bare(daemon=[], use_cgroup=use_cgroup)
    box.sh("sva start --key ticks -- 'until [ -e go ]; do echo >> ticks; sleep 0.01; done'")
    with subprocess.Popen([*box.exec_argv, "sh", "-c", "touch began; exec sva wait --all"]) as wait:
        until(lambda: box.path("ticks").exists() and box.path("began").exists())
        box.freeze(refuse=True)
        try:
            ticks = box.path("ticks").read_text()
            box.path("go").touch()
            assert "paused" in box.run("true").stderr
            with pytest.raises(subprocess.TimeoutExpired):
                wait.wait(0.5)
            assert box.path("ticks").read_text() == ticks
        finally:
            box.thaw()
        assert wait.wait(30) == 0


def test_an_exec_hangs_in_a_frozen_cgroup_and_runs_after_the_thaw(bare):
    box = bare()
    require((box.folder / "cgroup").exists(), "cgroup v2")
    box.freeze()
    with subprocess.Popen([*box.exec_argv, "true"]) as waiting:
        try:
            with pytest.raises(subprocess.TimeoutExpired):
                box.sh("true", timeout=0.5)
            assert waiting.poll() is None
        finally:
            box.thaw()
        assert waiting.wait(30) == 0


@pytest.mark.parametrize("use_cgroup", [True, False])
def test_a_stop_leaves_only_the_files_even_after_a_cut_exec_and_a_freeze(bare, use_cgroup):
    become_subreaper()
    box = bare(use_cgroup=use_cgroup)
    box.sh("sva run --key once -- 'echo ran >> runs'; sva start -- 'sleep 999'")
    with subprocess.Popen([*box.exec_argv, "sh", "-c", "touch began; exec sleep 999"]) as cut:
        until(box.path("began").exists)
        cut.kill()
    box.freeze()
    processes, cgroup = box.processes(), (box.folder / "cgroup").resolve()
    assert box.pid_one in processes
    box.stop()
    assert not [each for each in processes if alive(each.pid)]
    assert not cgroup.exists()
    mounts = [Path(each.mountpoint) for each in psutil.disk_partitions(all=True)]
    assert not [each for each in mounts if each.is_relative_to(box.folder)]
    assert "not running" in box.run("true").stderr

    assert bare().sh("sva run --key once -- 'echo ran >> runs'; cat runs") == "ran\n"
