"""The ways in which a process is confined, and its children would be.

A confinement names each way in which the process differs from an ordinary one, and gives a value to
compare. Some of these ways are walls, and the others only limit what it can use.
"""

import os
import resource
from collections.abc import Callable
from contextlib import suppress

from . import walls
from .processes import BOOT_ID, PID_NAMESPACE

Confinement = dict[str, str]

_FIRST_PID_NAMESPACES = ("pid:[4026531836]", "pid:[]")
_UNLIMITED = float("inf")
# Ordinary limits vary from login to login, so only a limit below these counts.
_USUAL_LIMITS = {
    "file size limit": (resource.RLIMIT_FSIZE, _UNLIMITED),
    "CPU time limit": (resource.RLIMIT_CPU, _UNLIMITED),
    "address space limit": (resource.RLIMIT_AS, _UNLIMITED),
    "data size limit": (resource.RLIMIT_DATA, _UNLIMITED),
    "stack limit": (resource.RLIMIT_STACK, 8 << 20),
    "descriptor limit": (resource.RLIMIT_NOFILE, 1024),
    "process limit": (resource.RLIMIT_NPROC, 1024),
}
# These are ordinary when they are the same as PID 1's.
_COMPARED: dict[str, Callable[[int], object]] = walls.NAMESPACES | {
    walls.FILTER: walls.ALL[walls.FILTER],
    "set of CPUs": os.sched_getaffinity,
}


def of(pid: int) -> Confinement:
    """What cannot be read counts as ordinary. The process is in our PID namespace or below it."""
    found = {}
    for way, read in _COMPARED.items():
        if (value := walls.look(read, pid)) not in (None, walls.look(read, 1)):
            found[way] = f"{BOOT_ID} {value}" if way in walls.NAMESPACES else f"{value}"
    if PID_NAMESPACE not in _FIRST_PID_NAMESPACES:
        found[walls.PID_NAMESPACE] = f"{BOOT_ID} {PID_NAMESPACE}"
    if walls.look(walls.ALL[walls.NO_NEW_PRIVILEGES], pid) == ["1"]:
        found[walls.NO_NEW_PRIVILEGES] = "on"
    with suppress(OSError):
        if (nice := os.getpriority(os.PRIO_PROCESS, pid)) > 0:
            found["priority"] = str(nice)
        for way, (kind, usual) in _USUAL_LIMITS.items():
            if 0 <= (limit := resource.prlimit(pid, kind)[0]) < usual:
                found[way] = str(limit)
    return found


def beyond(first: Confinement, second: Confinement) -> list[str]:
    """The ways in which `first` is confined and `second` is not, or not alike."""
    return [way for way, value in first.items() if second.get(way) != value]


def may_succeed(new: Confinement, old: Confinement) -> bool:
    """Whether `new` may be `old` set up again, as by a reboot or a container's restart."""
    ways = beyond(new, old)
    if not all(way in old and way in (*walls.NAMESPACES, walls.PID_NAMESPACE) for way in ways):
        return False
    return walls.PID_NAMESPACE in ways or not any(old[way].startswith(BOOT_ID) for way in ways)


def describe(ways: list[str]) -> str:
    *others, last = ways
    return f"{', '.join(others)} and {last}" if others else last
