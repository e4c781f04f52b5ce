"""`sva wait`, `sva pickup` and `sva ready`."""

import os
import sys
from pathlib import Path

from tests.harness import kill, printed, until


def test_a_test_run_comes_back_through_pickup_after_the_daemon_is_killed(box, gate):
    Path("test_suite.py").write_text(
        "import os\n"
        "def test_first(): os.system('echo ran >> witness')\n"
        f"def test_second(): assert os.system('{gate}') == 1\n"
    )
    box.cli("start", "--key", "suite", "--", sys.executable, "-m", "pytest", "-q")
    until(Path("witness").exists)
    kill(box.json("status")["pid"])
    gate.open()
    result = box.cli("pickup", "--wait", "1m", "suite")
    assert result.returncode == 1
    assert "1 failed, 1 passed" in result.stdout
    assert (Path("witness").read_text(), box.json("inbox")) == ("ran\n", [])


def test_wait_acknowledges_only_its_owners_result(box, sva):
    job_id = box.cli("start", "--owner", "theirs", "echo hello").stdout.strip()
    assert box.cli("wait", job_id).stdout == "hello\n"
    assert [job["id"] for job in box.json("inbox", "--owner", "theirs", "--wait")] == [job_id]
    assert box.cli("ack", job_id, env=os.environ | {"SVA_OWNER": "theirs"}).returncode == 0
    assert "is empty" in box.cli("inbox", "--owner", "theirs").stderr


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
