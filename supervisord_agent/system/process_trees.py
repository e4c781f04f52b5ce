"""Finding and pausing a job's processes, although they fork, exec and exit meanwhile. It blocks."""

import _signal
import os
import time
from collections.abc import Callable, Iterable, Iterator

from . import processes
from .processes import Process

# On a machine that forks without rest, every listing has something new.
_MOST_LISTINGS = 10
# A process that is busy in the kernel for longer still stops before it runs any code of its own.
_STOP_TIMEOUT = 2.0
# The kernel tells only a process's parent that it has stopped.
_STOP_CHECK_INTERVAL = 0.001
_AT_REST = b"TtZX"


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


def by_parent(among: Iterable[Process]) -> dict[int, list[Process]]:
    children: dict[int, list[Process]] = {}
    for process in among:
        children.setdefault(process.parent, []).append(process)
    return children


def living_children() -> dict[int, list[Process]]:
    return by_parent(process for process in every_process() if not process.zombie)


def descendants(
    roots: list[int], children: dict[int, list[Process]], home: str | None
) -> list[Process]:
    """The processes below `roots`, parents first. They are removed from `children`.

    A job whose `sva` call started the daemon of `home` is that daemon's ancestor. The daemon, its
    keepers and their jobs do not belong to that job, so they are left out.
    """
    found, parents = [], list(roots)
    while parents:
        for child in children.pop(parents.pop(), ()):
            if home is None or not child.has_variable(f"SVA_SERVING={home}"):
                found.append(child)
                parents.append(child.pid)
    return found


class Pause:
    """Stops processes with SIGSTOP, and lets them go on.

    A shell with job control reacts to a child that stops: it takes the terminal back, or runs its
    next command. So parents stop first and go on last, and never see a stopped child.
    """

    def __init__(self) -> None:
        self._stopped: dict[int, Process] = {}
        """Parents first. One that was stopped already, as by Ctrl-Z, is not ours to continue."""

    def stop(self, members: Callable[[], list[Process]]) -> int | None:
        """`members` lists parents first. Returns the PID of a process that we may not signal."""
        seen: dict[int, Process] = {}
        deadline = time.monotonic() + _STOP_TIMEOUT
        # In rounds, because a process can fork between being listed and being stopped.
        while found := [each for each in members() if each.pid not in seen and not each.zombie]:
            is_last_round = time.monotonic() >= deadline
            for process in found:
                if not may_signal(process):
                    return process.pid
                if process.parent in seen:
                    _await_rest(seen[process.parent], deadline)
                seen[process.pid] = process
                if process.state != b"T":
                    processes.send_signals(process, _signal.SIGSTOP)
                    self._stopped[process.pid] = process
            if is_last_round:
                break
            for process in found:
                _await_rest(process, deadline)
        return None

    def end(self) -> None:
        for process in reversed(self._stopped.values()):
            processes.send_signals(process, _signal.SIGCONT)


def may_signal(process: Process) -> bool:
    try:
        os.kill(process.pid, 0)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def _await_rest(process: Process, deadline: float) -> None:
    while time.monotonic() < deadline:
        if (now := processes.inspect(process.pid)) is None or now.state in _AT_REST:
            return
        time.sleep(_STOP_CHECK_INTERVAL)
