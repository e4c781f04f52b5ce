"""A daemon whose files are deleted under it."""

import signal
import sqlite3
import subprocess

import pytest

from tests.harness import alive, pause, printed, until


def delete(box, *patterns):
    for pattern in patterns:
        for path in box.home.glob(pattern):
            path.unlink()


def pause_between_commits(box):
    """Returns whether it did. A daemon that is stopped in a commit keeps the next one out."""
    pause(box.daemon.pid)
    try:
        with box.database() as db:
            db.executescript("PRAGMA busy_timeout = 0; BEGIN IMMEDIATE; ROLLBACK")
    except sqlite3.OperationalError:
        box.daemon.send_signal(signal.SIGCONT)
        return False
    return True


@pytest.mark.parametrize("name", ["daemon.lock", "control.sock", "events.sock", "sva.db"])
def test_a_daemon_stops_when_one_of_its_files_goes(box, sva, name):
    delete(box, name)
    assert box.daemon.wait(30) == 125
    assert f"{box.home / name} was deleted" in box.logs()


def test_a_deleted_home_fires_no_more_and_its_task_still_counts(box, sva, gate):
    sva.add_schedule("yearly", "0 3 1 1 *", "true")
    task = sva.start(f"echo started; {gate}")
    printed(task, "started")
    # The daemon removes some files itself as it stops, which `shutil.rmtree` does not allow for.
    subprocess.run(["rm", "-rf", box.home], check=True)
    assert box.daemon.wait(30) == 125

    assert box.cli("idle").returncode != 0
    fresh = box.client(autostart=True)
    assert fresh.schedules() == []
    assert (fresh.idle().idle, fresh.idle().running) == (False, 1)
    box.cli("shutdown")
    assert box.json("idle")["running"] == 1

    gate.open()
    until(lambda: not alive(task.pid))
    assert fresh.idle().idle


def test_a_daemon_that_wakes_without_its_lock_writes_nothing(box, sva, gate):
    """Its schedule is due and its job has ended, so it has every reason to write at once."""
    job = sva.start(f"{gate}; exit 7")
    sva.add_schedule("tick", "* * * * * *", "echo $SVA_JOB_ID >> ticks")
    until(lambda: pause_between_commits(box))
    delete(box, "*.lock", "*.sock")
    gate.open()
    successor = box.client(autostart=True)
    assert successor.wait(job.id).exit_code == 7
    until(lambda: len(successor.list()) >= 3)
    pid = successor.status().pid

    box.daemon.send_signal(signal.SIGCONT)
    assert box.daemon.wait(30) == 125
    assert box.client().status().pid == pid
    successor.remove_schedule("tick")
    firings = [successor.wait(each.id) for each in successor.list() if each.schedule]
    assert sorted((box.work / "ticks").read_text().split()) == sorted(each.id for each in firings)
    with box.database() as db:
        count, newest = db.execute("SELECT count(*), max(seq) FROM events").fetchone()
    assert count == newest == successor.status().seq
