"""Taking measurements: of time, in turns, and of what processes use."""

import math
import time
from pathlib import Path

from .bench import MIB


def in_turns(contestants, rounds, turn):
    """Each contestant's samples, by name, from `turn(contestant)`, which returns a list.

    They take turns, so that load affects them alike. An extra first round only warms up.
    """
    samples = {name: [] for name in contestants}
    for number in range(rounds + 1):
        for name, contestant in contestants.items():
            taken = turn(contestant)
            samples[name] += taken if number else []
    return samples


def time_in_turns(calls, rounds, seconds=0.1):
    return in_turns(calls, rounds, lambda call: repeat(call, seconds))


def milliseconds(call):
    began = time.perf_counter()
    call()
    return (time.perf_counter() - began) * 1000


def repeat(call, seconds):
    """The time of each call. They are back to back, so each pays for what the last left undone."""
    deadline, times = time.perf_counter() + seconds, []
    while time.perf_counter() < deadline:
        times.append(milliseconds(call))
    return times


def each(statistic, samples):
    return {name: statistic(taken) for name, taken in samples.items()}


def p99(samples):
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1]


def family(process):
    return [process, *process.children(recursive=True)]


def rss(process):
    return process.memory_info().rss / MIB


def peak_rss(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def pss(processes):
    return sum(process.memory_full_info().pss for process in processes) / MIB


def threads(process):
    """Their folders in /proc."""
    return Path(f"/proc/{process.pid}/task").glob("*")


def thread_milliseconds(thread):
    """By the scheduler's count, which shows a single wake-up. psutil's has steps of 10 ms."""
    return int((thread / "schedstat").read_text().split()[0]) / 1e6


def cpu_milliseconds(processes):
    return sum(thread_milliseconds(thread) for process in processes for thread in threads(process))
