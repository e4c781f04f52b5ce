"""The command line, as people and programs use it."""

import json
import os
import pty
import signal
import sys
from pathlib import Path

import pytest

from tests.harness import alive, keeper_of, kill, printed, until


def test_run_streams_the_output_and_exits_with_the_jobs_code(box, gate):
    running = box.popen("run", "--", f"echo first; {gate}; echo second; exit 7")
    assert running.stdout.readline() == "first\n"
    gate.open()
    assert (*running.communicate(), running.returncode) == ("second\n", "", 7)
    assert box.json("inbox") == []


def test_a_command_is_a_script_an_argv_or_stdin(box, sva):
    assert box.cli("run", "echo $((1 + 1))").stdout == "2\n"
    assert box.cli("run", "printf", "%s|", "$HOME", "--json").stdout == "$HOME|--json|"
    assert box.cli("run", "-", input="echo piped\n").stdout == "piped\n"


def test_options_reach_the_job(box, sva):
    flags = ["--key", "k", "--name", "n", "--cwd", "/", "--timeout", "1h30m", "--owner", "me"]
    job = box.json("run", *flags, "--env", "A=b=c", "--label", "x=y", "--unique", "echo $A $PWD")
    expected = {"key": "k", "name": "n", "timeout": 5400, "owner": "me", "labels": {"x": "y"}}
    assert job | expected == job
    assert job["tail"] == "b=c /\n"
    apart = box.cli("run", "--stderr", "separate", "echo out; echo err >&2")
    assert (apart.stdout, apart.stderr) == ("out\n", "err\n")


def test_exit_codes_say_how_it_went(box, sva):
    assert box.cli("run", "--timeout", "0.1", "sleep 99").returncode == 124
    still_going = box.cli("run", "--wait", "0.1", "--name", "long", "sleep 99")
    assert still_going.returncode == 75
    assert f"sva cancel {sva.get('long').id}" in still_going.stderr
    assert box.cli("wait", "--wait", "0", "long").returncode == 75
    assert "cancelled" in box.cli("cancel", "long").stdout
    assert box.cli("wait", "long").returncode == 130
    assert box.cli("pickup", "unused").returncode == 66
    lost = sva.start("sleep 99")
    kill(keeper_of(lost))
    assert box.cli("wait", lost.id).returncode == 125


def test_hints_repeat_the_flags_that_reach_the_job(box, sva):
    flags = ["--home", box.home, "--owner", "my chat"]
    where = f"--home {box.home} --owner 'my chat'"
    asking = box.popen("run", *flags, "--stdin", "read answer")
    prompted = next(line for line in asking.stderr if line.strip())
    (job,) = sva.list(all_owners=True)
    assert f"`sva attach {where} {job.id}`" in prompted
    asking.send_signal(signal.SIGINT)
    assert f"`sva cancel {where} {job.id}`" in asking.stderr.read()
    nowhere = box.root / "nowhere"
    assert f"`sva daemon --home {nowhere} --detach`" in box.cli("status", "--home", nowhere).stderr


def test_ctrl_c_ends_only_the_wait(box, sva, gate):
    running = box.popen("run", f"echo up; {gate}; exit 3")
    assert running.stdout.readline() == "up\n"
    running.send_signal(signal.SIGINT)
    (job,) = sva.list()
    assert f"sva cancel {job.id}" in running.communicate()[1]
    assert (running.returncode, alive(job.pid)) == (75, True)
    gate.open()
    assert [each.exit_code for each in sva.inbox(wait=None)] == [3]


def test_ctrl_c_in_the_middle_of_the_output_is_no_success(box, sva):
    running = box.popen("run", "seq 1000000")
    assert running.stdout.readline() == "1\n"
    job = sva.wait(sva.list()[0].id)
    running.send_signal(signal.SIGINT)
    assert job.id in running.communicate()[1]
    assert running.returncode == 75
    assert [each.id for each in sva.inbox(wait=None)] == [job.id]


def test_a_job_that_ends_after_the_wait_but_is_reported_ended_is_printed_whole(box, sva):
    first, second = box.gate("first"), box.gate("second")
    script = f"seq 50000; {first}; seq 50000; echo more; {second}; echo LAST"
    job = sva.start(script, key="k")
    printed(job, "50000")
    running = box.popen("run", "--key", "k", "--wait", "0", script)
    assert running.stdout.readline() == "1\n"  # It is now stuck on our full pipe.
    first.open(), second.open()
    sva.wait(job.id)
    assert running.stdout.read().endswith("LAST\n")
    assert running.wait() == 0


def test_a_failed_write_is_svas_error_not_the_jobs(box, sva):
    with open("/dev/full", "w") as full:
        running = box.popen("run", "echo hi", stdout=full)
    assert running.communicate()[1].count("\n") == 1
    assert running.returncode == 125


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


