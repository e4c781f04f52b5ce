"""`sva run`."""

import signal

from tests.harness import alive, keeper_of, kill, printed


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


def test_run_streams_every_attempt_and_logs_keeps_them_apart(box, sva):
    script = "echo >> tries; n=$(wc -l < tries); echo try $n; [ $n = 3 ]"
    result = box.cli("run", "--name", "n", "--retries", 5, "--retry-delay", 0, script)
    assert (result.returncode, result.stdout) == (0, "try 1\ntry 2\ntry 3\n")
    assert "attempt 2 starts here" in result.stderr
    assert box.cli("logs", "n").stdout == "try 3\n"
    assert box.cli("logs", "--attempt", 2, "--tail", 1, "n").stdout == "try 2\n"
    assert box.cli("logs", "--attempt", 4, "n").returncode == 125
