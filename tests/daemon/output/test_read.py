"""Output is exact on disk, clean in `tail`, and bounded."""

import json
import resource
import shlex
import subprocess
from pathlib import Path

import pytest

from supervisord_agent_client import Invalid
from tests.harness import SVA, printed, until
from tests.needs import require

MIB = 1 << 20


def disk_use(job):
    return Path(job.dir, "output").stat().st_blocks * 512


def test_stdout_and_stderr_stay_in_order(sva):
    assert sva.run("echo one; echo two >/dev/stderr; echo three").tail == "one\ntwo\nthree\n"


def test_stderr_can_be_kept_apart(sva):
    job = sva.run("echo out; echo err >&2", stderr="separate")
    assert (sva.read(job.id), sva.read(job.id, stream="stderr")) == (b"out\n", b"err\n")
    with pytest.raises(Invalid, match="merged"):
        sva.read(sva.run("true").id, stream="stderr")


def test_binary_output_is_exact_in_read_and_harmless_in_tail(sva):
    job = sva.run(r"printf 'a\0b\377'")
    assert Path(job.dir, "output").read_bytes() == sva.read(job.id).data == b"a\0b\xff"
    assert job.tail == "ab\ufffd"


def test_tail_is_the_end_and_states_its_cut(sva):
    job = sva.run("printf '%1000000s\\n' | tr ' ' x; echo FAILED")
    notice, _, rest = job.tail.partition("\n")
    assert "cut" in notice
    assert "1,000,008 bytes" in notice
    assert rest.endswith("xxx\nFAILED\n")
    assert 29_000 < len(job.tail.encode()) <= 30_000


def test_tail_stays_within_its_limit_when_cleaning_grows_it(sva):
    job = sva.run(r"head -c 20000 /dev/zero | tr '\0' '\377'")
    assert len(job.tail.encode()) <= 30_000
    assert job.tail.startswith("[earlier output cut")


def test_tail_has_the_last_frame_no_escapes_and_every_line(sva):
    script = r"echo first; printf '\r%s' {1..9999}; printf '\n\e[31mred\e[0m\r\ndos\r\n'"
    assert sva.run(script).tail == "first\n9999\nred\ndos\n"


def test_read_pages_through_the_output(sva, gate):
    job = sva.start(f"printf 0123456789; {gate}")
    printed(job, "9")
    chunk = sva.read(job.id, offset=2, limit=3)
    assert (chunk.data, chunk.next_offset, chunk.dropped, chunk.eof) == (b"234", 5, 0, False)
    assert not sva.read(job.id).eof
    assert sva.get(job.id).output_bytes == 10
    gate.open()
    sva.wait(job.id)
    assert (sva.read(job.id, limit=9).eof, sva.read(job.id, offset=9).eof) == (False, True)
    assert sva.read(job.id, offset=99) == b""


def test_follow_yields_output_as_it_comes_and_through_a_restart(box, sva):
    first, second = box.gate("first"), box.gate("second")
    chunks = sva.follow(sva.start(f"echo a; {first}; echo b; {second}; echo c").id)
    assert next(chunks) == b"a\n"
    box.restart_daemon()
    first.open()
    assert next(chunks) == b"b\n"
    second.open()
    assert list(chunks) == [b"c\n"]


def test_follow_waits_for_a_queued_job_and_can_give_up(box, gate):
    sva = box.serve(max_running=1)
    sva.start(f"{gate}")
    job = sva.start("echo finally")
    assert list(sva.follow(job.id, wait=0.1)) == []
    gate.open()
    assert b"".join(sva.follow(job.id)) == b"finally\n"


