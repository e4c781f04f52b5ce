"""`sva run` gets every byte however slowly it is read, and no reader misses output in silence."""

import os
import signal
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.keeper.capture import Capture
from tests.harness import pause, printed, until

FLOOD = "seq 400000"
WHOLE = "".join(f"{number}\n" for number in range(1, 400_001))


def held_up(sva, program="seq"):
    """The only job, once its program sleeps in a write and its output has stopped growing."""
    sizes = []

    def is_stuck():
        (job,) = sva.list() or [None]
        assert not (job and job.done), "the job did not wait for its reader"
        if job and job.pid:
            tree = [shell := psutil.Process(job.pid), *shell.children()]
            sleeps = any((p.name(), p.status()) == (program, "sleeping") for p in tree)
            sizes.append(job.output_bytes if sleeps else None)
        return sizes[-1:] not in ([], [None], [0]) and sizes[-20:] == sizes[-1:] * 20 and job

    return until(is_stuck)


@pytest.fixture
def sva(box):
    return box.serve(max_output="64KiB")


def test_a_dump_larger_than_max_output_arrives_whole_with_default_settings(box):
    sva, size = box.serve(), 300 << 20
    running = box.popen("run", f"head -c {size} /dev/zero", text=False)
    assert 200 << 20 < held_up(sva, "head").output_bytes < 260 << 20
    assert sum(map(len, iter(lambda: running.stdout.read(1 << 20), b""))) == size
    assert (running.stderr.read(), running.wait()) == (b"", 0)
    assert sva.list()[0].dropped_bytes > 0


@pytest.mark.parametrize("ending", ["read on", "new daemon", "cancel"])
def test_a_restart_policy_deletes_no_attempt_under_a_slow_reader(box, ending):
    sva = box.serve()
    # Each run lasts long enough to count as healthy, so the pauses stay short.
    script = "echo >> runs; head -c 200000 /dev/zero; sleep 0.1; test $(wc -l < runs) = 12"
    job = sva.start(script, name="a", service=True, restart="on-failure", retry_delay=0.01)
    chunks = sva.follow(job.id, attempt=1, pace=True)
    received = len(next(chunks))
    until(lambda: (now := sva.get(job.id)).attempt == 10 and now.state == "running")
    if ending == "new daemon":
        box.restart_daemon()
    assert sva.wait(job.id, wait=0.5).pid is None
    if ending == "cancel":
        assert sva.cancel(job.id).state == "cancelled"
    received += sum(map(len, chunks))
    assert sva.wait(job.id).ok == (ending != "cancel")
    assert received == 200_000 * len(Path("runs").read_text())


def test_the_job_waits_through_a_kill_of_the_daemon(box, sva):
    running = box.popen("run", FLOOD)
    held_up(sva)
    running.send_signal(signal.SIGSTOP)  # Or it would start a daemon before we do.
    box.restart_daemon()
    held_up(sva)
    running.send_signal(signal.SIGCONT)
    assert (running.communicate() == (WHOLE, ""), running.returncode) == (True, 0)


def test_no_byte_is_lost_to_ctrl_z_or_to_a_pipe_that_does_not_block(box, sva):
    unbuffered = os.environ | {"PYTHONUNBUFFERED": "1"}
    for blocks in (True, False):
        reading, writing = os.pipe()
        os.set_blocking(writing, blocks)
        running = box.popen("run", "--owner", blocks, FLOOD, stdout=writing, env=unbuffered)
        os.close(writing)
        held_up(sva.for_owner(str(blocks)))
        pause(running.pid)
        running.send_signal(signal.SIGCONT)
        with open(reading) as pipe:
            assert (pipe.read() == WHOLE, running.wait()) == (True, 0)


