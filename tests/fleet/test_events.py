"""A box's events and reports, on their way to the fleet."""

import asyncio
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import msgspec
import pytest
from nats.js.kv import KeyValue

from supervisord_agent.files import relay_cursor
from supervisord_agent_client import Unavailable
from supervisord_agent_client.fleet import AsyncFleet, Fleet
from tests.harness import until

OPEN = 'jetstream { store_dir: "data" }'


def arrived(site, sva):
    """The stream, once it ends with the daemon's newest event."""
    status = sva.status()

    def if_whole():
        stream = site.servers.stream()
        ends = [(last["store_id"], last["seq"]) for last in stream[-1:] if "job" in last]
        return ends == [(status.store_id, status.seq)] and stream

    return until(if_whole)


def saved_seq(box):
    cursor = relay_cursor.read(str(box.home))
    return cursor and cursor.sent and cursor.sent.seq


def test_each_event_arrives_once_and_in_order_through_every_crash(box, sva, site):
    sva.run("echo before the relay")
    site.start_relay()
    arrived(site, sva)
    box.stop_daemon()  # The relay starts the next.
    sva.run("exit 3")
    site.server.kill()
    sva.run("echo during the outage")
    site.server.start()
    arrived(site, sva)
    site.stop_relay()
    (box.home / "relay.json").unlink()  # The stream alone says where to go on.
    sva.run("echo without a relay")
    site.start_relay()
    local = [json.loads(msgspec.json.encode(each)) for each in sva.events(0, follow=False)]
    assert len(local) == 8
    assert arrived(site, sva) == [event | {"box": "one"} for event in local]

    # A stream that has dropped its old messages does not get them again.
    until(lambda: saved_seq(box) == 8)
    site.servers.use(lambda connection: connection.jetstream.purge_stream("SVA"))
    sva.run("true")
    assert [event["seq"] for event in arrived(site, sva)] == [9, 10]
    assert "Another relay serves" in box.cli("relay", "--nats=nats://127.0.0.1:1", "--box=b").stderr
    site.relay.terminate()
    assert site.relay.wait(30) == 0


def test_cleaned_events_a_rollback_and_a_rebuilt_box_show_as_that(box, sva, site):
    def relay_all():
        site.start_relay()
        stream = arrived(site, sva)
        until(lambda: saved_seq(box) == stream[-1]["seq"])
        site.stop_relay()
        return stream

    sva.run("true")
    sva.inbox()  # It waits for the job's acknowledgement.
    until(lambda: sva.clean(retention=0) and sva.status().oldest_cursor == 2)
    sva.run("true")
    first_store = relay_all()[0]["store_id"]
    box.stop_daemon()
    shutil.copytree(box.home, box.root / "snapshot", ignore=shutil.ignore_patterns("*.sock"))
    box.start_daemon()
    sva.run("echo forgotten")
    relay_all()

    box.stop_daemon()
    shutil.rmtree(box.home)
    (box.root / "snapshot").rename(box.home)
    box.start_daemon()
    sva.run("echo the same numbers again")
    sva.run("true")
    relay_all()

    box.stop_daemon()
    shutil.rmtree(box.home)
    box.start_daemon()
    sva.run("true")
    count = len(relay_all())
    events = list(islice(site.fleet.events("test"), count))
    assert [each.seq if each.job else (each.type, each.seq) for each in events] == [
        *[("box.events_lost", 2), 3, 4, 5, 6],
        *[("box.rebuilt", 4), 5, 6, 7, 8],
        *[("box.rebuilt", 0), 1, 2],
    ]
    lost, rolled_back, rebuilt = (each for each in events if each.job is None)
    assert lost.lost == 2
    assert rolled_back.previous_store_id == rolled_back.store_id == first_store
    assert rebuilt.previous_store_id == first_store != rebuilt.store_id


