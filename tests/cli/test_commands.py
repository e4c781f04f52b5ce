"""Services, queues, retries, schedules and result files, from the command line."""

import hashlib
import json
import sys
from pathlib import Path

from tests.harness import printed


def test_a_server_is_started_awaited_shown_and_restarted(box, sva):
    server = [sys.executable, "-u", "-m", "http.server", "--bind", "127.0.0.1", "0"]
    first = box.json("start", "--service", "--name", "web", "--", *server)
    assert box.cli("ready", "web", "--log", "Serving HTTP").returncode == 0
    (port,) = sva.get("web").usage.ports
    assert "service, ready" in (listed := box.cli("list").stdout)
    assert f"MiB, port {port}" in listed
    assert f"port {port}" in box.cli("show", "web").stdout
    second = sva.get(box.cli("restart", "web").stdout.strip())
    assert (second.previous_id, sva.get(first["id"]).state) == (first["id"], "cancelled")
    gave_up = box.cli("ready", "web", "--log", "never", "--fail", "Serving")
    assert gave_up.returncode == 1
    assert ("Serving HTTP" in gave_up.stdout, f"{second.id} (running)" in gave_up.stderr) == (
        True,
        True,
    )


def test_a_paused_queue_holds_jobs_that_say_what_they_wait_for(box):
    box.config.write_text("[queues.heavy]\nslots = 1\n")
    box.start_daemon()
    sva = box.client()
    assert box.cli("queue", "pause", "heavy").stdout.split()[5:7] == ["heavy", "paused"]
    first, second = sva.run("true", name="a"), sva.start("false", queue="heavy")
    flags = ["--queue", "heavy", "--priority", "-3", "--after", "a", "--after", second.id]
    running = box.popen("run", *flags, "true")
    assert "is waiting for" in running.stderr.readline()
    job = sva.list()[0]
    assert (job.priority, job.after) == (-3, [first.id, second.id])
    assert f"waiting for {sva.get(second.id).waiting_for}" in box.cli("list").stdout
    assert {each["name"]: each["queued"] for each in box.json("queue")}["heavy"] == 2
    box.cli("queue", "resume", "heavy")
    assert "skipped" in running.stderr.read()
    assert running.wait() == 125


def test_run_streams_every_attempt_and_logs_keeps_them_apart(box, sva):
    script = "echo >> tries; n=$(wc -l < tries); echo try $n; [ $n = 3 ]"
    result = box.cli("run", "--name", "n", "--retries", 5, "--retry-delay", 0, script)
    assert (result.returncode, result.stdout) == (0, "try 1\ntry 2\ntry 3\n")
    assert "attempt 2 starts here" in result.stderr
    assert box.cli("logs", "n").stdout == "try 3\n"
    assert box.cli("logs", "--attempt", 2, "--tail", 1, "n").stdout == "try 2\n"
    assert box.cli("logs", "--attempt", 4, "n").returncode == 125


def test_numbers_and_sizes_are_checked_by_their_flags_name(box, sva):
    for flag, value in (("--memory", "lots"), ("--cpu", "2s"), ("--retries", "1.5")):
        assert flag in box.json("start", flag, value, "true")["error"]["message"]
    assert "unit" in box.json("clean", "--retention", "7")["error"]["message"]
    assert sva.list() == []


def test_a_schedule_is_added_listed_and_removed(box, sva):
    flags = ["--timezone", "Asia/Tokyo", "--timeout", "5m"]
    added = box.cli("schedule", "add", "yearly", "0 9 1 1 *", *flags, "--", "ls", "-l")
    assert "-01-01 00:00:00 UTC" in added.stdout
    (schedule,) = box.json("schedule")
    assert (schedule["command"], schedule["timezone"]) == ("ls -l", "Asia/Tokyo")
    assert "0 9 1 1 *" in box.cli("schedule", "list").stdout
    assert box.cli("schedule", "remove", "yearly").returncode == 0
    assert sva.schedules() == []


def test_result_files_are_shown_and_downloaded_inside_the_folder(box, sva):
    script = "mkdir a b; echo 1 > a/x; echo 2 > b/x; echo 3 > ../outside"
    result = box.cli(
        "run", "--name", "n", "--artifacts", "*/x", "--artifacts", "../outside", script
    )
    assert "3 result files" in result.stderr
    digest = hashlib.sha256(b"1\n").hexdigest()
    assert f"a/x  2 B  sha256 {digest}" in box.cli("show", "n").stdout
    copies = box.json("download", "n", "--to", "deep/copies")
    assert all(Path(copy).resolve().is_relative_to(box.work / "deep/copies") for copy in copies)
    assert sorted(Path(copy).read_text() for copy in copies) == ["1\n", "2\n", "3\n"]
    assert box.cli("download", "n", "b/x", "--to", "one").stdout == "one\n"
    assert Path("one").read_text() == "2\n"


def test_clean_can_rehearse_and_events_start_at_what_is_left(box, sva):
    old = sva.run("echo old")
    sva.ack(old.id)
    assert old.id in box.cli("clean", "--dry-run", "--retention", "0s").stdout
    assert Path(old.dir).exists()
    assert "Removed the files of 1 job " in box.cli("clean", "--retention", "0s").stdout
    assert not Path(old.dir).exists()
    new = sva.run("true")
    lines = box.cli("events", "--json", "--no-follow").stdout.splitlines()
    assert {json.loads(line)["job"]["id"] for line in lines} == {new.id}


def test_wait_keeps_one_status_line_on_a_terminal_and_removes_it(sva, gate, terminal):
    job = sva.start(f"printf 'step one \\e]0;TITLE\\a%0300d\\n' 0; {gate}; echo end", name="build")
    printed(job, "step one")
    terminal.run("wait", "build")
    terminal.shows("build running", "% CPU", "step one")
    assert terminal.text.count("running") == 1
    assert terminal.text.strip().count("\n") == 0
    gate.open()
    assert terminal.exit_code() == 0
    terminal.shows("end\nsva: job", without="build running")
    assert b"TITLE" not in terminal.received
