"""Figures, their targets, and both as Markdown."""

import operator
import os
import platform
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from .bench import GIB
from .peers import PEERS, TaskSpooler

HEADER = "| row | measure | figure | target | result |\n| --- | --- | --- | --- | --- |"


class Target(NamedTuple):
    words: str
    holds: Callable[[float, float], bool]
    bound: float


at_most = partial(Target, "at most", operator.le)
at_least = partial(Target, "at least", operator.ge)
under = partial(Target, "under", operator.lt)
over = partial(Target, "over", operator.gt)


class Figure(NamedTuple):
    measure: str
    value: float | None
    """`None` when it needs a peer that is absent."""
    unit: str
    target: Target | None = None
    detail: str = ""

    @property
    def judged(self):
        return self.value is not None and self.target is not None

    @property
    def missed(self):
        return self.judged and not self.target.holds(self.value, self.target.bound)


def ratio(measure, value, base, target=None, unit="ms"):
    if value is None or base is None:
        return Figure(measure, None, "x", target)
    return Figure(measure, value / base, "x", target, f"{_number(value)} to {_number(base)} {unit}")


def to_task_spooler(values, target, unit="ms"):
    return ratio(
        "the same, to task-spooler", values["sva"], values.get(TaskSpooler.name), target, unit
    )


def peers_to_floor(values, unit="ms"):
    for peer in PEERS:
        yield ratio(f"{peer.name}, to the floor", values.get(peer.name), values["floor"], unit=unit)


def peers_alone(values, unit):
    for peer in PEERS:
        yield Figure(f"the same for {peer.name}", values.get(peer.name), unit)


def line(row, figure):
    def amount(number):
        return number + ("x" if figure.unit == "x" else f" {figure.unit}")

    shown = "absent" if figure.value is None else amount(_number(figure.value))
    detail = f" ({figure.detail})" if figure.detail else ""
    target = f"{figure.target.words} {amount(f'{figure.target.bound:g}')}" if figure.target else ""
    result = "**missed**" if figure.missed else "met" if figure.judged else ""
    return f"| {row} | {figure.measure} | {shown}{detail} | {target} | {result} |"


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def method(row, description, raised):
    settings = "".join(f" `{name}` is raised to {value}." for name, value in raised.items())
    return f"- **{row}**: {' '.join(description.split())}{settings}"


def conditions(disk, quick):
    processor = Path("/proc/cpuinfo").read_text().partition("model name\t: ")[2].partition("\n")[0]
    findmnt = ["findmnt", "--noheadings", "--first-only", "--output=FSTYPE", "--target", disk]
    return (
        f"{len(os.sched_getaffinity(0))} cores ({processor or platform.machine()}), "
        f"{psutil.virtual_memory().total / GIB:.0f} GiB of memory, "
        f"{subprocess.check_output(findmnt, text=True).strip()}, Linux {platform.release()}, "
        f"Python {platform.python_version()}. The load was {os.getloadavg()[0]:.1f} at the start. "
        "Commits are synced, and settings are the defaults unless stated."
        + (" **This is a quick run: its figures are too small to judge by.**" if quick else "")
    )
