"""The ways in which a process is confined, and its children would be.

A confinement names each way in which the process differs from an ordinary one, and gives a value to
compare. It is read only from what one process may learn about any other of its user.
"""

import os
import re
import resource
from collections.abc import Callable
from contextlib import suppress

import psutil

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


def _read(pid: int, name: str) -> str:
    with open(f"/proc/{pid}/{name}", errors="replace") as file:
        return file.read()


def _root_mount(pid: int) -> list[str]:
    """Mount ids differ between mount namespaces. In a chroot, no mount may be at the root."""
    return re.findall(r"^(\d+) \S+ \S+ \S+ / ", _read(pid, "mountinfo"), re.MULTILINE)[-1:]


def _status(pid: int, field: str) -> list[str]:
    return re.findall(rf"^{field}:\s*(\S+)", _read(pid, "status"), re.MULTILINE)


# These are ordinary when they are the same as PID 1's. /proc/1/ns would need privileges.
_NAMESPACES: dict[str, Callable[[int], object]] = {
    "view of the files": _root_mount,
    "network": lambda pid: os.stat(f"/proc/{pid}/net/dev").st_ino,
    "user ids": lambda pid: _read(pid, "uid_map").split(),
}
_SETTINGS: dict[str, Callable[[int], object]] = {
    "system call filter": lambda pid: _status(pid, "Seccomp") + _status(pid, "Seccomp_filters"),
    "set of CPUs": os.sched_getaffinity,
}


def of(pid: int) -> Confinement:
    """What cannot be read counts as ordinary. The process is in our PID namespace or below it."""
    found = {}
    for way, read in (_NAMESPACES | _SETTINGS).items():
        if (value := _try(read, pid)) not in (None, _try(read, 1)):
            found[way] = f"{BOOT_ID} {value}" if way in _NAMESPACES else f"{value}"
    if PID_NAMESPACE not in _FIRST_PID_NAMESPACES:
        found["PID namespace"] = f"{BOOT_ID} {PID_NAMESPACE}"
    with suppress(OSError, psutil.Error):
        if _status(pid, "NoNewPrivs") == ["1"]:
            found["ban on gaining privileges"] = "on"
        process = psutil.Process(pid)
        if (nice := process.nice()) > 0:
            found["priority"] = str(nice)
        for way, (kind, usual) in _USUAL_LIMITS.items():
            if 0 <= (limit := process.rlimit(kind)[0]) < usual:
                found[way] = str(limit)
    return found


def _try(read: Callable[[int], object], pid: int) -> object:
    with suppress(OSError):
        return read(pid)
    return None


def beyond(first: Confinement, second: Confinement) -> list[str]:
    """The ways in which `first` is confined and `second` is not, or not alike."""
    return [way for way, value in first.items() if second.get(way) != value]


def may_succeed(new: Confinement, old: Confinement) -> bool:
    """Whether `new` may be `old` set up again, as by a reboot or a container's restart."""
    ways = beyond(new, old)
    if not all(way in old and way in (*_NAMESPACES, "PID namespace") for way in ways):
        return False
    return "PID namespace" in ways or not any(old[way].startswith(BOOT_ID) for way in ways)


def describe(ways: list[str]) -> str:
    *others, last = ways
    return f"{', '.join(others)} and {last}" if others else last
