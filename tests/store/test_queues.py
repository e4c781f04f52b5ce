"""Named queues, priorities, `after`, retries and delays."""

from datetime import datetime
from pathlib import Path

import pytest

from supervisord_agent.store import admission, lifecycle, queues
from supervisord_agent_client import Invalid, NotFound
from tests.harness import alive, keeper_of, kill, until


def lines(name):
    return Path(name).read_text().split() if Path(name).exists() else []


def test_a_failed_test_skips_the_deploy(store):
    build, test = store.start(name="build"), store.start(name="test", after=["build"])
    deploy = store.start(name="deploy", after=["build", "test"])
    announce = store.start(after=[deploy.id])
    assert test.id in store.waiting_for(deploy)
    store.open()
    store.end(build)
    store.end(test, 1)
    assert store.get(announce.id).state == "skipped"
    deploy = store.get("deploy")
    assert (deploy.state, deploy.exit_code) == ("skipped", None)
    assert f"{test.id}, which ended as failed" in deploy.reason
    assert store.started() == ["build", "test"]
    assert [job.state for job in store.inbox()] == ["succeeded", "failed", "skipped", "skipped"]
    assert store.start(after=["test"]).state == "skipped"
    assert store.start(after=["build", "build"]).state == "running"


def test_cancelling_the_head_of_a_long_chain_skips_it_all(store):
    def make_chain(tx):
        last = head
        for _ in range(1100):
            last = admission.accept(tx, store.submission(after=[last.id])).job
        return last

    head = store.start(delay=3600)
    last = store.run(make_chain)
    store.run(lifecycle.cancel_queued, head.id)
    assert (store.get(last.id).state, store.activity().queued) == ("skipped", 0)


@pytest.mark.slow
def test_a_thousand_queued_jobs_run_once_within_their_slots_through_a_kill(box):
    sva = box.serve(queues={"a": {"slots": 3}, "b": {"slots": 1}})
    sva.pause_queue("a"), sva.pause_queue("b")
    queues = ["a", "a", "a", "b"] * 250
    for n, queue in enumerate(queues):
        sva.start(f"echo +{n} >> {queue}; echo -{n} >> {queue}", queue=queue, env={})
    sva.resume_queue("a"), sva.resume_queue("b")
    until(lambda: len(lines("a")) > 500, seconds=90)
    box.restart_daemon()
    assert sva.status().queued > 0
    until(lambda: not any(queue.running or queue.queued for queue in sva.queues()), seconds=100)
    for queue, slots in (("a", 3), ("b", 1)):
        started, at_once = [], 0
        for mark in lines(queue):
            at_once += 1 if mark[0] == "+" else -1
            started += [int(mark)] * (mark[0] == "+")
            assert at_once <= slots
        assert sorted(started) == [n for n, each in enumerate(queues) if each == queue]
    assert len(sva.list(state="succeeded", limit=2000)) == 1000


def test_a_queue_goes_by_priority_says_what_it_waits_for_and_can_be_paused(store):
    store.open(queues={"heavy": 1})
    holder = store.start(name="holder", queue="heavy")
    low, first, urgent, second = (
        store.start(name=name, queue="heavy", priority=priority)
        for name, priority in (("low", -1), ("first", 0), ("urgent", 5), ("second", 0))
    )
    assert store.waiting_for(low) == "a slot in the queue 'heavy', which has 1"
    assert store.end(store.start(name="elsewhere")).ok
    assert store.run(queues.set_paused, "heavy", True).paused
    store.open(queues={"heavy": 1})
    store.end(holder)
    assert "resumed" in store.waiting_for(urgent)
    busy = store.activity()
    assert (busy.running.count, busy.startable.count, busy.queued) == (0, 0, 4)
    store.run(queues.set_paused, "heavy", False)
    store.dispatch()
    assert all(store.end(job).ok for job in (urgent, first, second, low))
    assert store.started()[2:] == ["urgent", "first", "second", "low"]


def test_what_is_unknown_is_refused_by_name_and_nothing_is_made(store):
    with pytest.raises(Invalid, match="no queue 'gpu'"):
        store.start(queue="gpu")
    with pytest.raises(Invalid, match="no queue 'gpu'"):
        store.run(queues.set_paused, "gpu", True)
    with pytest.raises(NotFound, match=r"`after`.*'biuld'"):
        store.start(after=["biuld"], key="k")
    assert (store.events, store.pick_up("k")) == ([], None)


FLAKY = 'echo x >> tries; n=$(wc -l < tries); echo "try $n"; [ $n = 3 ]'


def test_each_attempt_keeps_its_output_and_only_the_last_notifies(box, sva):
    job = sva.start(FLAKY, retries=5, retry_delay=0.2)
    later = sva.start("echo later", after=job.id)
    assert b"".join(sva.follow(job.id, attempt=1)) == b"try 1\ntry 2\ntry 3\n"
    job = sva.get(job.id)
    assert (job.ok, job.attempt, job.tail, job.reason) == (True, 3, "try 3\n", None)
    assert sva.read(job.id, attempt=2) == b"try 2\n"
    assert sva.wait(later.id).ok
    assert [each.id for each in sva.inbox()] == [job.id, later.id]
    events = [event for event in sva.events(since=0, follow=False) if event.job.id == job.id]
    assert [event.type[4:] for event in events] == ["started", "queued"] * 2 + [
        "started",
        "finished",
    ]
    times = [datetime.fromisoformat(event.at).timestamp() for event in events]
    assert times[2] - times[1] > 0.19
    assert times[4] - times[3] > 0.39


def test_retries_run_out_and_go_on_after_a_time_out_with_no_daemon(box, sva):
    job = sva.start("echo x >> tries; sleep 99", retries=1, retry_delay=0, timeout=0.5)
    box.stop_daemon()
    until(lambda: not alive(job.pid))
    box.start_daemon()
    job = sva.wait(job.id)
    assert (job.state, job.attempt, lines("tries")) == ("timed_out", 2, ["x", "x"])


def test_lost_and_cancelled_jobs_are_not_retried(box, sva):
    lost, cancelled = (sva.start("sleep 99", retries=3, retry_delay=0) for _ in range(2))
    kill(keeper_of(lost))
    assert (sva.wait(lost.id).state, sva.get(lost.id).attempt) == ("lost", 1)
    assert (sva.cancel(cancelled.id).state, sva.get(cancelled.id).attempt) == ("cancelled", 1)

    resting = sva.start("sleep 99 & echo $! > pid; exit 4", retries=3, retry_delay="1h")
    until(lambda: sva.get(resting.id).state == "queued")
    resting = sva.get(resting.id)
    assert resting.reason == "Attempt 1 of 4 failed. Exit code 4."
    assert resting.waiting_for.startswith("its retry at")
    assert sva.cancel(resting.id).state == "cancelled"
    assert not alive(int(lines("pid")[0]))
    with box.database() as db:
        assert db.execute("SELECT count(*) FROM launch_specs").fetchone() == (0,)


def test_a_delay_holds_through_a_restart_and_is_the_next_due_time(box, sva):
    far = sva.start("true", delay="1h")
    assert (sva.idle().idle, sva.idle().next_due) == (True, far.due_at)
    near = sva.start("true", delay=1)
    box.restart_daemon()
    assert sva.wait(near.id).started_at >= near.due_at
    box.stop_daemon()
    assert box.json("idle")["next_due"] == far.due_at
    box.start_daemon()
    assert sva.cancel(far.id).state == "cancelled"
