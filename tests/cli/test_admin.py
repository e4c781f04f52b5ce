"""`sva idle`, `sva status` and `sva clean`."""

import json
from pathlib import Path

import pytest

from tests.harness import until


def test_idle_counts_with_and_without_a_daemon(box, gate):
    sva = box.serve(idle_grace=0)

    def idle(*arguments):
        result = box.cli("idle", *arguments)
        return result.returncode, result.stdout

    assert idle() == (0, "idle: 0 running\n")
    jobs = [sva.start(f"{gate}") for _ in range(2)]
    busy = f"busy: 2 running\n  2 jobs running: {jobs[0].id}, {jobs[1].id}\n"
    assert idle("--home", box.home, "--home", box.home) == (1, busy)
    box.stop_daemon()
    assert idle() == (1, busy)
    gate.open()
    until(lambda: all(Path(job.dir, "exit").exists() for job in jobs))
    assert idle() == (0, "idle: 0 running\n")
    assert idle("--home", box.home, "--home", "missing") == (125, "")
    assert idle("--home", "") == (125, "")
    assert not box.listening()


@pytest.mark.parametrize(("command", "code"), [("status", 125), ("idle", 125), ("shutdown", 0)])
def test_some_commands_never_start_a_daemon(box, command, code):
    assert box.cli(command).returncode == code
    assert not box.home.exists()


def test_status_names_the_daemon(box, sva):
    status = box.json("status")
    assert status["pid"] == box.daemon.pid
    assert status["endpoints"]["events"] == f"ipc://{box.home}/events.sock"
    assert status["store_id"] in box.cli("status").stdout


def test_clean_has_a_dry_run_and_events_start_at_what_is_left(box, sva):
    old = sva.run("echo old")
    sva.ack(old.id)
    assert old.id in box.cli("clean", "--dry-run", "--retention", "0s").stdout
    assert Path(old.dir).exists()
    assert "Removed the files of 1 job " in box.cli("clean", "--retention", "0s").stdout
    assert not Path(old.dir).exists()
    new = sva.run("true")
    lines = box.cli("events", "--json", "--no-follow").stdout.splitlines()
    assert {json.loads(line)["job"]["id"] for line in lines} == {new.id}
