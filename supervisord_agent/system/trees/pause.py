"""Stopping all of a job's processes with SIGSTOP, and letting them go on.

A shell with job control reacts to a child that stops: it takes the terminal back, or runs its next
command. So parents stop first and go on last, and never see a stopped child.
"""

import _signal
import os
import time
from collections.abc import Callable

from .. import processes
from ..processes import Process

# A process that is busy in the kernel for longer still stops before it runs any code of its own.
_STOP_TIMEOUT = 2.0
# The kernel tells only a process's parent that it has stopped.
_STOP_CHECK_INTERVAL = 0.001
_AT_REST = b"TtZX"


class Pause:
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
