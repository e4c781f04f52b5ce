"""What the daemon takes from the machine, with no jobs and with very many."""

import time
from contextlib import closing
from statistics import median

import psutil

from tests.harness import Gate

from ..meters import cpu_milliseconds, each, family, milliseconds, pss, rss
from ..report import Figure, at_most, peers_alone
from ..runners import poll

# Until the timers that the last job set have run out.
SETTLING = 3


def idle(bench):
    """Each daemon has run 20 jobs, and has no client. Ours keeps a launcher and a warm keeper,
    whose CPU time counts as its own."""
    sva, seconds = bench.sva(), bench.scale(10, quick=1)
    runners = {"sva": sva, **bench.peers()}
    time.sleep(1)  # A peer may listen before it has finished starting.
    fresh = {name: rss(runner.process) for name, runner in runners.items()}
    for runner in runners.values():
        for _ in range(20):
            runner.run("echo hello")
    sva.client.close()
    time.sleep(SETTLING)
    families = {name: family(runner.process) for name, runner in runners.items()}
    before = each(cpu_milliseconds, families)
    time.sleep(seconds)
    cpu = {name: after - before[name] for name, after in each(cpu_milliseconds, families).items()}
    memory = {name: rss(runner.process) for name, runner in runners.items()}
    yield Figure("the idle daemon's RSS", memory["sva"], "MiB", at_most(40))
    yield from peers_alone(memory, "MiB")
    yield Figure("its RSS before any job", fresh["sva"], "MiB")
    yield from peers_alone(fresh, "MiB")
    yield Figure("PSS of our daemon and its helpers", pss(families["sva"]), "MiB")
    yield Figure(f"their CPU time in {seconds} s", cpu["sva"], "ms", at_most(0))
    yield from peers_alone(cpu, "ms")


def crowd(bench):
    """Memory is the growth in PSS of the daemon and all below it, divided by the jobs. A restart
    is timed from the new daemon's launch, after a SIGKILL, until it has run one more job. Median
    of three."""
    count = bench.scale(2000, quick=20)
    sva = bench.sva(max_running=count + 1)
    sva.run("true")
    before = pss(family(sva.process))
    with closing(Gate(bench.folder / "gate")) as gate:
        jobs = [sva.client.start(f"echo up; exec {gate}") for _ in range(count)]
        assert all(job.state == "running" for job in jobs), "Raise `ulimit -Hn`."
        for job in jobs:
            next(sva.client.follow(job.id))
        growth = pss(family(sva.process)) - before
        commands = pss(psutil.Process(job.pid) for job in jobs)
        restarts = []
        for _ in range(3):
            sva.kill()
            restarts.append(milliseconds(sva.resume) / 1000)
            assert sva.client.status().running == count
    poll(lambda: not sva.client.status().running)
    assert len(sva.client.list("succeeded", limit=2 * count)) == count + len(restarts) + 1
    measure = f"PSS for each of {count:,} running jobs, sva's own"
    yield Figure(measure, (growth - commands) / count, "MiB", at_most(1.0))
    yield Figure("the same, with the job's own process", growth / count, "MiB")
    yield Figure("a restarted daemon serves within", median(restarts), "s", at_most(2))
