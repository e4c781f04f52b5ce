"""How a process is confined, and whether a caller is walled in more tightly than this one.

A wall takes rights away, as a sandbox does. A priority, a set of CPUs or a `ulimit` is not a wall.
To find walls, this reads only what /proc shows of every process, because sshd's hide the rest.

A confinement names each way in which a process differs from an ordinary one, and gives a value to
compare. Some of these ways are walls, and the others only limit what it can use.
"""

import errno
import os
import resource
from collections.abc import Callable
from contextlib import suppress

from . import linux, processes
from .processes import BOOT_ID

Confinement = dict[str, str]

PID_NAMESPACE = "PID namespace"
FILTER = "system call filter"
# It is the only sign of Landlock. Even alone it is a wall, because a job could use sudo.
NO_NEW_PRIVILEGES = "ban on gaining privileges"

_HIDDEN = (errno.ENOENT, errno.ESRCH, errno.EINVAL, errno.EACCES, errno.EPERM)
_UNRESTRICTED: tuple[list[str], ...] = ([], ["0"], ["0", "0"])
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


def _root_mount(pid: int) -> list[str]:
    """Mount ids differ between mount namespaces. In a chroot, no mount may be at the root."""
    with open(f"/proc/{pid}/mountinfo", "rb") as table:
        mounts = (line.split(b" ") for line in table)
        return next(([fields[0].decode()] for fields in mounts if fields[4] == b"/"), [])


def _network(pid: int) -> int | None:
    """A namespace's processes share this file. gVisor makes a new one for each path."""
    inodes = {os.stat(f"/proc/{path}/net/dev").st_ino for path in (pid, f"{pid}/task/{pid}")}
    return inodes.pop() if len(inodes) == 1 else None


def _user_ids(pid: int) -> list[str]:
    return linux.read_at(f"/proc/{pid}/uid_map").decode().split()


def _status(pid: int, *names: bytes) -> list[str]:
    with open(f"/proc/{pid}/status", "rb") as status:
        fields = (line.partition(b":") for line in status)
        return [word for name, _, text in fields if name in names for word in text.decode().split()]


NAMESPACES: dict[str, Callable[[int], object]] = {
    "view of the files": _root_mount,
    "network": _network,
    "user ids": _user_ids,
}
RESTRICTIONS: dict[str, Callable[[int], object]] = {
    PID_NAMESPACE: lambda pid: _status(pid, b"NSpid")[1:],  # Its PIDs below our namespace.
    FILTER: lambda pid: _status(pid, b"Seccomp", b"Seccomp_filters"),
    NO_NEW_PRIVILEGES: lambda pid: _status(pid, b"NoNewPrivs"),
}
ALL = NAMESPACES | RESTRICTIONS
# These are ordinary when they are the same as PID 1's.
_COMPARED = NAMESPACES | {FILTER: ALL[FILTER], "set of CPUs": os.sched_getaffinity}


def look(read: Callable[[int], object], pid: int) -> object:
    """`None` if the process has gone or is hidden, or the kernel does not show this."""
    try:
        return read(pid)
    except OSError as error:
        if error.errno not in _HIDDEN:
            raise
        return None


class Peer:
    """Whoever made a connection. Make it as soon as that is accepted, because PIDs are reused."""

    def __init__(self, connection: int) -> None:
        self.pid: int | None = None
        self._process: processes.Process | None = None
        self._walls: list[str] | None = None
        with suppress(OSError):  # The connection may be closed already.
            self.pid = linux.peer_pid(connection)
            process = processes.inspect(self.pid)
            if not linux.peer_has_exited(connection):
                self._process = process

    def walls(self) -> list[str] | None:
        """Those that it has and we lack, or `None` if nobody can tell."""
        if self.pid == 0:  # It is outside our PID namespace, so we are the one in a container.
            return []
        if self._walls is None and (process := self._process) is not None:
            # No process can leave its walls, so these include all that it had when it connected.
            found = [way for way in ALL if _is_wall(way, process.pid)]
            if process.is_alive():
                self._walls = found
        return self._walls


def _is_wall(way: str, pid: int) -> bool:
    read = ALL[way]
    theirs = look(read, pid)
    if theirs == look(read, os.getpid()) or (way in RESTRICTIONS and theirs in _UNRESTRICTED):
        return False
    # What PID 1 has is ordinary here, so it is this process that differs.
    return theirs is None or theirs != look(read, 1)


def confinement_of(pid: int) -> Confinement:
    """What cannot be read counts as ordinary. The process is in our PID namespace or below it."""
    found = {}
    for way, read in _COMPARED.items():
        if (value := look(read, pid)) not in (None, look(read, 1)):
            found[way] = f"{BOOT_ID} {value}" if way in NAMESPACES else f"{value}"
    if processes.PID_NAMESPACE not in _FIRST_PID_NAMESPACES:
        found[PID_NAMESPACE] = f"{BOOT_ID} {processes.PID_NAMESPACE}"
    if look(ALL[NO_NEW_PRIVILEGES], pid) == ["1"]:
        found[NO_NEW_PRIVILEGES] = "on"
    with suppress(OSError):
        if (nice := os.getpriority(os.PRIO_PROCESS, pid)) > 0:
            found["priority"] = str(nice)
        for way, (kind, usual) in _USUAL_LIMITS.items():
            if 0 <= (limit := linux.soft_limit(pid, kind)) < usual:
                found[way] = str(limit)
    return found


def beyond(first: Confinement, second: Confinement) -> list[str]:
    """The ways in which `first` is confined and `second` is not, or not alike."""
    return [way for way, value in first.items() if second.get(way) != value]


def may_be_the_same(new: Confinement, old: Confinement) -> bool:
    """Whether `new` may be `old` set up again, as by a reboot or a container's restart."""
    ways = beyond(new, old)
    if not all(way in old and way in (*NAMESPACES, PID_NAMESPACE) for way in ways):
        return False
    return PID_NAMESPACE in ways or not any(old[way].startswith(BOOT_ID) for way in ways)


def describe(ways: list[str]) -> str:
    *others, last = ways
    return f"{', '.join(others)} and {last}" if others else last
