"""Where a short job's CPU time goes."""

from collections import Counter

import psutil

from ..meters import thread_milliseconds, threads
from ..report import Figure


def parts(bench):
    """Each thread's `schedstat` before and after a run of jobs, divided by their number. Bash's
    time is what the jobs report."""
    sva, count = bench.sva(), bench.scale(1000, quick=5)
    sva.run("true")
    before = milliseconds_by_part(psutil.Process(), sva.process)
    bash = sum(sva.run("true").cpu_seconds for _ in range(count)) * 1000
    used = milliseconds_by_part(psutil.Process(), sva.process) - before + Counter(bash=bash)
    for part, taken in used.most_common():
        yield Figure(f'CPU time of `run("true")` in {part}', taken / count, "ms")


def milliseconds_by_part(client, daemon):
    owners = dict.fromkeys(daemon.children(recursive=True), "the keeper")
    owners |= {client: "the client", daemon: "the database's thread"}
    used = Counter()
    for process, part in owners.items():
        for thread in threads(process):
            if (thread / "comm").read_text().startswith("ZMQ"):
                name = "ZeroMQ's threads"
            else:  # The daemon's other threads have no work in a job that prints nothing.
                name = "the event loop" if thread.name == str(daemon.pid) else part
            used[name] += thread_milliseconds(thread)
    return used
