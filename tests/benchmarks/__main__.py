"""What a job costs, in time and memory: `python -m tests.benchmarks`.

Settings are the defaults, so every commit is synced. Exits 1 if a target is missed.
"""

import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from supervisord_agent_client import Client

ROUNDS = 40
CALLS_A_ROUND = 50
RUNNING_JOBS = 200
MIB = 1 << 20


def timed(call):
    times = []
    for _ in range(CALLS_A_ROUND):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return times


def latency(client, command):
    """Medians in ms. Rounds alternate to share the noise; calls are back to back to pay for
    whatever the call before left undone."""

    def job():
        assert client.run(command).ok

    def floor():
        subprocess.run(["bash", "-c", command], capture_output=True, check=True)

    timed(job)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours += timed(job)
        theirs += timed(floor)
    return statistics.median(ours) * 1000, statistics.median(theirs) * 1000


def memory_a_job(client):
    """The growth in PSS of the daemon and all below it, in MiB: in all, and less the commands."""
    daemon = psutil.Process(client.status().pid)

    def pss(processes):
        return sum(process.memory_full_info().pss for process in processes) / MIB

    before = pss([daemon, *daemon.children(recursive=True)])
    jobs = [client.start("echo up; exec sleep 600") for _ in range(RUNNING_JOBS)]
    try:
        for job in jobs:
            next(client.follow(job.id))
        growth = pss([daemon, *daemon.children(recursive=True)]) - before
        commands = pss(psutil.Process(job.pid) for job in jobs)
    finally:
        for job in jobs:
            client.cancel(job.id)
    return growth / RUNNING_JOBS, (growth - commands) / RUNNING_JOBS


def report(measure, figure, target=None):
    missed = target is not None and figure >= target
    verdict = "" if target is None else f"  (target: under {target}{', MISSED' if missed else ''})"
    print(f"{measure}: {figure:.2f}{verdict}")
    return missed


def main():
    print(f"{os.cpu_count()} cores, Linux {platform.release()}, Python {platform.python_version()}")
    # Not /tmp, which is often a tmpfs, where a synced commit is free.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        settings = Path(scratch, "config.toml")
        settings.touch()
        os.environ["SVA_CONFIG"] = str(settings)
        with Client(home=f"{scratch}/home") as client:
            daemon = psutil.Process(client.status().pid)
            try:
                missed = []
                for command, target in (("true", 3), ("echo hello", None)):
                    ours, floor = latency(client, command)
                    measure = f"run({command!r}) to subprocess.run, {ours:.2f} to {floor:.2f} ms"
                    missed.append(report(measure, ours / floor, target))
                in_all, overhead = memory_a_job(client)
                missed.append(report("MiB PSS a running job, sva's own", overhead, 1))
                report("MiB PSS a running job, with its `sleep`", in_all)
            finally:
                daemon.terminate()
                daemon.wait(30)
    return int(any(missed))


sys.exit(main())
