"""Services that come back: `restart="always"` and `"on-failure"`."""

import signal
from datetime import datetime
from pathlib import Path

import pytest

from supervisord_agent_client import DuplicateJob, Invalid, OutputExpired
from supervisord_agent_client.tools._results import status
from tests.harness import alive, keeper_of, kill, output_of, printed, until

from .test_recovery import pretend_reboot


def serve(sva, name, script, restart="always", retry_delay=0.01, **options):
    return sva.start(
        script, service=True, name=name, restart=restart, retry_delay=retry_delay, **options
    )


def reaches(sva, name, attempt, state="running"):
    def there():
        job = sva.get(name)
        has_begun = job.pid or state != "running"
        return (job.attempt, job.state) == (attempt, state) and has_begun and job

    return until(there)


def test_a_crash_loop_backs_off_floods_nothing_and_ends_at_a_cancel(box, sva):
    job = serve(sva, "web", "echo $WHY; exit 3", retry_delay="1h", extra_env={"WHY": "no port"})
    down = reaches(sva, "web", 2, "queued")
    assert (down.id, down.tail, down.quick_exits) == (job.id, "no port\n", 1)
    assert down.reason == "Attempt 1 ended. Exit code 3."
    assert down.waiting_for.startswith("its restart at ")
    assert "is DOWN, and will be restarted. Attempt 1 ended. Exit code 3." in status(down)
    assert "waits for its restart" in sva.wait_ready("web", log="up", wait=0).reason
    assert serve(sva, "web", job.command, extra_env={"WHY": "no port"}).id == job.id
    assert sva.inbox() == []

    box.stop_daemon()
    without_daemon = box.json("idle")
    box.start_daemon()
    for idle in (without_daemon, box.json("idle")):
        assert (idle["idle"], idle["services"], idle["next_due"]) == (True, 1, None)
    assert not sva.idle(strict=True).idle

    ended = sva.cancel("web")
    assert (ended.state, ended.tail) == ("cancelled", "no port\n")
    assert [each.id for each in sva.inbox()] == [job.id]
    assert sva.idle(strict=True).idle
    assert sva.restart("web").restart == "always"


def test_the_pause_grows_and_a_healthy_run_resets_it(sva):
    script = "echo >> runs; case $(wc -l < runs) in 4) sleep 0.6;; 6) exit 0;; esac; exit 1"
    job = sva.wait(serve(sva, "web", script, "on-failure", retry_delay=0.05).id)
    assert (job.state, job.attempt) == ("succeeded", 6)
    events = [e for e in sva.events(since=0, follow=False) if e.type == "job.queued"]
    assert [event.job.quick_exits for event in events] == [1, 2, 3, 0, 1]
    for event, pause in zip(events, [0.05, 0.1, 0.2, 0.05, 0.05], strict=True):
        left = datetime.fromisoformat(event.job.due_at) - datetime.fromisoformat(event.at)
        assert pause / 2 < left.total_seconds() <= pause


def test_only_the_newest_attempts_keep_their_folders(box, sva):
    script = "echo >> runs; wc -l < runs; [ $(wc -l < runs) = 12 ] && exec sleep 99; sleep 0.1"
    job = serve(sva, "web", script)
    assert sva.cancel(reaches(sva, "web", 12).id).state == "cancelled"
    kept = {f"{job.id}.{attempt}" for attempt in range(3, 13)}
    assert {path.name for path in box.home.glob("jobs/*")} == kept
    assert sva.read("web", attempt=3) == b"3\n"
    with pytest.raises(OutputExpired):
        sva.read("web", attempt=2)
    sva.clean(retention=0)
    assert list(box.home.glob("jobs/*")) == []


def test_output_can_be_followed_past_the_most_attempts_that_retries_allow(box, sva):
    serve(sva, "web", "echo up; exit 1", retry_delay="1h")
    reaches(sva, "web", 2, "queued")
    box.stop_daemon()
    with box.database() as db:
        db.execute("UPDATE jobs SET progress = json_set(progress, '$.attempt', 5000)")
        db.execute("UPDATE waiting SET due_at = ''")
    box.start_daemon()
    reaches(sva, "web", 5001, "queued")
    assert b"".join(sva.follow("web", attempt=5000, wait=0)) == b"up\n"


def test_no_process_of_the_old_run_meets_the_new_one_whatever_was_killed(box, sva):
    # The child holds the lock, as a server's worker holds its port, and is slow to give it up.
    child = "(trap 'sleep 0.2; exit' TERM; echo up; while :; do sleep 0.05; done) 2>&- &"
    serve(sva, "web", f"exec 9> lock; flock -n 9 || echo overlap; {child} wait", "on-failure")

    def next_run(attempt):
        job = reaches(sva, "web", attempt)
        assert printed(job, "up") == "up\n"
        return job

    kill(next_run(1).pid)
    kill(keeper_of(next_run(2)))
    job = next_run(3)
    box.restart_daemon()
    assert next_run(3).pid == job.pid
    box.stop_daemon()
    kill(job.pid)
    assert box.json("idle")["services"] == 1
    box.start_daemon()
    job = next_run(4)
    assert sva.inbox() == []
    assert (sva.cancel("web").attempt, alive(job.pid)) == (4, False)


def test_a_reboot_brings_back_what_was_up_with_its_environment(box, sva):
    script = "trap 'exit 0' TERM; echo $PORT; read"
    options = {"extra_env": {"PORT": "80"}, "stdin": True}
    cut, polite, stopped = (
        serve(sva, name, script, "on-failure", **options) for name in ("cut", "polite", "stopped")
    )
    plain = sva.start("exec sleep 99", service=True, name="plain")
    for job in (cut, polite, stopped):
        printed(job, "80")
    sva.cancel("stopped")
    box.stop_daemon()
    kill(polite.pid, signal.SIGTERM)
    until(Path(polite.dir, "exit").exists)
    for job in (cut, plain):
        kill(keeper_of(job))
    kill(plain.pid)
    until(lambda: not alive(cut.pid))  # Its input has ended.
    pretend_reboot(box)
    box.start_daemon()
    for name in ("cut", "polite"):
        printed(reaches(sva, name, 2), "80")
    assert [(job.name, job.state) for job in sva.inbox()] == [
        ("stopped", "cancelled"),
        ("plain", "lost"),
    ]


def test_a_service_comes_back_once_its_directory_does(sva):
    Path("app").mkdir()
    job = serve(sva, "web", "echo up; exec sleep 99", cwd="app")
    Path("app").rmdir()
    kill(job.pid)
    until(lambda: "Could not start" in (sva.get("web").reason or ""))
    Path("app").mkdir()
    until(lambda: (job := sva.get("web")).state == "running" and output_of(job) == "up\n")


def test_a_policy_that_cannot_work_is_refused(box, sva):
    for options, cause in [
        ({"service": False}, "Only a service"),
        ({"retries": 2}, "only one of them"),
        ({"retry_delay": 0}, "retry_delay of 0.01 s"),
        ({"restart": "sometimes"}, "sometimes"),
    ]:
        with pytest.raises(Invalid, match=cause):
            sva.start("true", **{"service": True, "name": "web", "restart": "always"} | options)
    assert sva.list() == []
    job = box.json("start", "--service", "--name", "web", "--restart", "on-failure", "sleep 99")
    assert job["restart"] == "on-failure"
    with pytest.raises(DuplicateJob, match="restart 'on-failure', not 'always'"):
        serve(sva, "web", "sleep 99")
