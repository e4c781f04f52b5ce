"""Identifying a process, looking at it, and signalling it.

A PID can be reused, so it is paired with its start time in ticks. The pair means something only in
one boot and one PID namespace.
"""

import errno
import os
import time
from collections.abc import Iterable
from contextlib import suppress

from . import kernel, linux

BOOT_ID = kernel.boot_id()
PID_NAMESPACE = kernel.pid_namespace()
HAS_PIDFD = kernel.has_pidfd()
HAS_SUBREAPERS = linux.has_subreapers()

_EXIT_CHECK_INTERVAL = 0.02
_EXEC_TIMEOUT = 1.0
# The kernel does not announce the end of an exec.
_EXEC_CHECK_INTERVAL = 0.001
_OF_AN_EVENT_LOOP = {"anon_inode:[eventpoll]", "anon_inode:[eventfd]"}


class Process:
    """A process as it was at one moment. What its methods read later is empty if it has gone."""

    def __init__(self, pid: int, stat: bytes) -> None:
        # The command's name comes before these fields, and may hold anything.
        fields = stat.rpartition(b")")[2].split(maxsplit=20)
        self._stat = stat
        self.pid = pid
        self.state = fields[0]
        self.parent = int(fields[1])
        self.group = int(fields[2])
        self.session = int(fields[3])
        self.terminal = int(fields[4])  # Its controlling terminal's device number, or 0.
        self.cpu_ticks = sum(map(int, fields[11:15]))  # With the children that it has reaped.
        self.start_ticks = int(fields[19])
        # A process whose first thread has exited shows as a zombie while the others run on.
        self.zombie = fields[0] in (b"Z", b"X") and int(fields[17]) <= 1

    def _field(self, number: int) -> int:
        """By its number in proc_pid_stat(5)."""
        return int(self._stat.rpartition(b")")[2].split()[number - 3])

    def is_alive(self) -> bool:
        now = inspect(self.pid)
        return now is not None and now.start_ticks == self.start_ticks and not now.zombie

    def name(self) -> str:
        return os.fsdecode(self._stat.partition(b"(")[2].rpartition(b")")[0])

    def age(self) -> float:
        started = self.start_ticks / os.sysconf("SC_CLK_TCK")
        return time.clock_gettime(linux.CLOCK_BOOTTIME) - started

    def cpu_seconds(self) -> float:
        return self.cpu_ticks / os.sysconf("SC_CLK_TCK")

    def memory(self) -> int:
        """The bytes that are resident."""
        with suppress(OSError):
            return int(self._read("statm").split()[1]) * os.sysconf("SC_PAGESIZE")
        return 0

    def ignores(self, signal: int) -> bool:
        return bool(self._field(33) >> (signal - 1) & 1)

    def arguments(self) -> list[str]:
        with suppress(OSError):
            if text := os.fsdecode(self._read("cmdline")).rstrip("\0"):
                return text.split("\0")
        return []

    def open_files(self) -> dict[str, str]:
        """What each descriptor leads to, by a path through which it can be opened again."""
        found = {}
        with suppress(OSError):
            for number in os.listdir(f"/proc/{self.pid}/fd"):
                with suppress(OSError):
                    link = f"/proc/{self.pid}/fd/{number}"
                    found[link] = os.readlink(link).removesuffix(" (deleted)")
        return found

    def watches_files(self) -> bool:
        return "anon_inode:inotify" in self.open_files().values()

    def has_variable(self, assignment: str) -> bool:
        """Unlike `environment`, it does not wait for an exec to end."""
        with suppress(OSError):
            return os.fsencode(assignment) in self._read("environ").split(b"\0")
        return False

    def environment(self) -> dict[str, str]:
        """The variables that it was started with, if we may see them.

        An exec cuts a read of them short, and then hides them until the new program is loaded.
        """
        deadline = time.monotonic() + _EXEC_TIMEOUT
        try:
            while not self._is_whole(block := self._read("environ")):
                if time.monotonic() >= deadline:
                    break
                time.sleep(_EXEC_CHECK_INTERVAL)
        except OSError:
            return {}
        return dict(entry.split("=", 1) for entry in os.fsdecode(block).split("\0") if "=" in entry)

    def _is_whole(self, block: bytes) -> bool:
        """Whether `block` is all of the environment. An exec sets the address of the code last."""
        now = Process(self.pid, self._read("stat"))
        size, start_code, env_start, env_end = map(now._field, (23, 26, 50, 51))
        if start_code:
            return len(block) >= env_end - env_start
        # A zombie or a kernel thread has no memory, and gVisor shows no addresses at all.
        return not size or not ((ours := inspect(os.getpid())) and ours._field(26))

    def _read(self, name: str) -> bytes:
        with open(f"/proc/{self.pid}/{name}", "rb") as file:
            return file.read()


class Effort:
    """What these processes have done so far, with the children that they have reaped."""

    def __init__(self, members: Iterable[Process]) -> None:
        self.cpu_seconds = 0.0
        self.read = self.written = self.stored = 0
        """In bytes. What is stored goes to a disk, also through a mapped file."""
        self.loop_writes = self.loop_written = 0
        """The calls and bytes of processes that have an event loop. They are not in `written`."""
        for process in members:
            self.cpu_seconds += process.cpu_seconds()
            with suppress(OSError, KeyError), open(f"/proc/{process.pid}/io", "rb") as file:
                counts = dict(line.split() for line in file)
                self.read += int(counts[b"rchar:"])
                self.stored += int(counts[b"write_bytes:"])
                if _OF_AN_EVENT_LOOP.intersection(process.open_files().values()):
                    self.loop_writes += int(counts[b"syscw:"])
                    self.loop_written += int(counts[b"wchar:"])
                else:
                    self.written += int(counts[b"wchar:"])


def inspect(pid: int) -> Process | None:
    try:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            stat = os.read(descriptor, 2048)
        finally:
            os.close(descriptor)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    return Process(pid, stat)


def _open_verified(process: Process) -> int | None:
    """A pidfd for exactly that process, if it is alive."""
    try:
        pidfd = linux.pidfd_open(process.pid)
    except (ProcessLookupError, FileNotFoundError):
        return None
    except OSError as error:
        if error.errno == errno.EINVAL:  # The PID now belongs to a thread.
            return None
        raise
    # Check after opening: from then on, the pidfd cannot come to mean another process.
    if process.is_alive():
        return pidfd
    os.close(pidfd)
    return None


def send_signals(process: Process, *signals: int) -> None:
    """Signal that process, if it is alive and ours to signal.

    Without pidfds, its PID could be reused in the moment between the check and the signal.
    """
    if not HAS_PIDFD:
        with suppress(ProcessLookupError, PermissionError):
            for number in signals:
                if process.is_alive():
                    os.kill(process.pid, number)
    elif (pidfd := _open_verified(process)) is not None:
        with suppress(ProcessLookupError, PermissionError):
            for number in signals:
                linux.pidfd_send_signal(pidfd, number)
        os.close(pidfd)


def await_exit(process: Process, seconds: float) -> bool:
    """Returns whether it has exited."""
    if not HAS_PIDFD:
        deadline = time.monotonic() + seconds
        while (alive := process.is_alive()) and time.monotonic() < deadline:
            time.sleep(_EXIT_CHECK_INTERVAL)
        return not alive
    if (pidfd := _open_verified(process)) is None:
        return True
    with open(pidfd):
        return linux.is_readable(pidfd, seconds)


def stdin_of(pid: int) -> str | None:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/0")
    return None