def test_list_and_events_show_every_owner_unless_one_is_named(box, sva):
    mine, theirs = sva.run("true"), sva.for_owner("theirs").run("false")
    assert [job["id"] for job in box.json("list")] == [theirs.id, mine.id]
    assert [job["id"] for job in box.json("list", "--owner", "default")] == [mine.id]
    assert [job["id"] for job in box.json("list", "--state", "failed")] == [theirs.id]
    lines = box.cli("events", "--json", "--no-follow", "--since", 1).stdout.splitlines()
    assert [json.loads(line)["seq"] for line in lines] == [2, 3, 4]
    assert box.cli("events", "--no-follow", "--owner", "theirs").stdout.count("\n") == 2


def test_what_users_wrote_stays_text_on_a_terminal(box, sva):
    command = "echo '[red]x[/]' $'\\e]0;title\\a' # \x1b[2J\nsecond line"
    job = sva.run(command, name="[bold]", labels={"k": "\x1b[2J"})
    for arguments in (["list"], ["show", job.id], ["events", "--no-follow"]):
        text = box.cli(*arguments).stdout
        assert "\x1b" not in text
        assert "[red]x[/]" in text
        assert r"\x1b[2J\nsecond line" in text


def test_a_table_fits_a_narrow_terminal_and_keeps_ids_whole(box, sva):
    job = sva.for_owner("owner" * 10).run(f"true {'long ' * 100}", name="name" * 10)
    screen, terminal = pty.openpty()
    narrow = os.environ | {"COLUMNS": "80", "NO_COLOR": "1", "TERM": "xterm"}
    assert box.popen("list", stdout=terminal, env=narrow).wait() == 0
    _, row = os.read(screen, 4096).decode().splitlines()
    os.close(screen), os.close(terminal)
    assert row.split()[:3] == [job.id, "succeeded", "0"]
    assert "true long" in row
    assert len(row) <= 80


def test_logs_prints_raw_bytes_and_can_tail_grep_and_follow(box, sva, gate):
    job = sva.run(r"printf '\377\e[1m\n'; seq 100000")
    assert box.cli("logs", job.id, text=False).stdout.startswith(b"\xff\x1b[1m\n1\n2\n")
    for count in (0, 1, 30_000):
        expected = "".join(f"{n}\n" for n in range(100_001 - count, 100_001))
        assert box.cli("logs", "--tail", count, job.id).stdout == expected
    assert box.cli("logs", "--grep", "^9999[89]$", job.id).stdout == "99998\n99999\n"
    live = sva.start(f"printf 'a\\nb'; {gate}; echo c")
    printed(live, "b")
    assert box.cli("logs", "--tail", 5, live.id).stdout == "a\nb"
    following = box.popen("logs", "-f", "--tail", 1, live.id)
    assert following.stdout.read(1) == "b"
    gate.open()
    assert following.stdout.read() == "c\n"


def test_logs_says_where_bytes_were_dropped(box):
    job = box.serve(max_output="64KiB").run("seq 100000")
    result = box.cli("logs", job.id)
    assert "dropped here" in result.stderr
    assert (result.stdout[:4], result.stdout[-7:]) == ("1\n2\n", "100000\n")
    assert "\0" not in result.stdout


def test_signal_and_cancel(box, sva):
    a, b, c = (sva.start("exec sleep 99") for _ in range(3))
    assert box.cli("cancel", a.id, "typo").returncode == 125
    assert box.cli("signal", a.id, "hup").returncode == 0
    assert sva.wait(a.id).signal == signal.SIGHUP
    lines = box.cli("cancel", "--json", b.id, c.id).stdout.splitlines()
    assert [json.loads(line)["state"] for line in lines] == ["cancelled"] * 2


def test_idle_counts_with_and_without_a_daemon(box, gate):
    sva = box.serve(idle_grace=0)

    def idle(*arguments):
        result = box.cli("idle", *arguments)
        return result.returncode, result.stdout

    assert idle() == (0, "idle: 0 running\n")
    jobs = [sva.start(f"{gate}") for _ in range(2)]
    assert idle("--home", box.home, "--home", box.home) == (1, "busy: 2 running\n")
    box.stop_daemon()
    assert idle() == (1, "busy: 2 running\n")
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


def test_errors_are_json_for_programs_and_one_line_for_people(box, sva):
    for arguments, code, cause in [
        (["show", "nope"], "not_found", "nope"),
        (["run", "--timeout", "-5", "true"], "invalid", "--timeout"),
        (["run", "--env", "A", "true"], "invalid", "NAME=VALUE"),
        (["start", "--bogus", "true"], "invalid", "--bogus"),
        (["start", ""], "invalid", "empty"),
    ]:
        error = box.json(*arguments)["error"]
        assert error["code"] == code
        assert cause in error["message"]
        result = box.cli(*arguments)
        assert (result.returncode, result.stdout) == (125, "")
        assert result.stderr == f"sva: {error['message']}\n"
