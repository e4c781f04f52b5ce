"""Jobs that print a great deal."""

import os
from functools import partial
from pathlib import Path
from statistics import median

from ..bench import GIB, MIB
from ..meters import each, in_turns, milliseconds, p99, peak_rss, repeat, time_in_turns
from ..report import at_most, peers_to_floor, ratio
from ..runners import Floor, Redirect

LINE = "a line of a build's log, of about the usual length, and then 64"
BLOCK = 64 * MIB
# The targets "flat" and "as for a small log", with room for noise.
FLAT = at_most(1.05)
ALIKE = at_most(1.2)


def gigabyte(bench):
    """`head` copies lines of text from a cached file, and each runner in turn keeps them all. The
    floor is a plain redirect. Each log is emptied afterwards, so that nobody pays for writing back
    another's. Medians."""
    size = bench.scale(GIB, quick=BLOCK)
    text = bench.folder / "text"
    text.write_text(f"{LINE}\n" * (BLOCK // len(f"{LINE}\n")))
    command = f"for _ in {{1..{size // BLOCK}}}; do head -c {BLOCK} {text}; done"
    runners = bench.everyone(Redirect, max_output="2GiB")

    def copy(runner):
        taken = milliseconds(partial(runner.run, command))
        (log,) = (path for path in runner.folder.rglob("*") if path.lstat().st_size == size)
        os.truncate(log, 0)
        return [taken]

    runners["sva"].run(f"head -c {MIB} {text}")
    before = peak_rss(runners["sva"].process)
    times = each(median, in_turns(runners, bench.scale(5, quick=1), copy))
    after = peak_rss(runners["sva"].process)
    measure = f"{size / GIB:g} GiB of output, to the floor"
    yield ratio(measure, times["sva"], times["floor"], at_most(1.15))
    yield ratio("the daemon's peak RSS, to that after 1 MiB", after, before, FLAT, "MiB")
    yield from peers_to_floor(times)


def tail(bench):
    """`get` of finished jobs in turn. The big log is really printed, and is sparse because
    `max_output` frees its middle. A log of 1 MiB fills the tail, and one of 1 KiB does not.
    Medians."""
    sva, big = bench.sva(), bench.scale(10 * GIB, quick=GIB // 2)
    calls = {}
    for size in (big, MIB, 1024):
        job = sva.run(f'yes "{LINE}" | head -c {size}')
        assert sva.client.get(job.id).tail.endswith(f"{LINE}\n")
        assert job.output_bytes == size
        calls[size] = partial(sva.client.get, job.id)
    times = each(median, time_in_turns(calls, bench.scale(10, quick=1)))
    measure = f"`tail` of a {big / GIB:g} GiB log, to that of 1 MiB"
    yield ratio(measure, times[big], times[MIB], ALIKE)
    yield ratio("the same, to that of 1 KiB", times[big], times[1024])


def flood(bench):
    """Turns with and without a job that runs `yes`. The floor shows how much of the difference
    comes from sharing the machine with it."""
    sva, floor = bench.sva(), bench.start(Floor)
    calls = {
        '`run("true")`': partial(sva.run, "true"),
        "`get`": partial(sva.client.get, sva.run("echo hello").id),
        "the floor": partial(floor.run, "true"),
    }
    quiet, flooded = {name: [] for name in calls}, {name: [] for name in calls}

    def sample(times):
        for name, call in calls.items():
            times[name] += repeat(call, seconds=0.4)

    for _ in range(bench.scale(8, quick=1)):
        sample(quiet)
        job = sva.client.start(f'exec yes "{LINE}"', timeout=60)
        try:
            sample(flooded)
        finally:
            job = sva.client.cancel(job.id)
        assert job.state == "cancelled", job
        os.truncate(Path(job.dir, "output"), 0)  # Writing it to disk would disturb the quiet turn.
    for name in calls:
        measure = f"p99 of {name} beside a flood, to the quiet p99"
        target = None if name == "the floor" else at_most(3)
        yield ratio(measure, p99(flooded[name]), p99(quiet[name]), target)