def test_a_relay_makes_the_stream_and_workers_share_its_events(box, sva, bare_site):
    site = bare_site.serve(config=OPEN, extra="max_payload: 16384")
    site.start_relay("--tails")
    sva.run("echo hello")
    sva.run(f"seq 100000 #{'x' * 100_000}")
    until(lambda: saved_seq(box) == 4)
    assert "WARNING" not in site.log()
    claim = json.dumps(site.servers.stream()[0]).encode()
    site.servers.use(lambda c: c.jetstream.publish("sva.events.two", b"not an event"))
    site.servers.use(lambda c: c.jetstream.publish("sva.events.two", claim))

    first = site.fleet.events("workers", redeliver_after=1)
    unsaved = next(first)

    async def second_worker():
        async with AsyncFleet(site.servers.url()) as fleet:
            events, taken = fleet.events("workers"), []
            while len(taken) < 5:
                taken.append(await anext(events))
                await fleet.ack(taken[-1])
            await events.aclose()
            return sorted(taken, key=lambda event: (event.box, event.seq))

    again, small, _, large, claimed = asyncio.run(second_worker())
    assert (again.seq, again.job) == (1, unsaved.job)
    assert (again.job.tail, small.job.tail, small.shortened) == (None, "hello\n", [])
    assert large.shortened == ["command", "tail"]
    assert large.job.command.startswith("seq 100000 #x")
    assert large.job.tail.endswith("\n100000\n")
    assert claimed.box == "two"
    consumer = site.servers.use(lambda c: c.jetstream.consumer_info("SVA", "workers"))
    assert (consumer.num_pending, consumer.num_ack_pending) == (0, 0)

    # A worker goes on through an outage, but gives up once that outlasts its patience.
    with Fleet(site.servers.url(), patience=0.3) as impatient:
        impatient.boxes()
        site.server.kill()
        with pytest.raises(Unavailable, match="Cannot connect to the NATS server"):
            next(impatient.events("workers"))
    with Fleet(site.servers.url()) as late, ThreadPoolExecutor() as pool:
        with pytest.raises(Unavailable, match="Cannot connect to the NATS server"):
            late.boxes()
        oldest = pool.submit(next, late.events("late"))
        site.server.start()
        assert oldest.result().seq == 1
    sva.run("true")
    assert any(event.seq == 5 for event in first)
    site.fleet.close()
    with pytest.raises(Unavailable, match="closed"):
        next(first)


def test_a_box_stays_awake_for_its_news_and_leaves_word_of_when_to_wake_it(box, site, gate):
    sva = box.serve(idle_grace=0)
    site.server.kill()
    site.start_relay()
    until((box.home / "relay.json").exists)
    sva.run("true")
    sva.start("true", delay="1h")
    assert sva.idle().reasons == ["1 result not yet relayed"]
    site.server.start()
    due = sva.idle(wait=30).next_due
    assert sva.idle().idle
    (report,) = site.fleet.boxes()  # Already there by the time that the box could be paused.
    assert (report.box, report.idle.next_due, report.control) == ("one", due, False)
    until(lambda: site.fleet.boxes()[0].idle.idle)
    site.stop_relay()
    heading, row = box.cli("fleet", "--nats", site.servers.url()).stdout.splitlines()
    assert heading.split()[:4] == ["BOX", "STATE", "RUNNING", "QUEUED"]
    assert row.split()[:7] == ["one", "idle", "0", "1", "0", "0", f"{due[:19]}Z"]

    # Without a daemon too, and for a result that no daemon has recorded.
    sva.run("true")
    job = sva.start(f"{gate}")
    box.stop_daemon()
    gate.open()
    until((box.home / "jobs" / job.id / "exit").exists)
    assert box.json("idle")["reasons"] == ["2 results not yet relayed"]

    # An outage keeps the box awake only for so long.
    box.start_daemon()
    site.server.kill()
    site.start_relay("--keep-awake=1s")
    assert sva.idle(wait=30).idle
    assert saved_seq(box) == 3


def test_no_secret_of_a_job_reaches_the_servers(box, sva, site, gate):
    token = "ghp_4f9A7c1d2e3b"
    options = {"env": os.environ | {"GITHUB_TOKEN": token}, "labels": {"by": token}}
    sva.run(["echo", f"Bearer {token}"], wait=None, **options)
    sva.start(str(gate), name=f"as {token}", **options)
    box.restart_daemon()
    site.start_relay("--tails")
    stream = arrived(site, sva)
    assert stream[1]["job"]["tail"] == "Bearer [masked $GITHUB_TOKEN]\n"
    (report,) = until(site.fleet.boxes)
    assert "(as [masked $GITHUB_TOKEN])" in report.idle.reasons[0]
    assert token not in repr(stream)


def test_boxes_waits_for_reports_that_are_still_on_their_way(sva, site, monkeypatch):
    """A server can say that nothing is pending before its messages arrive."""
    site.start_relay()
    until(site.fleet.boxes)
    watch = KeyValue.watch

    async def ends_too_early(*arguments, **options):
        watcher = await watch(*arguments, **options)
        watcher._updates._queue.appendleft(None)
        return watcher

    monkeypatch.setattr(KeyValue, "watch", ends_too_early)
    assert [report.box for report in site.fleet.boxes()] == ["one"]
