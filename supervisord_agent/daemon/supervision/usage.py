"""What running jobs use at this moment. It blocks, and is done only when someone asks."""

import os
import time
from contextlib import suppress
from datetime import datetime

import psutil

from supervisord_agent.files.observe import shell_of
from supervisord_agent.system import process_table
from supervisord_agent_client import Usage

from .live_job import LiveJob

# The kernel counts in hundredths of a second, so a shorter span would give noise.
_SHORTEST_SPAN = 0.25

Address = tuple[str, int]


def trees(jobs: list[LiveJob]) -> dict[LiveJob, list[psutil.Process]]:
    """Each job's processes: all those below its keeper."""
    keepers = {live: keeper for live in jobs if (keeper := _keeper_of(live))}
    if not keepers:
        return {}
    first, *others = keepers.values()
    children = process_table.by_parent(process_table.snapshot(None if others else first))
    return {
        live: process_table.descendants([keeper.pid], live.folder().home, children)
        for live, keeper in keepers.items()
    }


def _keeper_of(live: LiveJob) -> psutil.Process | None:
    """A job whose keeper was killed has another parent, whose other children are not the job's."""
    with suppress(OSError):
        if (marker := live.folder().read_marker()) and not shell_of(marker):
            return None  # Its PID is of another namespace.
    with suppress(psutil.Error):
        parent = psutil.Process(psutil.Process(live.pid).ppid()) if live.pid else None
        if parent is not None and parent.name() == "sva-keeper":
            return parent
    return None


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
