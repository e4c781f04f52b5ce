"""Searching the machine's processes, with psutil. All of it blocks."""

from collections.abc import Iterable
from contextlib import suppress

import psutil


def all_processes() -> list[psutil.Process]:
    """Not `process_iter`, whose cache can hide a process that has a reused PID."""
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            found.append(psutil.Process(pid))
    return found


def has_variable(process: psutil.Process, name: str, value: str) -> bool:
    """Whether the process was started with this in its environment."""
    with suppress(psutil.Error):
        return process.environ().get(name) == value
    return False


def by_parent(among: Iterable[psutil.Process]) -> dict[int, list[psutil.Process]]:
    """Zombies are left out. A process whose first thread has exited only looks like one."""
    children: dict[int, list[psutil.Process]] = {}
    for process in among:
        with suppress(psutil.Error), process.oneshot():
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                children.setdefault(process.ppid(), []).append(process)
    return children


def descendants(
    roots: list[int], home: str, children: dict[int, list[psutil.Process]]
) -> list[psutil.Process]:
    """All below `roots`, except the daemon and keepers of `home`. They leave `children`.

    A job whose `sva` call started the daemon is an ancestor of that daemon, and so of other jobs.
    """
    found, parents = [], list(roots)
    while parents:
        for child in children.pop(parents.pop(), ()):
            if not has_variable(child, "SVA_SERVING", home):
                found.append(child)
                parents.append(child.pid)
    return found