def test_past_the_cap_the_start_and_the_end_are_kept_and_readers_are_told(box):
    sva = box.serve(max_output="8MiB")
    whole = "".join(f"{number}\n" for number in range(1, 5_000_001)).encode()
    job = sva.run("seq 5000000", wait=None)
    assert (job.state, job.output_bytes) == ("succeeded", len(whole))
    assert disk_use(job) <= 8 * MIB + 65536
    chunks = list(sva.follow(job.id))
    for chunk in chunks:
        assert chunk == whole[chunk.next_offset - len(chunk) : chunk.next_offset]
    (after_the_hole,) = [chunk for chunk in chunks if chunk.dropped]
    assert after_the_hole.next_offset - len(after_the_hole) - after_the_hole.dropped == MIB
    assert sum(map(len, chunks)) == len(whole) - after_the_hole.dropped > 7 * MIB
    assert job.tail.endswith("\n5000000\n")
    assert "dropped" in job.tail.splitlines()[0]


def test_a_job_runs_on_when_its_output_cannot_be_written(box):
    limit = (2 * MIB, 2 * MIB)
    box.start_daemon(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    sva = box.client()
    job = sva.run("yes | head -c 5000000; exit 2")
    assert (job.exit_code, job.output_bytes) == (2, 5_000_000)
    chunks = list(sva.follow(job.id))
    assert sum(map(len, chunks)) == 2 * MIB
    assert sum(chunk.dropped for chunk in chunks) == 5_000_000 - 2 * MIB
    assert "were dropped" in job.tail.splitlines()[0]
    assert job.tail.endswith("y\ny\n")


def test_a_job_that_fills_the_disk_gives_up_its_own_middle(box):
    """The daemon and its jobs live on a small tmpfs, in a mount namespace of their own."""
    small_disk = 'mkdir "$SVA_HOME" && mount -t tmpfs -o size=8m,mode=700 none "$SVA_HOME"'
    enter = ["unshare", "--map-root-user", "--mount", "bash", "-c"]
    trial = subprocess.run([*enter, "mount -t tmpfs none /tmp"], capture_output=True)
    require(trial.returncode == 0, "a mount namespace")
    sva = shlex.join(SVA)
    script = f"{small_disk}; {sva} run --json --wait 30 'seq 3000000; echo FAILED; exit 1'"
    ran = subprocess.run([*enter, f"{script}; {sva} shutdown >&2"], capture_output=True)
    job = json.loads(ran.stdout)
    assert (job["state"], job["exit_code"]) == ("failed", 1)
    assert job["tail"].endswith("\n3000000\nFAILED\n")


def test_a_job_that_reads_its_own_pipe_cannot_wedge_its_keeper(sva):
    thief = "cat /dev/fd/3 3>&1 >/dev/null & while :; do echo x; done"
    jobs = [sva.start(thief, timeout=1) for _ in range(4)]
    assert [sva.wait(job.id, wait=30).state for job in jobs] == ["timed_out"] * 4
    assert not any(list(Path(job.dir).glob("*.dropped.*")) for job in jobs)


def test_a_fifo_in_place_of_the_output_hangs_nobody(sva):
    job = sva.run('echo x; cd "$SVA_HOME/jobs/$SVA_JOB_ID"; rm output; mkfifo output')
    assert job.ok
    assert "no longer" in job.tail


def test_output_through_a_process_substitution_is_in_the_result(sva):
    jobs = [sva.run("exec > >(cat); echo hi") for _ in range(10)]
    # The keeper waits only briefly for late output, so one of the ten may miss it.
    assert sum(job.tail == "hi\n" for job in jobs) >= 9


@pytest.mark.slow
def test_a_minute_of_yes_with_no_daemon_stays_near_the_cap(box):
    sva = box.serve(max_output="16MiB")
    job = sva.start("yes", timeout=60)
    box.stop_daemon()
    peak = 0

    def ended():
        nonlocal peak
        peak = max(peak, disk_use(job))
        return Path(job.dir, "exit").exists()

    until(ended, seconds=90)
    assert Path(job.dir, "output").stat().st_size > 160 * MIB
    assert peak <= 18 * MIB
