"""What a fleet costs: `python -m tests.fleet.benchmark`."""

import asyncio
import os
import resource
import subprocess
import tempfile
import time
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from statistics import median

import click
import msgspec
import psutil
import uvloop
from msgspec.structs import replace

from supervisord_agent.files.relay_cursor import RelayCursor
from supervisord_agent.remote.publisher import Publisher
from supervisord_agent.system.linux import become_subreaper
from supervisord_agent_client import AsyncClient, Event
from supervisord_agent_client._remote.nats.address import parse
from supervisord_agent_client._remote.nats.connection import connected
from supervisord_agent_client._remote.tunnel import race
from supervisord_agent_client.fleet import AsyncFleet, BoxReport, FleetEvent
from tests.benchmarks.meters import cpu_milliseconds, p99, pss, rss
from tests.benchmarks.rows.waking import LastAct
from tests.harness import SVA

from .campaign import end_our_processes
from .servers import Servers

PAUSE = 0.05
WORKERS = 8


def show(name, value, unit=""):
    click.echo(f"{value:10,.{0 if value >= 100 else 2}f} {unit:9} {name}")


def connect(servers, user="harness"):
    return connected(parse(servers.url(user), with_box=False))


async def one_box(root, servers, rounds, relay):
    """The delays are measured in turns, so that load affects them alike."""
    act = LastAct(root / "stamps", PAUSE)
    async with (
        AsyncFleet(servers.url()) as fleet,
        aclosing(fleet.events("benchmark")) as events,
        connect(servers) as sender,
        connect(servers) as receiver,
        AsyncClient(home=root / "relayed", host=False) as relayed,
        AsyncClient(home=root / "plain", host=False) as plain,
        fleet.client("real") as far,
    ):
        while not await fleet.boxes():  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        job = await plain.run("true")
        sample = FleetEvent("real", "0" * 16, 1, "job.finished", job.created_at, job)
        await sender.jetstream.add_stream(name="bare", num_replicas=len(servers.all))
        pulls = await receiver.jetstream.pull_subscribe("bare", "bare", "bare")

        async def to_a_consumer():
            started = await relayed.start(act.command)
            async for event in events:
                heard = time.time()
                await fleet.ack(event)
                if event.type == "job.finished" and event.job.id == started.id:
                    return heard - act.times()[-1]
            raise AssertionError

        async def to_a_local_waiter():
            await plain.run(act.command)
            return time.time() - act.times()[-1]

        async def bare():
            fetched = asyncio.create_task(pulls.fetch(1, 30))
            await asyncio.sleep(PAUSE)
            data, began = msgspec.json.encode(sample), time.time()
            stored = asyncio.create_task(sender.jetstream.publish("bare", data))
            (message,) = await fetched
            heard = time.time()
            await asyncio.gather(stored, message.ack_sync(30))
            return heard - began

        async def run_on(client):
            began = time.time()
            await client.run("true")
            return time.time() - began

        ending, local, publish = await in_turns(rounds, to_a_consumer, to_a_local_waiter, bare)
        show("a job's last act to a consumer, median", median(ending), "ms")
        show("the same, 99th percentile", p99(ending), "ms")
        show("a job's last act to a local waiter", median(local), "ms")
        show("a bare JetStream publish to a consumer", median(publish), "ms")
        target = 2 * median(publish) + median(local)
        show("the target: two bare publishes and a local wake-up", target, "ms")
        show("the delay, to the target", median(ending) / target, "x")
        through, here = await in_turns(rounds, lambda: run_on(far), lambda: run_on(plain))
        show('run("true") through NATS', median(through), "ms")
        show('run("true") locally', median(here), "ms")
        await far.close()
        show("the relay's RSS", rss(relay), "MiB")
        show("the relay's PSS", pss([relay]), "MiB")
        await asyncio.sleep(2)
        before = cpu_milliseconds([relay])
        await asyncio.sleep(10)
        show("the idle relay's CPU", (cpu_milliseconds([relay]) - before) / 10, "ms/s")
        return job, await plain.status(), await plain.idle()


async def in_turns(rounds, *measures):
    """Each one's milliseconds. An extra first round only warms up."""
    taken = [[await measure() * 1000 for measure in measures] for _ in range(rounds + 1)]
    return zip(*taken[1:], strict=True)


