"""Whether a long history slows anything down."""

import os
import subprocess
import time
from functools import partial
from statistics import median

from tests.harness import SVA

from ..copies import copy_jobs
from ..meters import cpu_milliseconds, each, in_turns, milliseconds, rss, time_in_turns
from ..report import at_most, ratio

SHORT = 100
REAL_JOBS = 10
TARGET = at_most(1.2)
UNMATCHED = {
    "state": {"states": ["failed"]},
    "label": {"labels": {"team": "none"}},
}


def history(bench):
    """Two homes in turn. Each has ten real jobs, and the rest are copies of their rows and folders,
    dated a day back and with the files hard-linked. Start-up lasts until a job has run. Submitting
    comes last, as it adds a few hundred jobs to each. Medians."""
    long, rounds = bench.scale(100_000, quick=1000), bench.scale(10, quick=1)
    homes = {size: _with_history(bench, size) for size in (SHORT, long)}
    os.sync()

    def compare(what, values, target=TARGET, unit="ms"):
        measure = f"{what}, with {long:,} finished jobs to {SHORT}"
        return ratio(measure, values[long], values[SHORT], target, unit)

    def medians(call, rounds=rounds):
        calls = {size: partial(call, sva) for size, sva in homes.items()}
        return each(median, time_in_turns(calls, rounds))

    yield compare("`sva idle` with no daemon", medians(_idle_from_files, min(rounds, 5)))
    yield compare("start-up", each(median, in_turns(homes, rounds, _start_up)))
    yield compare("CPU time from start-up to rest", each(_cpu_until_rest, homes), at_most(1.5))
    for sva in homes.values():
        sva.kill()
    yield compare("the same after SIGKILL", each(_cpu_until_rest, homes), target=None)
    yield compare("`list`", medians(lambda sva: sva.client.list()))
    for what, only in UNMATCHED.items():
        times = medians(lambda sva, only=only: sva.client.list(**only))
        yield compare(f"a `list` by {what} that matches nothing", times, at_most(2))
    yield compare("`idle`", medians(lambda sva: sva.client.idle()))
    yield compare('`run("true")`', medians(lambda sva: sva.run("true")))
    yield compare("the daemon's RSS", each(lambda sva: rss(sva.process), homes), unit="MiB")
    assert homes[long].client.status().seq > 2 * long, "Each job has two events."


def _with_history(bench, size):
    """A stopped daemon."""
    sva = bench.sva(str(size))
    jobs = [sva.run(f"echo {number}") for number in range(REAL_JOBS)]
    sva.close()
    copy_jobs(sva.home, jobs, size // REAL_JOBS - 1)
    return sva


def _idle_from_files(sva):
    subprocess.run([*SVA, "idle"], env=sva.environment, capture_output=True, check=True)


def _start_up(sva):
    taken = milliseconds(sva.resume)
    sva.close()
    return [taken]


def _cpu_until_rest(sva):
    """Leaves the daemon running."""
    sva.resume()
    used = None
    while used != (used := cpu_milliseconds([sva.process])):
        time.sleep(0.3)
    return used
