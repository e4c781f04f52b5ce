"""A directory on a mount that hangs costs only those who name it."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from supervisord_agent_client import Client, DuplicateJob, Invalid
from tests.faults.hung_mount import HangingMount
from tests.harness import alive, named, until


@pytest.fixture
def mount(box):
    mount = HangingMount(box)
    mount.start_daemon()
    assert box.client().run("true", wait=None).ok
    mount.mount()  # After the daemon has read the mount table.
    yield mount
    mount.recover()


def test_a_directory_on_a_mount_that_answers_is_like_any_other(box, mount, gate):
    sva = box.client()
    assert not named("sva-lookup")
    os.symlink(mount.path / "dir", "alias")
    job = sva.start(f"{gate}; pwd -P", cwd="alias", key="k")
    assert sva.start(f"{gate}; pwd -P", cwd=mount.path / "dir", key="k").id == job.id
    with pytest.raises(DuplicateJob, match=job.id):
        sva.start(f"{gate}; pwd -P", cwd=mount.path / "dir/dir/..", unique=True)
    with pytest.raises(Invalid, match="No such file"):
        sva.start("true", cwd=mount.path / "missing")
    gate.open()
    assert sva.wait(job.id).tail == f"{mount.path}/dir\n"
    assert sva.wait(sva.restart(job.id).id).ok
    assert sva.run("true", cwd="alias", delay=0.01, wait=None).ok


def test_only_those_who_name_a_hung_mount_get_an_error(box, mount, gate):
    sva, there = box.client(), mount.path / "dir"
    os.symlink(there, "alias")
    done = sva.run("echo 1 > $SVA_ARTIFACTS/file", cwd=there, key="k", wait=None)
    result = Path(done.artifacts[0]["location"])
    result.unlink()
    result.symlink_to(there / "file")
    queued = sva.start("true", cwd=there, after=sva.start(f"{gate}").id)
    running = sva.start(f"cd /; : > {box.work}/left; {gate}", cwd=there, artifacts="*.log")
    until(Path("left").exists)
    sva.add_schedule("yearly", "@yearly", "true", cwd=there)
    mount.hang()
    with box.database() as db:
        db.execute("UPDATE schedules SET next_due = '2020-01-01T00:00:00.000000Z'")

    with ThreadPoolExecutor(100) as pool:
        places = [mount.path, "alias", *(mount.path / f"dir{n}" for n in range(60))]
        refused = [pool.submit(sva.start, "true", cwd=place) for place in places]
        refused += [pool.submit(sva.download, done.id, "file", f"copy{n}") for n in range(16)]
        refused += [pool.submit(sva.add_schedule, "new", "@yearly", "true", cwd=there)]
        refused += [pool.submit(sva.restart, done.id)]
        until(lambda: mount.unanswered)
        gate.open()
        assert sva.run("echo hi", wait=None).tail == "hi\n"
        assert sva.start("echo 1 > $SVA_ARTIFACTS/file", cwd=there, key="k").id == done.id
        assert not any(call.done() for call in refused)
    for call in refused:
        with pytest.raises(Invalid, match="a mount' has not answered"):
            call.result()
    for job in (sva.wait(queued.id), sva.wait("yearly")):
        assert (job.state, "has not answered" in job.reason) == ("failed", True)
    running = sva.wait(running.id)
    assert (running.state, "has not answered" in running.reason) == ("succeeded", True)
    assert len(mount.unanswered) == 1

    mount.recover()
    until(lambda: box.cli("run", "--cwd", there, "true").returncode == 0)


def test_result_files_that_lead_into_a_hung_mount_hold_up_nothing(box, mount):
    sva, daemon = box.client(), psutil.Process(box.daemon.pid)
    (box.work / "found.log").write_text("x")
    mount.hang()
    link = "ln -s '{}/dir{}' $SVA_ARTIFACTS/link; echo x > $SVA_ARTIFACTS/found.log"
    jobs = [sva.start(link.format(mount.path, n)) for n in range(10)]
    for pattern in ("**/found.log", "*/found.log", "*/*/x"):
        jobs += [sva.start("true", cwd=box.root, artifacts=[pattern, "work/*"]) for _ in range(4)]
    for job in jobs:
        ended = sva.wait(job.id)
        assert (ended.state, "has not answered" in ended.reason) == ("succeeded", True)
        assert any(f["path"].endswith("found.log") and f["sha256"] for f in ended.artifacts)
    assert len(mount.unanswered) == 1
    box.stop_daemon(signal.SIGKILL)
    assert not alive(daemon.pid)


def test_result_files_are_found_beside_a_mount_that_answers(box, mount):
    (box.work / "found.log").write_text("x")
    job = box.client().run("true", cwd=box.root, artifacts="*/found.log", wait=None)
    assert [(f["path"], bool(f["sha256"])) for f in job.artifacts] == [("work/found.log", True)]
    assert (job.reason, len(named("sva-lookup"))) == (None, 1)


def test_the_daemon_stops_and_is_replaced_while_a_lookup_hangs(box, mount):
    mount.hang()
    with ThreadPoolExecutor() as pool:
        with Client(autostart=False) as caller:
            pool.submit(caller.start, "true", cwd=mount.path / "dir")
            until(lambda: mount.unanswered)
        box.stop_daemon(signal.SIGTERM)
    assert box.daemon.returncode == 0
    mount.start_daemon()
    assert box.client().run("true", wait=None).ok


BUSY_WORKER = """
import asyncio, time
from supervisord_agent.daemon import directories, worker

async def main():
    busy = [asyncio.create_task(directories.worker.call(time.sleep, 99)) for _ in range(100)]
    print(await directories.why_unreachable(b"/usr"))

directories.mounts.remote = lambda: {b"/usr": 1}
worker.start_fork_server()
asyncio.run(main())
"""


def test_a_mount_is_not_blamed_for_a_worker_that_is_busy(box):
    assert subprocess.check_output([sys.executable, "-c", BUSY_WORKER], text=True) == "None\n"
