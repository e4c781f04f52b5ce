"""What a new daemon makes of each state that a crash can leave."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from supervisord_agent_client import Client
from tests.harness import alive, keeper_of, kill, named, pause, until

WITNESS = "echo ran >> witness; exit 3"


@pytest.fixture
def unclaimed(box, sva):
    """A job that was handed to a stopped keeper, which has not claimed it, and that keeper."""
    keeper = int(sva.run("echo $PPID").tail)
    pause(keeper)
    job = sva.run(WITNESS, wait=0.05)
    assert Path(job.dir, ".start").exists()
    return job, keeper


def pretend_reboot(box):
    with box.database() as db:
        db.execute("UPDATE jobs SET boot_id = 'an earlier boot' WHERE state = 'running'")


def test_an_unclaimed_job_is_handed_out_again_and_the_late_keeper_loses(box, sva, unclaimed):
    job, late_keeper = unclaimed
    box.stop_daemon()
    assert box.cli("idle").returncode == 1
    box.start_daemon()
    assert sva.wait(job.id).exit_code == 3
    os.kill(late_keeper, signal.SIGCONT)
    until(lambda: not alive(late_keeper))
    assert Path("witness").read_text() == "ran\n"


def test_a_keeper_that_dies_before_its_claim_costs_nothing(sva, unclaimed):
    job, keeper = unclaimed
    kill(keeper)
    assert sva.wait(job.id).exit_code == 3
    assert Path("witness").read_text() == "ran\n"


def test_cancel_before_the_claim_means_it_never_runs(sva, unclaimed):
    job, keeper = unclaimed
    job = sva.cancel(job.id)
    assert (job.state, job.exit_code, job.started_at) == ("cancelled", None, None)
    os.kill(keeper, signal.SIGCONT)
    until(lambda: not alive(keeper))
    assert not Path("witness").exists()


def test_a_start_file_from_an_earlier_boot_is_lost_not_run(box, sva, unclaimed):
    job, keeper = unclaimed
    box.stop_daemon()
    kill(keeper)
    pretend_reboot(box)
    assert box.cli("idle").returncode == 0
    box.start_daemon()
    job = sva.wait(job.id)
    assert job.state == "lost"
    assert "restarted" in job.reason
    assert not Path("witness").exists()
    assert not Path(job.dir, ".start").exists()


def test_a_dead_jobs_marker_does_not_condemn_whoever_has_its_pid_now(box, sva):
    job = sva.start("exec sleep 99")
    box.stop_daemon()
    kill(keeper_of(job))
    kill(job.pid)
    with subprocess.Popen(["sleep", "99"], start_new_session=True) as unrelated:
        try:
            marker = Path(job.dir, ".running")
            details = json.loads(marker.read_text().splitlines()[1])
            details["start_ticks"] -= 1  # In case both started within one tick.
            marker.write_text(f"{unrelated.pid}\n{json.dumps(details)}\n")
            assert box.json("idle")["running"] == 0
            box.start_daemon()
            assert sva.wait(job.id).state == "lost"
            assert sva.cancel(job.id).state == "lost"
            assert unrelated.poll() is None
        finally:
            unrelated.kill()


@pytest.mark.parametrize("content", ["", "0\n", '0\n{"why": "exi', "0\n[]\n", "\0" * 200])
def test_an_exit_that_does_not_parse_is_not_believed(box, sva, gate, content):
    job = sva.start(f"{gate}")
    box.stop_daemon()
    gate.open()
    until(lambda: not named("sva-keeper"))
    Path(job.dir, "exit").write_text(content)
    box.start_daemon()
    assert (sva.wait(job.id).state, sva.get(job.id).exit_code) == ("lost", None)


def test_a_stopped_keeper_delays_only_its_own_job(box, sva, gate):
    job = sva.start(f"{gate}; exit 8")
    keeper = keeper_of(job)
    pause(keeper)
    box.restart_daemon()
    gate.open()
    assert sva.run("true").ok
    assert sva.get(job.id).state == "running"
    os.kill(keeper, signal.SIGCONT)
    assert sva.wait(job.id).exit_code == 8


def test_a_killed_launcher_is_replaced(sva):
    holder = sva.start("sleep 99")
    (launcher,) = named("sva-launcher")
    kill(launcher.pid)
    assert sva.run("echo again").tail == "again\n"
    assert alive(holder.pid)


def test_a_job_that_a_new_database_does_not_know_keeps_the_box_busy(box, sva, gate):
    sva.start(f"{gate}")
    box.stop_daemon(signal.SIGTERM)
    for path in box.home.glob("sva.db*"):
        path.unlink()
    box.start_daemon()
    assert (sva.idle().idle, sva.idle().running) == (False, 1)
    gate.open()
    until(lambda: sva.idle().idle)


def test_a_used_folder_that_a_power_cut_left_as_the_spare_is_not_reused(box, sva):
    old = sva.run("echo a long line from an earlier job")
    box.stop_daemon()
    shutil.copytree(old.dir, box.home / "spare", dirs_exist_ok=True)
    box.start_daemon()
    assert sva.run("echo new").tail == "new\n"


def test_a_home_can_be_moved(box, sva):
    job = sva.run("echo kept")
    box.stop_daemon(signal.SIGTERM)
    box.home = box.home.rename(box.root / "moved")
    with Client(home=box.home) as moved:
        assert moved.get(job.id).tail == "kept\n"
        assert moved.get(job.id).dir == str(box.home / "jobs" / job.id)


def test_a_secret_that_a_crash_left_in_the_log_goes_with_the_next_daemon(box, sva):
    log = box.home / "sva.db-wal"
    with box.database() as reader:  # While it reads, the log cannot be emptied.
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM jobs").fetchall()
        sva.cancel(sva.start("true", delay="1h", env={"TOKEN": "hunter2"}).id)
        box.stop_daemon()
        reader.rollback()
        assert b"hunter2" in log.read_bytes()
        box.start_daemon()
        assert b"hunter2" not in log.read_bytes() + (box.home / "sva.db").read_bytes()
