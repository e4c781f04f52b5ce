"""The bounds of the stream and the bucket, and what happens at them."""

import json
from itertools import islice

import pytest
from nats.js import JetStreamContext

from supervisord_agent_client.fleet import Fleet
from tests.harness import until

from .test_events import arrived

DAY = 24 * 3600


def info(site, name="SVA"):
    return site.servers.use(lambda connection: connection.jetstream.stream_info(name))


def change(site, **limits):
    config = info(site).config
    site.servers.use(lambda connection: connection.jetstream.update_stream(config, **limits))


def publish(site, box, numbers):
    async def each(connection):
        for seq in numbers:
            event = {"box": box, "store_id": "s", "seq": seq, "type": "job.queued", "at": ""}
            await connection.jetstream.publish(f"sva.events.{box}", json.dumps(event).encode())

    site.servers.use(each)


def take(fleet, events, count):
    taken = []
    for event in islice(events, count):
        fleet.ack(event)
        taken.append(f"{event.box}{event.seq}" if event.box else (event.type, event.lost))
    return taken


def age_out(site):
    change(site, max_age=0.1, duplicate_window=0.1)
    until(lambda: info(site).state.messages == 0)
    change(site, max_age=DAY)


@pytest.mark.parametrize(
    ("room", "count", "size"), [(None, 1, 8 << 30), ("1GB", 1, 512 << 20), ("1GB", 3, 512 << 20)]
)
def test_one_box_can_fill_only_an_eighth_of_a_new_stream(bare_site, room, count, size):
    config = room and f'jetstream {{ store_dir: "data", max_file_store: {room} }}'
    site = bare_site.serve(config=config, count=count)
    site.fleet.boxes()
    events, reports = info(site).config, info(site, "KV_SVA_BOXES").config
    assert (events.max_age, events.max_bytes) == (30 * DAY, size)
    assert events.max_msgs_per_subject * events.max_msg_size == size / 8
    assert 0 < 100 * reports.max_msgs_per_subject * reports.max_msg_size < reports.max_bytes


def test_a_cluster_that_lacks_a_server_for_a_moment_gets_streams_of_full_size(
    bare_site, monkeypatch
):
    async def add_stream(jetstream, config):
        if config.name == "SVA" and not refused:
            refused.append(config)
            config = config.evolve(num_replicas=4)  # One more than the cluster has.
        return await real(jetstream, config)

    site, real, refused = bare_site.serve(count=3), JetStreamContext.add_stream, []
    monkeypatch.setattr(JetStreamContext, "add_stream", add_stream)
    site.fleet.boxes()
    assert (len(refused), info(site).config.max_bytes) == (1, 8 << 30)


def test_a_stream_without_bounds_gets_them_and_keeps_what_it_holds(bare_site):
    site = bare_site.serve(config='jetstream { store_dir: "data", max_file_store: 300MB }')
    unbounded = {"name": "SVA", "subjects": ["sva.events.*"], "allow_direct": True}
    site.servers.use(lambda c: c.jetstream.add_stream(**unbounded, description="mine"))
    publish(site, "one", range(100))  # More than a box's share on so small a server.
    site.fleet.boxes()
    found = info(site)
    assert (found.state.messages, found.config.description) == (100, "mine")
    assert found.config.max_bytes == found.state.bytes + (32 << 20)
    assert found.config.max_msgs_per_subject == 100 + 64
    assert found.config.max_age >= 30 * DAY

    change(site, max_bytes=-1, max_msgs_per_subject=-1)  # One bound is enough to show a choice.
    with Fleet(site.servers.url()) as later:
        later.boxes()
    assert info(site).config.max_bytes == -1


def test_a_flood_costs_only_its_own_box_and_a_running_worker_hears_of_it(site):
    change(site, max_msgs_per_subject=2)
    publish(site, "a", [1])
    events = site.fleet.events("workers")
    assert take(site.fleet, events, 1) == ["a1"]
    for seq in (1, 2):
        publish(site, "a", [2 * seq, 2 * seq + 1])
        publish(site, "b", [seq])
    publish(site, "a", [6, 7])
    assert take(site.fleet, events, 5) == [("fleet.events_lost", 4), "b1", "b2", "a6", "a7"]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("limit", ["age", "size", "box", "purge"])
