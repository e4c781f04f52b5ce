"""The signal that a cancel can give a job's main process, before all its processes get TERM."""

import _signal
import os
import time
from contextlib import suppress

from supervisord_agent.system import processes
from supervisord_agent.system.processes import Process

_IGNORED_IN_THE_BACKGROUND: int = 1 << (_signal.SIGINT - 1) | 1 << (_signal.SIGQUIT - 1)


class FirstSignal:
    def __init__(self, number: int, shell: int, script: str, members: list[Process]) -> None:
        self.grace = float("inf")
        self._sent_at = time.monotonic()
        self._receivers = [each for each in members if each.pid == shell]
        # bash passes no signal on, so the program that it is waiting for is a main process too.
        if _runs_script(shell, script):
            children = (each for each in members if each.parent == shell)
            self._receivers += filter(_is_in_the_foreground, children)
        for process in self._receivers:
            processes.send_signals(process, number)

    def is_over(self) -> bool:
        """Whether the main process has exited, or has had its time."""
        return time.monotonic() >= self._sent_at + self.grace or not any(
            processes.is_alive(each.pid, each.start_ticks) for each in self._receivers
        )


def _runs_script(pid: int, script: str) -> bool:
    """False once the shell has replaced itself with a program."""
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as arguments:
        return os.fsencode(script) in arguments.read().split(b"\0")
    return False


def _is_in_the_foreground(child: Process) -> bool:
    """A script starts `command &` with INT and QUIT ignored."""
    with suppress(OSError), open(f"/proc/{child.pid}/stat", "rb") as stat:
        ignored = int(stat.read().rpartition(b")")[2].split()[30])
        return ignored & _IGNORED_IN_THE_BACKGROUND != _IGNORED_IN_THE_BACKGROUND
    return False
