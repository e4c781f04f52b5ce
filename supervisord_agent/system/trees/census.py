"""Finding a job's processes to stop or kill, although they fork, exec and exit during the search.

Keepers use it too, so it does without psutil.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from .. import processes
from ..processes import Process

# On a machine that forks without rest, every listing has something new.
_MOST_LISTINGS = 10
_EXEC_TIMEOUT = 1.0
# The kernel does not announce the end of an exec.
_EXEC_CHECK_INTERVAL = 0.001


def every_process() -> Iterator[Process]:
    """Also those that start while the caller looks at the earlier ones.

    A single listing would miss a child whose parent forks after it, and exits before its turn.
    """
    seen: set[str] = set()
    for _ in range(_MOST_LISTINGS):
        new = [name for name in os.listdir("/proc") if name.isdigit() and name not in seen]
        if not new:
            return
        seen.update(new)
        yield from filter(None, map(processes.inspect, map(int, new)))


def descendants(roots: list[int], among: Iterable[Process], home: str | None) -> list[Process]:
    """Parents first. Like `process_table.descendants`, it leaves out the daemon of `home`."""
    children: dict[int, list[Process]] = {}
    for process in among:
        children.setdefault(process.parent, []).append(process)
    found, parents = [], list(roots)
    while parents:
        for child in children.pop(parents.pop(), ()):
            if home is None or not has_variable(child.pid, f"SVA_SERVING={home}"):
                found.append(child)
                parents.append(child.pid)
    return found


def has_variable(pid: int, assignment: str) -> bool:
    """Unlike `environment`, it does not wait for an exec to end."""
    with suppress(OSError):
        return os.fsencode(assignment) in _read(pid, "environ").split(b"\0")
    return False


def environment(pid: int) -> dict[str, str]:
    """The variables that the process was started with, if we may see them.

    An exec cuts a read of them short, and then hides them until the new program is loaded.
    """
    deadline = time.monotonic() + _EXEC_TIMEOUT
    try:
        while not _is_whole(pid, block := _read(pid, "environ")) and time.monotonic() < deadline:
            time.sleep(_EXEC_CHECK_INTERVAL)
    except OSError:
        return {}
    return dict(entry.split("=", 1) for entry in os.fsdecode(block).split("\0") if "=" in entry)


def _is_whole(pid: int, block: bytes) -> bool:
    """Whether `block` is all of the environment. An exec sets the address of the code last."""
    layout = _Layout(pid)
    if layout.start_code:
        return len(block) >= layout.env_end - layout.env_start
    # A zombie or a kernel thread has no memory, and gVisor shows no addresses at all.
    return not layout.size or not _Layout("self").start_code


class _Layout:
    """A process's memory, from fields 23, 26, 50 and 51 in proc_pid_stat(5)."""

    def __init__(self, pid: int | str) -> None:
        fields = _read(pid, "stat").rpartition(b")")[2].split()
        self.size, self.start_code, self.env_start, self.env_end = (
            int(fields[number - 3]) for number in (23, 26, 50, 51)
        )


def _read(pid: int | str, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
