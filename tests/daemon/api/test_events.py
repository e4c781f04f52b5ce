"""Every event reaches every subscriber, once and in order."""

import asyncio
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
import zmq

from supervisord_agent_client import AsyncClient, CursorInvalid
from tests.harness import pause, until


def test_a_late_subscriber_gets_the_past_and_then_the_present(sva):
    early = sva.run("exit 2")
    events = sva.events(since=0)
    late = sva.run("true")
    assert [(e.seq, e.type, e.job.id, e.job.state) for e in islice(events, 4)] == [
        (1, "job.started", early.id, "running"),
        (2, "job.finished", early.id, "failed"),
        (3, "job.started", late.id, "running"),
        (4, "job.finished", late.id, "succeeded"),
    ]


def test_new_events_count_from_the_call_and_can_be_one_owners(sva):
    sva.for_owner("me").run("true")
    events = sva.events(owner="me")
    sva.run("true")
    mine = sva.for_owner("me").run("true")
    assert [(e.seq, e.job.id) for e in islice(events, 2)] == [(5, mine.id), (6, mine.id)]


@pytest.mark.slow
async def test_subscribers_that_stall_through_5000_events_miss_none(box, gate):
    sva = box.serve(max_running=1)
    unread = sva.events(since=0)
    stopped = box.popen("events", "--json", "--since", 0)
    sva.start(f"{gate}")
    first_line = stopped.stdout.readline()
    pause(stopped.pid)
    async with AsyncClient(autostart=False) as client:
        jobs = await asyncio.gather(*(client.start("true") for _ in range(2500)))
        await asyncio.gather(*(client.cancel(job.id) for job in jobs))
    stopped.send_signal(signal.SIGCONT)
    gate.open()
    expected = list(range(1, 5003))
    assert [event.seq for event in islice(unread, 5002)] == expected
    lines = [first_line, *islice(stopped.stdout, 5001)]
    assert [json.loads(line)["seq"] for line in lines] == expected
    stopped.kill()


def test_subscribers_ride_through_a_restart(box, sva, gate):
    streams = [box.client().events() for _ in range(5)]
    job = sva.start(f"{gate}")
    with ThreadPoolExecutor(5) as pool:
        seen = [pool.submit(lambda s=s: [e.type for e in islice(s, 2)]) for s in streams]
        box.stop_daemon()
        gate.open()
        until((box.home / "jobs" / job.id / "exit").exists)
        box.start_daemon()  # It announces the result before anyone has subscribed again.
        assert [each.result() for each in seen] == [["job.started", "job.finished"]] * 5


def test_a_cursor_from_another_store_is_refused(box, sva):
    sva.run("true")
    old_store, events = sva.status().store_id, sva.events()
    with pytest.raises(CursorInvalid, match="past the newest"):
        next(sva.events(since=3))
    box.stop_daemon(signal.SIGTERM)
    for path in box.home.glob("sva.db*"):
        path.unlink()
    box.start_daemon()
    sva.run("true"), sva.run("true")
    with pytest.raises(CursorInvalid, match="replaced"):
        next(events)
    with pytest.raises(CursorInvalid, match="replaced"):
        next(sva.events(since=2, store_id=old_store))


def test_a_plain_sub_socket_can_subscribe_by_type_and_owner(sva):
    status = sva.status()
    with zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
        subscriber.rcvtimeo = 30_000
        subscriber.subscribe(b"job.finished chat ")
        subscriber.subscribe(b"heartbeat ")
        subscriber.connect(status.endpoints.events)
        heartbeat = json.loads(subscriber.recv_multipart()[1])
        assert heartbeat == {"store_id": status.store_id, "seq": 0, "type": "heartbeat"}
        sva.for_owner("chat 2").run("true")
        job = sva.for_owner("chat").run("exit 4")
        topic, body = next(m for m in iter(subscriber.recv_multipart, 0) if m[0] != b"heartbeat ")
    event = json.loads(body)
    assert (topic, event["seq"]) == (b"job.finished chat ", 4)
    assert event.keys() == {"store_id", "seq", "type", "at", "job"}
    assert (event["job"]["id"], event["job"]["exit_code"]) == (job.id, 4)
