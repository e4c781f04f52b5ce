"""What running jobs use at this moment. It blocks, and is done only when someone asks."""

import os
import time
from contextlib import suppress
from datetime import datetime

import psutil

from supervisord_agent_client import Usage

from ..keeper import processes
from .live import LiveJob

# The kernel counts in hundredths of a second, so a shorter span would give noise.
_SHORTEST_SPAN = 0.25

Address = tuple[str, int]


def trees(jobs: list[LiveJob]) -> dict[LiveJob, list[psutil.Process]]:
    """The processes of each job that has any: all that is below its shell's parent, the keeper."""
    everyone = processes.everyone()
    parents = {process.pid: process.parent for process in everyone}
    children = processes.by_parent(everyone)
    found: dict[LiveJob, list[psutil.Process]] = {}
    for live in jobs:
        # Only a keeper will do: whoever inherits the job of a killed one has other children.
        keeper = parents.get(live.pid or 0)
        with suppress(psutil.Error):
            if keeper is None or psutil.Process(keeper).name() != "sva-keeper":
                continue
            found[live] = []
            for member in processes.descendants([keeper], live.folder().home, children):
                if not member.zombie:
                    with suppress(psutil.Error):
                        found[live].append(psutil.Process(member.pid))
    return found


def listening(tree: list[psutil.Process]) -> set[Address]:
    addresses: set[Address] = set()
    for process in tree:
        with suppress(psutil.Error):
            sockets = process.net_connections("tcp")
            addresses |= {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
    return addresses


def measure(jobs: list[LiveJob]) -> dict[str, Usage]:
    return {live.job.id: _measure(live, tree) for live, tree in trees(jobs).items()}


def _measure(live: LiveJob, tree: list[psutil.Process]) -> Usage:
    cpu_seconds, memory, now = 0.0, 0, time.time()
    for process in tree:
        with suppress(psutil.Error):
            cpu_seconds += sum(process.cpu_times()[:4])  # Its own, and its dead children's.
            memory += process.memory_info().rss
    started = datetime.fromisoformat(live.job.started_at or live.job.created_at).timestamp()
    then, cpu_then, percent = live.cpu_sample or (started, 0.0, 0.0)
    if now - then >= _SHORTEST_SPAN:
        percent = round(100 * max(0, cpu_seconds - cpu_then) / (now - then), 1)
        live.cpu_sample = (now, cpu_seconds, percent)
    last_output = started
    for stream in ("output", "stderr"):
        with suppress(OSError):
            last_output = max(last_output, os.stat(live.folder().file(stream)).st_mtime)
    return Usage(
        cpu_seconds=round(cpu_seconds, 2),
        cpu_percent=percent,
        memory=memory,
        processes=len(tree),
        ports=sorted({port for _, port in listening(tree)}),
        quiet_seconds=round(max(0, now - last_output), 3),
    )