class SimulatedDaemon:
    """It has a backlog of endings. The publisher that reads them is the relay's own."""

    def __init__(self, job, status, count):
        self._job = job
        self._status = replace(status, seq=count, oldest_cursor=0)
        self.drained = asyncio.Event()

    async def status(self):
        return self._status

    async def _request(self, mask_job):
        return self._job

    async def events(self, since, store_id):
        for seq in range(since + 1, self._status.seq + 1):
            yield Event(store_id, seq, "job.finished", self._job.created_at, self._job)
        self.drained.set()
        await asyncio.Event().wait()


async def many_boxes(servers, names, each, job, status, idle):
    """Each box has its own account and connection, and all of them send at once."""
    total = len(names) * each
    async with AsyncExitStack() as stack:
        fleet = await stack.enter_async_context(AsyncFleet(servers.url()))
        await fleet.boxes()
        connections = {}
        for name in names:
            connection = connections[name] = await stack.enter_async_context(connect(servers, name))
            report = msgspec.json.encode(BoxReport(name, job.created_at, status, idle, False))
            await connection.jetstream.publish(f"$KV.SVA_BOXES.{name}", report)

        async def relay(name):
            daemon = SimulatedDaemon(job, status, each)
            publisher = Publisher(daemon, RelayCursor(name, 0, None))
            await race(publisher.send_events(connections[name], False), daemon.drained.wait())

        began = time.perf_counter()
        await asyncio.gather(*map(relay, names))
        show(
            f"stored, from {len(names):,} boxes", total / (time.perf_counter() - began), "events/s"
        )
        state = (await stream_info(servers)).state
        assert state.messages == total
        show("of the stream's disk, for each event", state.bytes / total, "bytes")
        memory = max(rss(psutil.Process(server.process.pid)) for server in servers.all)
        show("a server's RSS", memory, "MiB")
        began = time.perf_counter()
        assert len(await fleet.boxes()) == len(names)
        show("boxes()", (time.perf_counter() - began) * 1000, "ms")

        handled, all_handled = set(), asyncio.Event()

        async def work():
            async with aclosing(fleet.events("benchmark")) as events:
                async for event in events:
                    await fleet.ack(event)
                    handled.add((event.box, event.seq))
                    if len(handled) == total:
                        all_handled.set()

        began = time.perf_counter()
        await race(all_handled.wait(), *(work() for _ in range(WORKERS)))
        rate = total / (time.perf_counter() - began)
        show(f"handled and acknowledged, by {WORKERS} workers in one process", rate, "events/s")


async def stream_info(servers):
    async with connect(servers) as connection:
        return await connection.jetstream.stream_info("SVA")


@click.command(context_settings={"show_default": True})
@click.option("--rounds", default=200, type=click.IntRange(1), help="Of the delays.")
@click.option("--boxes", default=2000, type=click.IntRange(1), help="How many to simulate.")
@click.option("--events", default=25, type=click.IntRange(1), help="Of each simulated box.")
@click.option("--servers", "count", default="1", type=click.Choice(["1", "3"]))
def main(rounds, boxes, events, count):
    """Measure a fleet on loopback, with the server configuration that sva ships."""
    become_subreaper()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    os.environ["SVA_CONFIG"] = os.devnull
    show(f"load average before, on {os.cpu_count()} cores", os.getloadavg()[0])
    with tempfile.TemporaryDirectory(prefix="sva-fleet-") as folder:
        root = Path(folder)
        try:
            with Servers(root / "one", ["real"], count=int(count)).start() as servers:
                flags = ["--box=real", "--control", f"--home={root}/relayed"]
                command = [*SVA, "relay", f"--nats={servers.url('real')}", *flags]
                relay = psutil.Popen(command, stderr=subprocess.DEVNULL)
                samples = uvloop.run(one_box(root, servers, rounds, relay))
            end_our_processes()
            names = [f"box{number}" for number in range(boxes)]
            began = time.perf_counter()
            with Servers(root / "many", names, count=int(count)).start() as servers:
                show(
                    f"to configure and start for {boxes:,} boxes", time.perf_counter() - began, "s"
                )
                uvloop.run(many_boxes(servers, names, events, *samples))
        finally:
            end_our_processes()
    show("load average after", os.getloadavg()[0])


if __name__ == "__main__":
    main()
