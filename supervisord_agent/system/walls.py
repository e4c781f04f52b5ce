"""Whether the process at the other end of a socket is walled in more tightly than this one.

A wall takes rights away, as a sandbox does. A priority, a set of CPUs or a `ulimit` is none. Walls
are read only from what one process may learn about any other, because sshd's hide the rest.
"""

import errno
import os
from collections.abc import Callable
from contextlib import suppress

from . import linux, processes

PID_NAMESPACE = "PID namespace"
FILTER = "system call filter"
# It is the only sign of Landlock. Even alone it is a wall, because a job could use sudo.
NO_NEW_PRIVILEGES = "ban on gaining privileges"

_HIDDEN = (errno.ENOENT, errno.ESRCH, errno.EINVAL, errno.EACCES, errno.EPERM)
_UNRESTRICTED: tuple[list[str], ...] = ([], ["0"], ["0", "0"])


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