def test_a_loss_while_no_worker_runs_is_announced_until_it_is_acknowledged(site, limit, restarts):
    publish(site, "a", [1])
    with Fleet(site.servers.url()) as first:
        assert take(first, first.events("workers"), 1) == ["a1"]
    publish(site, "a", [2, 3, 4])
    if limit == "age":
        age_out(site)
    elif limit == "purge":
        site.servers.use(lambda connection: connection.jetstream.purge_stream("SVA"))
    publish(site, "a", [5])
    if limit == "size":
        change(site, max_bytes=info(site).state.bytes // 5)
    elif limit == "box":
        change(site, max_msgs_per_subject=1)
    if restarts:
        site.server.kill()
        site.server.start()

    unsaved = site.fleet.events("workers")
    notice = next(unsaved)
    assert (notice.type, notice.lost, notice.job) == ("fleet.events_lost", 3, None)
    assert take(site.fleet, unsaved, 1) == ["a5"]
    assert take(site.fleet, site.fleet.events("workers"), 1) == [("fleet.events_lost", 3)]
    publish(site, "a", [6])
    assert take(site.fleet, site.fleet.events("workers"), 1) == ["a6"]


def remove(site, limit):
    """The box a's only event."""
    if limit == "age":
        age_out(site)
    elif limit == "purge":
        site.servers.use(lambda c: c.jetstream.purge_stream("SVA", subject="sva.events.a"))
    else:
        site.servers.use(lambda connection: connection.jetstream.delete_msg("SVA", 1))


@pytest.mark.parametrize("limit", ["age", "purge", "delete"])
def test_an_event_that_a_dead_worker_held_is_announced_as_lost(site, limit):
    publish(site, "a", [1])
    publish(site, "b", [1])
    with Fleet(site.servers.url()) as doomed:
        events = doomed.events("workers", redeliver_after="1h")
        assert next(events).box == "a"
        assert take(doomed, events, 1) == ["b1"]
    remove(site, limit)
    publish(site, "b", [2])
    assert take(site.fleet, site.fleet.events("workers"), 2) == [("fleet.events_lost", 1), "b2"]


def test_redeliveries_hide_no_loss(site):
    publish(site, "b", [1])
    with Fleet(site.servers.url()) as first:
        events = first.events("workers", redeliver_after=0.2)
        assert [next(events).seq for _ in range(3)] == [1, 1, 1]
        assert take(first, events, 1) == ["b1"]
    publish(site, "a", [1])
    remove(site, "purge")
    publish(site, "b", [2])

    async def take_next(connection):  # As a worker in another language would.
        pulls = await connection.jetstream.pull_subscribe_bind("workers", "SVA")
        await (await pulls.fetch(1))[0].ack_sync()

    site.servers.use(take_next)
    publish(site, "b", [3])
    assert take(site.fleet, site.fleet.events("workers"), 2) == [("fleet.events_lost", 1), "b3"]


def test_events_that_were_handled_or_went_to_another_worker_are_not_called_lost(site):
    change(site, max_msgs_per_subject=2)
    workers = [site.fleet.events("workers") for _ in range(3)]
    for seq in range(1, 13):
        publish(site, "a", [seq])
        assert take(site.fleet, workers[seq % 3], 1) == [f"a{seq}"]
    age_out(site)
    publish(site, "a", [13])
    assert take(site.fleet, site.fleet.events("workers"), 1) == ["a13"]


def test_a_relay_goes_on_after_its_last_message_has_aged_out_and_cuts_to_fit(sva, site):
    site.start_relay()
    for seq in (1, 3):
        sva.run("true")
        assert [event["seq"] for event in arrived(site, sva)] == [seq, seq + 1]
        age_out(site)
    sva.run(f"true #{'x' * 100_000}")
    assert [(each["seq"], each["shortened"]) for each in arrived(site, sva)] == [
        (5, ["command"]),
        (6, ["command"]),
    ]
    assert "WARNING" not in site.log()
