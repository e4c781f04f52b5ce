"""Whether the processes that a job left behind are still working.

The kernel announces neither the use of a CPU nor a write, so the keeper compares their counters:
often while they work, seldom once they are quiet, and whenever someone asks.
"""

import time
from collections.abc import Collection
from contextlib import suppress

from supervisord_agent.system.processes import Process

from .capture import Capture
from .process_tree import ProcessTree

_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
# An idle server's timers use less than this share of a core. The kernel's rounding adds a little.
_IDLE_LOAD, _ROUNDING = 0.02, 0.025
# Bytes a second. An idle server reads a little of /proc, and a JVM updates a mapped file.
_IDLE_TRAFFIC = 64 << 10
# An event loop wakes itself by writing 1 byte to a pipe, or 8 to an eventfd.
_WAKE_UP_SIZES = (1, 8)
_OF_AN_EVENT_LOOP = {"anon_inode:[eventpoll]", "anon_inode:[eventfd]"}


class LeftoverWork:
    def __init__(self, tree: ProcessTree, captures: Collection[Capture]) -> None:
        self._tree = tree
        self._captures = captures
        self._effort = _Effort(tree.members(), tree.cpu_seconds, captures)
        self._worked_at: float | None = None
        self._pause = _SHORTEST_PAUSE
        self.due = self._effort.at + self._pause

    def quiet_for(self) -> float | None:
        """The seconds since they last worked, or `None` if they never have."""
        members = self._tree.members()
        effort = _Effort(members, self._tree.cpu_seconds, self._captures)
        if has_worked := effort.shows_work_since(self._effort):
            self._worked_at = effort.at
        # Keep the old sample until the next is due, or frequent calls would each see too little.
        if has_worked or effort.at >= self.due:
            self._pause = _SHORTEST_PAUSE if has_worked else min(2 * self._pause, _LONGEST_PAUSE)
            self._effort, self.due = effort, effort.at + self._pause
        # On a crowded machine, a process that wants the CPU may have had little of it.
        if any(process.state in b"RD" for process in members):
            return 0.0
        return None if self._worked_at is None else effort.at - self._worked_at


class _Effort:
    """What a job has done so far. `reaped` is the CPU time of the processes that have ended."""

    def __init__(self, members: list[Process], reaped: float, output: Collection[Capture]) -> None:
        self.cpu_seconds = reaped + sum(process.cpu_seconds() for process in members)
        self.written = sum(capture.size for capture in output)
        self.read = self.stored = 0
        """In bytes. What is stored goes to a disk, also through a mapped file."""
        self.loop_writes = self.loop_written = 0
        """The calls and bytes of processes that have an event loop. They are not in `written`."""
        for process in members:
            counts = dict(map(bytes.split, process.read("io").splitlines()))
            with suppress(KeyError):
                self.read += int(counts[b"rchar:"])
                self.stored += int(counts[b"write_bytes:"])
                if _OF_AN_EVENT_LOOP.intersection(process.open_files().values()):
                    self.loop_writes += int(counts[b"syscw:"])
                    self.loop_written += int(counts[b"wchar:"])
                else:
                    self.written += int(counts[b"wchar:"])
        self.at = time.monotonic()

    def shows_work_since(self, then: "_Effort") -> bool:
        written, writes = self.loop_written - then.loop_written, self.loop_writes - then.loop_writes
        seconds, traffic = self.at - then.at, max(self.read - then.read, self.stored - then.stored)
        return (
            self.cpu_seconds - then.cpu_seconds > _ROUNDING + _IDLE_LOAD * seconds
            or self.written > then.written
            or (written > 0 and all(written != writes * size for size in _WAKE_UP_SIZES))
            or traffic > _IDLE_TRAFFIC * max(1, seconds)
        )
