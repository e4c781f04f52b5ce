"""How soon the end of a job is known."""

import json
import subprocess
import sys
import time
from statistics import median

from .. import subscriber
from ..meters import each, in_turns
from ..report import Figure, peers_alone, under


class LastAct:
    """A command that lets its waiters settle, and then notes the time and exits."""

    def __init__(self, folder, pause):
        self._stamps = folder / "stamps"
        self.command = f"sleep {pause}; echo $EPOCHREALTIME >> {self._stamps}"

    def times(self):
        # Bash writes the locale's decimal mark.
        return [float(stamp) for stamp in self._stamps.read_text().replace(",", ".").split()]


def waiter(bench):
    """The job's last act is to read the clock, and its waiter reads it again on having the exit
    code. Each runner in turn. Medians."""
    act = LastAct(bench.folder, pause=0.02)

    def delay(runner):
        runner.run(act.command)
        awake = time.time()
        return [(awake - act.times()[-1]) * 1000]

    delays = each(median, in_turns(bench.everyone(), bench.scale(40, quick=2), delay))
    yield Figure("a job's last act to its waiter awake", delays["sva"], "ms", under(1))
    yield Figure("the same for the floor", delays["floor"], "ms")
    yield from peers_alone(delays, "ms")


def subscribers(bench):
    """Each subscriber is a process of its own that reads `Client.events()`. Median."""
    count, jobs = bench.scale(100, quick=3), bench.scale(40, quick=3)
    sva, act = bench.sva(), LastAct(bench.folder, pause=0.1)
    argv = [sys.executable, subscriber.__file__, str(jobs)]
    listeners = []
    for _ in range(count):
        listener = subprocess.Popen(argv, env=sva.environment, stdout=subprocess.PIPE, text=True)
        listeners.append(bench.enter_context(listener))
        bench.callback(listener.kill)
    for listener in listeners:
        assert listener.stdout.readline() == "subscribed\n"
    for _ in range(jobs):
        sva.run(act.command)
        time.sleep(0.05)  # Or the next job's start would compete with this one's ending.
    heard = [json.load(listener.stdout) for listener in listeners]
    delays = [(max(awake) - end) * 1000 for end, *awake in zip(act.times(), *heard, strict=True)]
    measure = f"a job's last act to the last of {count} subscribers"
    yield Figure(measure, median(delays), "ms", under(10))
