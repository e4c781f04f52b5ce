"""What it costs to run a command that does nothing."""

import asyncio
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from unittest import mock

from ..meters import each, in_turns, milliseconds, p99, repeat, time_in_turns
from ..peers import SLOTS
from ..report import Figure, at_least, at_most, over, peers_to_floor, ratio, to_task_spooler, under


def latency(bench):
    """Each runner in turn runs `true` back to back. The floor is
    `subprocess.run(["bash", "-c", "true"], capture_output=True)`. task-spooler is driven by
    `tsp -f`, pueue by its command and supervisor by XML-RPC, both of them polled."""
    calls = {name: partial(runner.run, "true") for name, runner in bench.everyone().items()}
    times = time_in_turns(calls, bench.scale(30, quick=2), seconds=0.12)
    medians, tails = each(median, times), each(p99, times)
    yield ratio('`run("true")`, median, to the floor', medians["sva"], medians["floor"], at_most(2))
    yield to_task_spooler(medians, under(1))
    yield ratio("p99, to the floor's", tails["sva"], tails["floor"], at_most(3))
    yield from peers_to_floor(medians)

    def after_a_pause(call):
        time.sleep(0.02)
        return [milliseconds(call)]

    medians = each(median, in_turns(calls, bench.scale(100, quick=2), after_a_pause))
    measure = "with 20 ms between calls, to the floor"
    yield ratio(measure, medians["sva"], medians["floor"], at_most(2))
    yield to_task_spooler(medians, under(1))


def throughput(bench):
    """Each runner in turn has eight threads run `true` back to back. Ours share one client.
    Medians of the turns."""
    seconds = bench.scale(0.6, quick=0.1)
    threads = bench.enter_context(ThreadPoolExecutor(SLOTS))

    def jobs_a_second(runner):
        began = time.perf_counter()
        runs = [threads.submit(repeat, partial(runner.run, "true"), seconds) for _ in range(SLOTS)]
        jobs = sum(len(run.result()) for run in runs)
        return [jobs / (time.perf_counter() - began)]

    rates = each(median, in_turns(bench.everyone(), bench.scale(5, quick=1), jobs_a_second))
    measure = f"jobs/s, {SLOTS} at once, to the floor"
    yield ratio(measure, rates["sva"], rates["floor"], at_least(0.6), "jobs/s")
    yield to_task_spooler(rates, over(1), "jobs/s")
    yield from peers_to_floor(rates, "jobs/s")


def cli(bench):
    """Whole processes in turn, with the daemon running. Medians."""
    run = partial(subprocess.run, env=bench.sva().environment, capture_output=True, check=True)
    calls = {
        "sva": partial(run, [Path(sys.executable).with_name("sva"), "run", "true"]),
        "imports": partial(run, [sys.executable, "-c", "import zmq, msgspec"]),
    }
    times = each(median, time_in_turns(calls, bench.scale(30, quick=2)))
    measure = '`sva run true`, to `python -c "import zmq, msgspec"`'
    yield ratio(measure, times["sva"], times["imports"], at_most(1.4))


def start_up(bench):
    """Whole processes in turn, with the daemon running. Each hook's owner has no jobs. The least
    time of each, since a busy machine only ever adds to it."""
    run = partial(subprocess.run, env=bench.sva().environment, capture_output=True, check=True)
    sva = Path(sys.executable).with_name("sva")
    libraries = "import gc, os; gc.disable(); import click, msgspec, zmq; os._exit(0)"
    calls = {
        "floor": partial(run, [sys.executable, "-I", "-S", "-c", "pass"]),
        "libraries": partial(run, [sys.executable, "-c", libraries]),
        "`sva run true`": partial(run, [sva, "run", "true"], input=b""),
    }
    for harness in ("claude-code", "codex", "gemini", "opencode"):
        for event in ("SessionStart", "AfterAgent" if harness == "gemini" else "Stop"):
            given = json.dumps({"hook_event_name": event, "session_id": "s"}).encode()
            hook = partial(run, [sva, "hook", "--harness", harness], input=given)
            calls[f"`sva hook` at {harness}'s {event}"] = hook
    rounds = bench.scale(60, quick=1)
    times = each(min, in_turns(calls, rounds, lambda call: [milliseconds(call)]))
    floor = times.pop("floor")
    measure = "importing click, msgspec and zmq, to `python -I -S -c pass`"
    yield ratio(measure, times.pop("libraries"), floor)
    for name, taken in times.items():
        yield ratio(f"{name}, to the same", taken, floor, at_most(7))


def mcp(bench):
    """The `shell` tool, an empty tool on the same SDK, and bash alone, in turn. Medians."""
    from .. import mcp_call  # Late, so that the SDK does not weigh on the other rows.

    with mock.patch.dict(os.environ, bench.sva().environment):
        shell, empty, bash = asyncio.run(mcp_call.medians())
    yield Figure(
        f"what `shell` adds to an empty tool and `{mcp_call.COMMAND}`",
        shell - empty - bash,
        "ms",
        under(mcp_call.TARGET_MS),
        f"{shell:.2f} less {empty:.2f} and {bash:.2f} ms",
    )
