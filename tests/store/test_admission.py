"""Admission: `max_running`, the queue behind it, and `max_queued`."""

import resource
from pathlib import Path

import pytest

from supervisord_agent_client import QueueFull


def test_the_queue_is_first_in_first_out_through_a_restart(box, gate):
    sva = box.serve(max_running=1)
    sva.start(f"{gate}")
    jobs = [sva.start("echo $N >> order", extra_env={"N": str(n)}) for n in range(20)]
    assert {(job.state, job.pid, job.started_at) for job in jobs} == {("queued", None, None)}
    box.stop_daemon()
    assert box.json("idle")["queued"] == 20
    gate.open()
    box.start_daemon()
    assert sva.run("echo last >> order", wait=None).ok
    assert Path("order").read_text().split() == [*map(str, range(20)), "last"]


def test_no_more_than_max_running_run_at_once(store):
    store.open(max_running=3)
    jobs = [store.start() for _ in range(30)]
    assert (store.activity().running.count, store.activity().queued) == (3, 27)
    assert all(store.end(job).ok for job in jobs)
    running = peak = 0
    for event in store.events:
        running += {"job.started": 1, "job.finished": -1}.get(event.type, 0)
        peak = max(peak, running)
    assert peak == 3


def test_a_full_queue_refuses_and_keeps_the_key_free(store):
    store.open(max_running=1, max_queued=1)
    ahead, waiting = store.start(), store.start(key="waiting")
    with pytest.raises(QueueFull, match="max_queued"):
        store.start(key="refused")
    assert store.start(key="waiting").id == waiting.id
    store.end(ahead)
    store.end(waiting)
    assert store.start(key="refused").state == "running"


def test_a_cancelled_queued_job_never_runs(box, gate):
    sva = box.serve(max_running=1)
    sva.start(f"{gate}")
    job = sva.cancel(sva.start("touch ran").id)
    assert (job.state, job.exit_code, job.tail) == ("cancelled", None, "")
    assert sva.read(job.id).eof
    gate.open()
    assert sva.run("test ! -e ran", wait=None).ok


def test_time_in_the_queue_is_not_part_of_the_time_limit(box, gate):
    sva = box.serve(max_running=1)
    sva.start(f"{gate}")
    job = sva.run("true", timeout=1, wait=1.2)
    gate.open()
    assert sva.wait(job.id).ok


def test_a_low_descriptor_limit_queues_jobs_and_does_not_end_the_daemon(box, gate):
    box.start_daemon(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    sva = box.client()
    jobs = [sva.start(f"{gate}") for _ in range(60)]
    assert all(box.client().idle().queued for _ in range(5))
    gate.open()
    assert all(sva.wait(job.id).ok for job in jobs)
