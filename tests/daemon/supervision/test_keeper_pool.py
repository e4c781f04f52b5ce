"""Reused keepers, and jobs for which none can be had. tests/faults has the shortages that pass."""

import asyncio
import os
import shutil
import socket
import sysconfig
import venv
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

import supervisord_agent
from supervisord_agent.daemon.supervision.keeper_pool import KeeperLink
from supervisord_agent.daemon.supervision.live_job import LiveJob
from supervisord_agent.keeper import protocol
from supervisord_agent_client import Job
from tests import harness


def install(box, *, symlinks=True):
    """A venv with its own copy of the package. Returns the venv and the package."""
    root = box.root / "venv"
    venv.create(root, symlinks=symlinks)
    packages = next(root.glob("lib/*/site-packages"))
    shutil.copytree(Path(supervisord_agent.__file__).parent, packages / "supervisord_agent")
    ours = sysconfig.get_path("purelib")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({ours!r})\n")
    return root, packages / "supervisord_agent"


def serve_from(box, root):
    with mock.patch.object(harness, "SVA", [str(root / "bin/python"), *harness.SVA[1:]]):
        box.start_daemon(env={"PYTHONPATH": ""})
    return box.client()


def test_a_daemon_loads_none_of_its_code_after_its_start(box):
    root, _ = install(box)
    sva = serve_from(box, root)
    shutil.rmtree(root)
    for _ in range(2):  # The first helpers, and then those that replace them.
        job = sva.run(r"printf '\e[2;3Hdrawn'", pty=True, wait=None)
        assert job.tail == "\n  drawn\n"
        assert sva.search(job.id, "dra.n").lines == ["drawn"]
        for name in ("sva-launcher", "sva-keeper", "sva-render"):
            (helper,) = harness.named(name)
            harness.kill(helper.pid)


def test_without_its_python_a_daemon_fails_jobs_with_the_cause(box):
    installed, _ = install(box, symlinks=False)
    sva = serve_from(box, installed)
    installed.rename(box.root / "gone")
    for job in [sva.run("touch ran", wait=0.01) for _ in range(5)]:
        job = sva.wait(job.id, 30)
        assert (job.state, job.exit_code, job.started_at) == ("failed", None, None)
        assert "bin/python" in job.reason
        assert "No such file" in job.reason
        assert Path(job.dir, "exit").read_text().startswith("-\n")
        assert list(Path(job.dir).glob(".*")) == []  # A start file holds secrets.
    (failed,) = (each for each in box.json("doctor")["checks"] if each["status"] == "fail")
    assert "bin/python" in failed["detail"]

    (box.root / "gone").rename(installed)
    assert sva.run("true", wait=None).ok
    assert (box.json("doctor")["ok"], os.listdir()) == (True, [])


def test_a_few_kills_in_a_row_do_not_fail_a_job_with_a_short_time_limit(box):
    root, package = install(box)
    launcher = package / "keeper/launcher.py"
    (kills := box.root / "kills").mkdir()
    launcher.write_text(
        f"import os\nif len(os.listdir({str(kills)!r})) < 4:\n"
        f"    os.mkdir(f'{kills}/{{os.getpid()}}')\n    os.kill(os.getpid(), 9)\n"
        + launcher.read_text()
    )
    job = serve_from(box, root).run("sleep 99", timeout=0.01, wait=None)
    assert (job.state, len(os.listdir(kills))) == ("timed_out", 4)


@pytest.mark.parametrize(("number", "state"), [("EAGAIN", "succeeded"), ("EPERM", "failed")])
def test_a_failed_fork_is_waited_out_by_its_errno_and_not_by_its_words(box, number, state):
    root, package = install(box)
    launcher = package / "keeper/launcher.py"
    launcher.write_text(
        "import errno, os\nfailures, real_fork = iter(range(6)), os.fork\n"
        f"def fork():\n    for _ in failures:\n        raise OSError(errno.{number}, 'Nein')\n"
        "    return real_fork()\nos.fork = fork\n" + launcher.read_text()
    )
    assert serve_from(box, root).run("true", wait=None).state == state


def test_a_launcher_that_exits_fails_jobs_and_leaves_its_cause_in_the_log(box):
    root, package = install(box)
    (package / "keeper/launcher.py").write_text("raise SystemExit('No space left on device')")
    job = serve_from(box, root).run("true", wait=None)
    assert (job.state, "exited with 1. See daemon.log" in job.reason) == ("failed", True)
    assert "No space left on device" in (box.home / "daemon.log").read_text()


@pytest.mark.parametrize("error", ["OSError(errno.ENFILE, 'Nein')", "MemoryError"])
def test_a_shortage_that_ends_the_launcher_as_it_starts_is_waited_out(box, error):
    root, package = install(box)
    launcher = package / "keeper/launcher.py"
    (deaths := box.root / "deaths").mkdir()
    launcher.write_text(
        f"import errno, os\nif len(os.listdir({str(deaths)!r})) < 6:\n"
        f"    os.mkdir(f'{deaths}/{{os.getpid()}}')\n    raise {error}\n" + launcher.read_text()
    )
    assert serve_from(box, root).run("true", wait=None).ok


async def test_a_reused_keepers_late_word_on_its_last_job_does_not_hide_the_next_ones_output():
    ours, keeper = socket.socketpair(type=socket.SOCK_SEQPACKET)
    fields = dict.fromkeys(("id", "key", "owner", "command", "cwd", "created_at", "dir"), "next")
    live = LiveJob("/nowhere", None, Job(**fields, state="running"))
    with keeper, closing(KeeperLink(ours)) as link:
        protocol.send(keeper, "output", stream="output", size=1 << 20)
        protocol.send(keeper, "running", pid=1)
        following = asyncio.create_task(live.follow(link, None))
        while live.pid is None:
            await live.changed
        live.watch("output", 0)
        assert protocol.receive(keeper) == {"type": "watch", "stream": "output", "offset": 0}
    assert await following is None