def test_each_stream_and_attempt_waits_and_so_does_a_terminal(box, sva):
    script = f"{FLOOD}; {FLOOD} >&2; [ -e again ] || {{ touch again; false; }}"
    running = box.popen("run", "--stderr", "separate", "--retries", 1, "--retry-delay", 0, script)
    held_up(sva)
    out, err = running.communicate()
    said = "sva: attempt 2 starts here.\n"
    assert (out == 2 * WHOLE, err.replace(said, "").startswith(2 * WHOLE)) == (True, True)
    assert running.returncode == 0

    sva = sva.for_owner("other")
    running = box.popen("run", "--owner", "other", "--pty", FLOOD)
    held_up(sva)
    assert (running.communicate() == (WHOLE, ""), running.returncode) == (True, 0)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_the_job_waits_only_while_its_reader_lives(box, sva, number):
    running = box.popen("run", FLOOD)
    job = held_up(sva)
    running.send_signal(number)
    assert sva.wait(job.id, 8).ok  # Sooner than a keeper would give up on a reader by itself.


def test_a_job_that_waits_can_be_cancelled_and_keeps_its_files_for_the_reader(box, sva):
    running = box.popen("run", FLOOD)
    job = sva.cancel(held_up(sva).id)
    assert sva.clean(retention=0).jobs == []
    assert running.communicate()[0] == WHOLE[: job.output_bytes]
    assert (running.returncode, sva.clean(retention=0).jobs) == (130, [job.id])


def test_a_reader_that_moves_on_after_the_last_output_makes_no_new_gap(tmp_path):
    """The job's exit record has the count by then."""
    folder = JobFolder(str(tmp_path), "job")
    os.makedirs(folder.path)
    with closing(Capture(folder, "output", 64 << 10, paced=True)) as capture:
        capture.is_ending = True
        for _ in range(50):
            os.write(capture.job_end, bytes(4096))
            capture.drain()
        os.close(capture.job_end)
        capture.pace(capture.size)
    assert (capture.size, folder.count_dropped()) == (50 * 4096, 0)


def test_other_readers_hold_nothing_up_and_fail_at_a_gap(box, sva, gate):
    job = sva.start(f"echo up; {gate}; {FLOOD}", key="k")
    following = box.popen("logs", "-f", job.id)
    assert following.stdout.readline() == "up\n"
    gate.open()
    job = sva.wait(job.id)
    kept = sum(map(len, sva.follow(job.id)))
    assert job.dropped_bytes == job.output_bytes - kept > 2_000_000
    assert ("dropped here" in following.communicate()[1], following.returncode) == (True, 125)
    again = box.cli("run", "--key", "k", job.command)
    assert (again.returncode, "are not on disk" in again.stderr) == (125, True)
    for meets_no_gap in (["logs", "--tail", 3], ["wait"]):
        assert box.cli(*meets_no_gap, job.id).returncode == 0


def test_a_caller_that_only_waits_holds_nothing_up(sva):
    assert sva.wait(sva.start(FLOOD, attend=True).id, 8).ok


def test_output_that_is_gone_is_an_error(box, sva):
    for key, command in (("said", "echo result"), ("silent", "true")):
        sva.run(command, key=key, wait=None)
    sva.clean(retention=0)
    again = box.cli("run", "--key", "said", "echo result")
    assert (again.stdout, again.returncode, "cleaned up" in again.stderr) == ("", 125, True)
    assert box.cli("pickup", "said").returncode == 125
    assert (sva.pick_up("said").ok, sva.pick_up("said").dropped_bytes) == (True, 7)
    assert box.cli("run", "--key", "silent", "true").returncode == 0


def test_output_that_a_power_cut_has_shortened_has_a_gap(box, sva):
    job = sva.run("echo 123456789", wait=None)
    Path(job.dir, "output").write_text("1234")
    assert [(chunk, chunk.dropped) for chunk in sva.follow(job.id)] == [(b"1234", 0), (b"", 6)]
    assert (sva.get(job.id).dropped_bytes, box.cli("logs", job.id).returncode) == (6, 125)


def test_a_key_does_not_give_its_job_the_same_input_twice(box, sva, gate):
    script = f"cat; {gate}"
    first = box.popen("run", "-i", "--key", "k", script, stdin=-1)
    first.stdin.write("insert\n")
    first.stdin.flush()
    assert first.stdout.readline() == "insert\n"
    first.kill()
    again = box.cli("run", "-i", "--key", "k", script, input="insert\n")
    assert (again.returncode, "a second time" in again.stderr) == (125, True)
    assert printed(sva.pick_up("k"), "insert") == "insert\n"
