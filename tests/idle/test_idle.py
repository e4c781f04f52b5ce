"""What counts as busy, and the hold that closes the race between the check and the pause."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from supervisord_agent.cli.commands.idle import idle
from supervisord_agent.files import hold
from supervisord_agent.idle import local_box
from supervisord_agent_client import Unavailable
from supervisord_agent_client.home import Home
from tests.harness import alive, keeper_of, kill, our_processes, printed, until


@pytest.fixture(params=["with a daemon", "without"])
def ask(request, box):
    """`sva idle --json`, both ways."""

    def ask(*flags):
        if request.param == "without":
            box.stop_daemon()
        answer = box.json("idle", *flags)
        if request.param == "without":
            box.start_daemon()
        return answer

    return ask


def test_an_unread_result_is_busy_until_it_is_acknowledged(sva, ask):
    job = sva.wait(sva.start("true").id)
    assert ask()["reasons"] == [f"1 result unread from the last 60 s: {job.id}"]
    sva.ack(job.id)
    assert ask()["idle"]
    assert ask("--for", "10m")["reasons"][0].startswith("quiet for only")


def test_the_quiet_time_starts_afresh_when_a_hold_is_released(sva):
    sva.idle(hold="1m")
    sva.idle(quiet=2, wait=None)
    sva.release()
    assert not sva.idle(quiet=2).idle


def test_services_and_leftovers_are_reported_and_count_only_when_strict(sva, ask):
    service = sva.start("sleep 99", service=True, name="db")
    task = sva.run("sleep 99 &", wait=None)
    until(lambda: sva.idle().idle)
    answer = ask()
    assert (answer["idle"], answer["services"], answer["leftovers"]) == (True, 1, 1)
    assert ask("--strict")["reasons"] == [
        f"1 service running: {service.id} (db)",
        f"1 job with leftover processes: {task.id}",
    ]


def test_a_reason_names_three_jobs_that_really_run(box, gate):
    sva = box.serve(max_running=7)
    ended = [sva.start(f"{gate}") for _ in range(3)]
    a, b, c, _ = (sva.start("sleep 99", name=name).id for name in "abcd")
    assert sva.idle().reasons == [
        f"7 jobs running: {', '.join(job.id for job in ended)} and 4 more"
    ]
    box.stop_daemon()
    gate.open()
    until(lambda: all(Path(job.dir, "exit").exists() for job in ended))
    assert box.json("idle")["reasons"][0] == f"4 jobs running: {a} (a), {b} (b), {c} (c) and 1 more"
    box.start_daemon()


def test_a_task_between_its_attempts_is_busy(sva, ask):
    job = sva.start("false", retries=1, retry_delay="5m")
    until(lambda: sva.get(job.id).attempt == 2)
    assert ask()["reasons"] == [f"1 job queued: {job.id}"]


def test_an_exit_that_no_daemon_has_recorded_is_unread_and_frees_its_dependants(box, gate):
    sva = box.serve(idle_grace="1h")
    job = sva.start(f"{gate}")
    sva.start("true", after=job.id)
    box.stop_daemon()
    gate.open()
    until(lambda: Path(job.dir, "exit").exists())
    box.configure()  # The daemon's `idle_grace` applies, not the caller's.
    assert box.json("idle")["reasons"] == [
        "1 job queued",
        f"1 result unread from the last 3600 s: {job.id}",
    ]
    box.start_daemon()


@pytest.mark.parametrize("daemon", ["alive", "killed"])
def test_until_idle_waits_for_the_job_the_grace_and_the_quiet(box, gate, daemon):
    sva = box.serve(idle_grace=0.5)
    job = sva.start(f"{gate}")
    if daemon == "killed":
        box.stop_daemon()
    waiter = box.popen("idle", "--until-idle", "--for", "1s")
    opened = time.monotonic()
    gate.open()
    assert waiter.wait(30) == 0
    assert time.monotonic() - opened >= 1
    assert not alive(job.pid)


def test_a_timed_hold_outlives_the_daemon_and_ends_by_release_or_by_itself(box, sva):
    assert sva.idle(hold="1h").held_until
    job = sva.start("true")
    assert "hold" in job.waiting_for
    box.restart_daemon()
    assert sva.wait(job.id, wait=0.3).state == "queued"
    assert not sva.idle().idle
    assert box.cli("idle", "--release").returncode == 0
    sva.ack(sva.wait(job.id).id)

    box.stop_daemon()
    until_then = box.json("idle", "--hold", "2s")["held_until"]
    box.start_daemon()
    assert sva.run("true", wait=None).started_at >= until_then


def test_a_busy_box_is_neither_held_nor_paused(box, sva):
    sva.start("sleep 99")
    assert sva.idle(hold="1h").held_until is None
    assert box.cli("idle", "--exec", "touch paused", "--hold", "1h").returncode == 1
    assert not Path("paused").exists()
    assert sva.run("true", wait=None).ok


def test_a_box_that_has_just_resumed_is_not_paused_again(box, sva):
    assert box.cli("idle", "--for", "20s", "--exec", "true").returncode == 0
    assert not sva.idle(quiet="20s").idle
    assert sva.start("true").state != "queued"


def test_a_failed_pause_exits_3_and_holds_nothing(box, sva):
    assert box.cli("idle", "--exec", "exit 9", "--hold", "1h").returncode == 3
    assert sva.start("true").state != "queued"


def test_the_hold_ends_when_its_holder_is_killed_and_so_does_the_pause(box, sva):
    holder = box.popen("idle", "--exec", "echo $$ > pausing; exec sleep 99")
    pausing = int(until(lambda: Path("pausing").exists() and Path("pausing").read_text()))
    job = sva.start("true")
    box.restart_daemon()
    assert sva.wait(job.id, wait=0.3).state == "queued"
    holder.send_signal(signal.SIGKILL)
    assert sva.wait(job.id).ok
    until(lambda: pausing not in [process.pid for process in our_processes()])


@pytest.mark.slow
def test_a_pause_never_overlaps_a_task_in_200_races(box):
    """`sva idle` runs in this process. With Python's start-up time, few races would be close."""
    sva, chance = box.serve(idle_grace=0), random.Random(0)

    def submit(delay):
        time.sleep(delay)  # To land on every step of the check.
        return sva.run("echo +task >> log; sleep 0.002; echo -task >> log", wait=None)

    pause = ["--exec", "echo +pause >> log; sleep 0.01; echo -pause >> log"]
    codes, span = [], 0.01
    with ThreadPoolExecutor(1) as pool:
        for _ in range(200):
            job = pool.submit(submit, chance.uniform(0, span))
            codes.append(idle.main(pause, standalone_mode=False, obj={}))
            assert job.result().ok
            span *= 0.9 if codes[-1] == 0 else 1.1  # Keeps the two neck and neck.
    marks = Path("log").read_text().split()
    assert all(began[1:] == ended[1:] for began, ended in zip(marks[::2], marks[1::2], strict=True))
    assert (marks.count("+task"), marks.count("+pause")) == (200, codes.count(0))
    assert min(codes.count(0), codes.count(1)) > 20


