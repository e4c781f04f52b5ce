"""The daemon as a process: starting, refusing to, stopping and resting."""

import fcntl
import resource
import select
import shutil
import signal
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from supervisord_agent_client import Client, Invalid, StorageError, Unavailable
from tests.harness import alive, pause, until


def test_a_second_daemon_leaves_the_first_alone(box, sva):
    second = box.cli("daemon")
    assert second.returncode == 125
    assert "already serves" in second.stderr
    assert box.client().status().pid == box.daemon.pid


@pytest.mark.parametrize("flags", [[], ["--detach"]])
def test_a_daemon_starts_although_a_killed_ones_child_still_had_its_lock(box, sva, flags):
    box.stop_daemon()
    (box.home / "control.sock").unlink()
    # These are what a child has of its parent's, until it execs.
    with (box.home / "daemon.lock").open() as lock, socket.socket(socket.AF_UNIX) as control:
        fcntl.flock(lock, fcntl.LOCK_EX)
        control.bind(str(box.home / "control.sock"))
        control.listen()
        daemon = box.popen("daemon", *flags)
        until(lambda: select.select([control], [], [], 0)[0] or daemon.poll() is not None)
    assert box.client().run("echo served").tail == "served\n"


def test_shutdown_leaves_jobs_running(box, sva):
    job = sva.start("sleep 99")
    assert box.json("shutdown") == {"stopped": True, "pid": box.daemon.pid}
    assert (box.daemon.poll(), alive(job.pid)) == (0, True)
    assert box.json("shutdown")["stopped"] is False


def test_a_bad_setting_reaches_whoever_tried_to_start_the_daemon(box):
    box.configure(max_runing=3)
    with pytest.raises(Unavailable, match="unknown setting 'max_runing'"):
        box.client(autostart=True).idle()


def test_a_file_size_limit_too_small_for_the_keepers_code_is_named(box):
    limit = (256 << 10, 256 << 10)
    refused = box.cli(
        "run", "true", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    assert refused.returncode == 125
    assert "File too large" in refused.stderr
    assert "ulimit -f" in refused.stderr


@pytest.mark.parametrize("fault", ["newer", "corrupt"])
def test_a_database_that_cannot_be_used_is_named_and_not_touched(box, sva, fault):
    sva.run("true")
    box.stop_daemon(signal.SIGTERM)
    database = box.home / "sva.db"
    if fault == "newer":
        with closing(sqlite3.connect(database)) as db:
            db.execute("PRAGMA user_version = 999")
    else:
        database.write_bytes(b"not a database" * 1000)
    before = database.read_bytes()
    refused = box.cli("daemon")
    assert refused.returncode == 125
    assert ("schema version 999" if fault == "newer" else "not a database") in refused.stderr
    with pytest.raises(Unavailable, match=r"sva\.db"):
        box.client(autostart=True).idle()
    assert box.cli("idle").returncode == 125
    assert database.read_bytes() == before


def test_a_job_that_cannot_be_stored_is_refused_and_service_resumes(box, sva):
    sva.run("true")
    jobs = box.home / "jobs"
    shutil.rmtree(jobs)
    jobs.touch()
    with pytest.raises(StorageError, match="Not a directory"):
        sva.start("true", key="k")
    assert sva.pick_up("k") is None
    jobs.unlink()
    assert sva.run("true", key="k").ok


def test_a_home_too_long_for_a_socket_works(box, gate, monkeypatch):
    box.home = box.root / ("long path é " * 15)
    monkeypatch.setenv("SVA_HOME", str(box.home))
    sva = box.serve()
    alias = Path(sva.status().endpoints.events.removeprefix("ipc://")).parent
    box.cleanup.callback(alias.unlink)
    job = sva.start(f"{gate}; echo far")
    box.restart_daemon()
    gate.open()
    assert sva.wait(job.id).tail == "far\n"
    assert next(sva.events(since=0)).job.id == job.id


def test_a_shared_folder_is_not_taken_as_a_home(box):
    box.home.mkdir()
    box.home.chmod(0o1777)
    with pytest.raises(Unavailable, match="shared"):
        box.client(autostart=True).idle()
    assert list(box.home.iterdir()) == []
    with pytest.raises(Invalid, match="printable"):
        Client(home="line\nbreak")


def test_a_daemon_with_nothing_to_do_does_not_wake(box, sva):
    def switches():
        threads = psutil.Process(box.daemon.pid).threads()
        return sum(psutil.Process(thread.id).num_ctx_switches().voluntary for thread in threads)

    next(sva.events(since=0, owner=sva.run("echo hello").owner))
    sva.close()
    seen = []

    def quiet_for_two_seconds():
        seen.append(switches())
        return len(seen) > 200 and seen[-200] == seen[-1]

    until(quiet_for_two_seconds, seconds=15)


def test_idle_falls_back_to_the_files_when_the_daemon_is_frozen(box, sva):
    sva.start("sleep 99")
    pause(box.daemon.pid)
    try:
        assert box.json("idle")["running"] == 1
    finally:
        box.daemon.send_signal(signal.SIGCONT)


def test_idle_cannot_tell_when_the_files_disagree(box, sva):
    job = sva.start("sleep 99")
    box.stop_daemon()
    with box.database() as db:
        with db:
            db.execute("UPDATE jobs SET state = 'failed'")
        unsure = box.cli("idle")
        with db:
            db.execute("UPDATE jobs SET state = 'running'")
    assert unsure.returncode == 125
    assert job.id in unsure.stderr


def test_chores_are_done_while_jobs_start(box, sva):
    for _ in range(100):
        sva.run("true", wait=None)
    until((box.home / "spare").exists)
    # SQLite's own checkpoint would let the log reach 4 MB.
    assert (box.home / "sva.db-wal").stat().st_size < 2 << 20
