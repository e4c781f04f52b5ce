"""What the table of `sva list` costs."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

from ..meters import each, time_in_turns
from ..report import at_most, ratio


def table(bench):
    """Whole processes in turn, with the daemon running and a full table of jobs. Medians."""
    sva, count = bench.sva(), bench.scale(120, quick=3)
    for number in range(count):
        sva.run(f"echo job {number}")
    program = Path(sys.executable).with_name("sva")

    def run(command):
        ran = subprocess.run([program, command], env=sva.environment, capture_output=True)
        assert ran.stdout, ran  # `sva idle` exits 1 while the box counts as busy.

    calls = {command: partial(run, command) for command in ("list", "idle")}
    times = each(median, time_in_turns(calls, bench.scale(20, quick=2)))
    yield ratio("`sva list`, to `sva idle`", times["list"], times["idle"], at_most(1.3))
