"""A job's result is the real one, whatever happens to those who watch it."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from supervisord_agent_client import OutputExpired
from tests.harness import alive, keeper_of, kill, named, output_of, printed, until


def event_types(sva, job):
    return [event.type for event in sva.events(0, follow=False) if event.job.id == job.id]


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGTERM], ids=["KILL", "TERM"])
@pytest.mark.parametrize("back", ["before the end", "after the end"])
def test_the_result_survives_the_daemon(box, sva, gate, death, back):
    job = sva.start(f"{gate}; echo done; exit 7")
    box.stop_daemon(death)
    if back == "before the end":
        box.start_daemon()
        assert (sva.get(job.id).state, sva.get(job.id).pid) == ("running", job.pid)
        gate.open()
    else:
        gate.open()
        until(lambda: not named("sva-keeper"))
        box.start_daemon()
    job = sva.wait(job.id)
    assert (job.state, job.exit_code, job.tail) == ("failed", 7, "done\n")
    box.restart_daemon()
    assert event_types(sva, job) == ["job.started", "job.finished"]


def test_two_hundred_at_once_all_end(sva):
    with ThreadPoolExecutor(200) as pool:
        jobs = list(pool.map(lambda _: sva.run("exit 3", wait=None), range(200)))
    assert len({job.id for job in jobs}) == 200
    assert {(job.state, job.exit_code) for job in jobs} == {("failed", 3)}
    assert sva.list(state="running") == []


def test_codes_that_look_alike_are_told_apart(sva):
    def result_of(command, **options):
        job = sva.run(command, **options)
        return job.state, job.exit_code, job.signal

    assert result_of("exit 137") == ("failed", 137, None)
    assert result_of("kill -9 $$") == ("failed", 137, 9)
    assert result_of("exit 124") == ("failed", 124, None)
    assert result_of("sleep 99", timeout=0.2) == ("timed_out", 143, 15)


def test_a_cancelled_job_that_exits_0_is_cancelled(sva):
    job = sva.start("trap 'exit 0' TERM; sleep 99 & echo armed; wait")
    printed(job, "armed")
    job = sva.cancel(job.id)
    assert (job.state, job.exit_code, job.ok) == ("cancelled", 0, False)


def test_cancel_leaves_a_finished_job_as_it_ended(sva):
    assert sva.cancel(sva.run("true").id).state == "succeeded"


def test_the_time_limit_holds_with_no_daemon(box, sva):
    job = sva.start("echo so-far; sleep 99", timeout=2)
    box.stop_daemon()
    until(Path(job.dir, "exit").exists)
    assert not named("sleep")
    box.start_daemon()
    job = sva.get(job.id)
    assert (job.state, job.tail) == ("timed_out", "so-far\n")
    assert job.duration >= 2


def test_a_killed_keeper_makes_its_job_lost(sva):
    bystander = sva.start("sleep 99")
    job = sva.start("(setsid sleep 99 & echo $!); env -i sleep 99 & echo $!; echo up; wait")
    children = [int(pid) for pid in printed(job, "up").split()[:2]]
    kill(keeper_of(job))
    lost = sva.wait(job.id)
    assert (lost.state, lost.exit_code) == ("lost", None)
    assert lost.tail.endswith("up\n")
    assert not any(map(alive, [job.pid, *children]))
    assert not Path(job.dir, ".running").exists()
    assert alive(bystander.pid)


def test_with_no_keeper_and_no_daemon_the_box_is_busy_while_the_job_lives(box, sva):
    job = sva.start("exec sleep 99")
    box.stop_daemon()
    kill(keeper_of(job))
    assert box.cli("idle").returncode == 1
    kill(job.pid)
    assert box.cli("idle").returncode == 0
    box.start_daemon()
    assert sva.wait(job.id).state == "lost"


def test_a_keeper_shrugs_off_a_stray_term(sva):
    assert sva.run("kill -TERM $PPID; kill -HUP $PPID; exit 5").exit_code == 5


@pytest.mark.parametrize("daemon", ["alive", "back before the end", "back after the end"])
def test_a_deleted_folder_costs_only_the_output(box, gate, daemon):
    sva = box.serve(idle_grace=0)
    job = sva.start(f"echo ran >> witness; echo up; {gate}; exit 4", key="once")
    other = sva.start(f"{gate}; echo fine")
    printed(job, "up")
    if daemon != "alive":
        box.stop_daemon()
    shutil.rmtree(job.dir)
    if daemon == "back after the end":
        assert box.json("idle")["running"] == 2
        gate.open()
        until(lambda: box.json("idle").get("idle"))
    if daemon != "alive":
        box.start_daemon()
    gate.open()
    assert sva.wait(job.id).exit_code == 4
    assert sva.wait(other.id).tail == "fine\n"
    assert sva.run(job.command, key="once").id == job.id
    assert Path("witness").read_text() == "ran\n"
    with pytest.raises(OutputExpired, match="deleted"):
        sva.read(job.id)


def test_all_output_is_on_disk_before_the_result_is_announced(sva):
    events = sva.events()
    job = sva.start("head -c 100000000 /dev/zero")
    finished = next(event for event in events if event.type == "job.finished")
    assert Path(job.dir, "output").stat().st_size == 100_000_000
    assert finished.job.output_bytes == 100_000_000


def test_run_hands_back_the_same_process(sva, gate):
    job = sva.run(f"echo $$; {gate}; echo $$", wait=0.2)
    assert (job.state, job.done, job.exit_code) == ("running", False, None)
    gate.open()
    finished = sva.wait(job.id)
    assert finished.tail.split() == [str(finished.pid)] * 2


def test_a_result_has_times_and_usage(sva):
    job = sva.run("head -c 50000000 /dev/zero | sha256sum; x=$(printf '%30000000s' a)")
    assert job.created_at <= job.started_at <= job.finished_at
    assert job.duration > 0
    assert job.cpu_seconds > 0.01
    assert job.max_rss > 30_000_000


def test_the_folder_has_the_documented_format(sva, gate):
    script = f"echo out; {gate}; exit 9"
    job = sva.start(script)
    folder = Path(job.dir)
    pid, details = (folder / ".running").read_text().splitlines()
    assert int(pid) == job.pid
    fields = {"boot_id", "pid_namespace", "start_ticks", "keeper_pid", "socket", "kind"}
    assert json.loads(details).keys() == fields
    assert Path(json.loads(details)["socket"]).is_socket()
    gate.open()
    sva.wait(job.id)
    assert sorted(path.name for path in folder.iterdir()) == [
        "artifacts",
        "command",
        "exit",
        "output",
    ]
    code, details = (folder / "exit").read_text().splitlines()
    assert (code, json.loads(details)["why"]) == ("9", "exited")
    assert ((folder / "command").read_text(), output_of(job)) == (script, "out\n")