def test_a_hold_that_another_command_has_is_waited_for_only_so_long(box, sva, monkeypatch):
    monkeypatch.setattr(local_box, "_LOCK_TIMEOUT", 0.1)
    with hold.locked(str(box.home)), pytest.raises(Unavailable, match="has the hold"):
        local_box.LocalBox(Home(box.home)).no_starts()


def test_a_live_job_that_the_database_does_not_know_is_never_idle(box, gate):
    box.serve()
    box.stop_daemon(signal.SIGTERM)
    database = box.home / "sva.db"
    before_the_job = database.read_bytes()
    box.start_daemon()
    job = box.client().start(f"echo up; exec {gate}")
    printed(job, "up")
    box.stop_daemon(signal.SIGTERM)
    database.write_bytes(before_the_job)

    assert "live marker" in box.cli("idle").stderr
    kill(keeper_of(job))
    assert "live marker" in box.cli("idle").stderr
    gate.open()
    until(lambda: box.cli("idle").returncode == 0)


def test_releasing_a_home_that_is_not_there_is_an_error_in_json_too(box):
    answer = box.json("idle", "--release", "--home", box.root / "typo")
    assert "typo" in answer["error"]["message"]


def test_a_failure_while_jobs_may_start_is_not_taken_for_a_hold(tmp_path):
    with pytest.raises(BlockingIOError), hold.permit(str(tmp_path)):
        raise BlockingIOError


def test_a_wait_for_a_long_task_is_one_request_to_the_daemon(box, monkeypatch):
    asked = []
    ask = local_box.LocalBox.ask
    monkeypatch.setattr(local_box.LocalBox, "ask", lambda *both: asked.append(1) or ask(*both))
    box.serve(idle_grace=0).start("sleep 2.5")
    assert idle.main(["--until-idle"], standalone_mode=False) == 0
    assert len(asked) == 1
