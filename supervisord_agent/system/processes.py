"""Finding, signalling and pausing processes, although they fork, exec and exit meanwhile.

A PID can be reused, so it is paired with its start time in ticks. The pair means something only in
one boot and one PID namespace.
"""

import _signal
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress

from . import linux

BOOT_ID = linux.boot_id()
PID_NAMESPACE = linux.pid_namespace()
HAS_PIDFD = linux.has_pidfd()

_EXIT_CHECK_INTERVAL = 0.02
_EXEC_TIMEOUT = 1.0
# The kernel does not announce the end of an exec.
_EXEC_CHECK_INTERVAL = 0.001
# On a machine that forks without rest, every listing has something new.
_MOST_LISTINGS = 10
# A process that is busy in the kernel for longer still stops before it runs any code of its own.
_STOP_TIMEOUT = 2.0
# The kernel tells only a process's parent that it has stopped.
_STOP_CHECK_INTERVAL = 0.001
_AT_REST = b"TtZX"
_SHELLS = ("bash", "dash", "zsh", "ksh", "sh")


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
        """With the children that it has reaped."""
        return sum(map(self._field, range(14, 18))) / os.sysconf("SC_CLK_TCK")

    def memory(self) -> int:
        """The bytes that are resident."""
        return self._field(24) * os.sysconf("SC_PAGESIZE")

    def ignores(self, signal: int) -> bool:
        return bool(self._field(33) >> (signal - 1) & 1)

    def arguments(self) -> list[str]:
        text = os.fsdecode(self.read("cmdline")).rstrip("\0")
        return text.split("\0") if text else []

    def open_files(self) -> dict[str, str]:
        """What each descriptor leads to, by a path through which it can be opened again."""
        found = {}
        with suppress(OSError):
            for number in os.listdir(f"/proc/{self.pid}/fd"):
                with suppress(OSError):
                    link = f"/proc/{self.pid}/fd/{number}"
                    found[link] = os.readlink(link).removesuffix(" (deleted)")
        return found

    def directory(self) -> str:
        return os.readlink(f"/proc/{self.pid}/cwd")

    def pipes_written(self) -> Iterator[str]:
        for link, target in self.open_files().items():
            with suppress(OSError):  # The link's permissions show how the file was opened.
                if target.startswith("pipe:") and os.lstat(link).st_mode & 0o200:
                    yield target

    def is_shell(self) -> bool:
        """A script's `name` is that of its file, and BusyBox's `sh` has only its name to show."""
        program = ""
        with suppress(OSError):
            program = os.readlink(f"/proc/{self.pid}/exe").removesuffix(" (deleted)")
        return os.path.basename(program) in _SHELLS or self.name() in _SHELLS

    def watches_files(self) -> bool:
        return "anon_inode:inotify" in self.open_files().values()

    def has_variable(self, assignment: str) -> bool:
        """Unlike `environment`, it does not wait for an exec to end."""
        return os.fsencode(assignment) in self.read("environ").split(b"\0")

    def environment(self) -> dict[str, str]:
        """The variables that it was started with, if we may see them.

        An exec cuts a read of them short, and then hides them until the new program is loaded.
        """
        deadline = time.monotonic() + _EXEC_TIMEOUT
        try:
            while not self._is_whole(block := self._read_or_fail("environ")):
                if time.monotonic() >= deadline:
                    break
                time.sleep(_EXEC_CHECK_INTERVAL)
        except OSError:
            return {}
        return dict(entry.split("=", 1) for entry in os.fsdecode(block).split("\0") if "=" in entry)

    def _is_whole(self, block: bytes) -> bool:
        """Whether `block` is all of the environment. An exec sets the address of the code last."""
        now = Process(self.pid, self._read_or_fail("stat"))
        size, start_code, env_start, env_end = map(now._field, (23, 26, 50, 51))
        if start_code:
            return len(block) >= env_end - env_start
        if not size:  # A zombie or a kernel thread has no memory.
            return True
        ours = inspect(os.getpid())
        return ours is None or not ours._field(26)  # gVisor shows no addresses, not even ours.

    def read(self, name: str) -> bytes:
        """One of its files in /proc."""
        with suppress(OSError):
            return self._read_or_fail(name)
        return b""

    def _read_or_fail(self, name: str) -> bytes:
        with open(f"/proc/{self.pid}/{name}", "rb") as file:
            return file.read()


def set_title(title: bytes) -> None:
    """Put this in place of our arguments, which takes us out of reach of `pkill -9 -f python`."""
    if ours := inspect(os.getpid()):
        start, end = ours._field(48), ours._field(49)
        if end - start > len(title):
            linux.overwrite(start, title.ljust(end - start, b"\0"))


def inspect(pid: int) -> Process | None:
    try:
        return Process(pid, linux.read_at(f"/proc/{pid}/stat", count=2048))
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None


def _pidfd_of(process: Process) -> AbstractContextManager[int | None]:
    """If `is_alive` is true after this, the pidfd means that process and can mean no other."""
    with suppress(OSError):
        if HAS_PIDFD:
            return linux.pidfd_open(process.pid)
    return nullcontext()


def send_signals(process: Process, *signals: int) -> None:
    """Signal that process, if it is alive and ours to signal.

    Without pidfds, its PID could be reused in the moment between the check and the signal.
    """
    with _pidfd_of(process) as pidfd, suppress(ProcessLookupError, PermissionError):
        if not process.is_alive():
            return
        for number in signals:
            if pidfd is None:
                os.kill(process.pid, number)
            else:
                linux.pidfd_send_signal(pidfd, number)


def await_exit(process: Process, seconds: float) -> bool:
    """Returns whether it has exited."""
    deadline = time.monotonic() + seconds
    with _pidfd_of(process) as pidfd:
        while (alive := process.is_alive()) and time.monotonic() < deadline:
            if pidfd is not None:
                return linux.is_readable(pidfd, seconds)
            time.sleep(_EXIT_CHECK_INTERVAL)
    return not alive


def stdin_of(pid: int) -> str | None:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/0")
    return None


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
        yield from filter(None, map(inspect, map(int, new)))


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
                    send_signals(process, _signal.SIGSTOP)
                    self._stopped[process.pid] = process
            if is_last_round:
                break
            for process in found:
                _await_rest(process, deadline)
        return None

    def end(self) -> None:
        for process in reversed(self._stopped.values()):
            send_signals(process, _signal.SIGCONT)


def may_signal(process: Process) -> bool:
    try:
        os.kill(process.pid, 0)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def _await_rest(process: Process, deadline: float) -> None:
    while time.monotonic() < deadline:
        if (now := inspect(process.pid)) is None or now.state in _AT_REST:
            return
        time.sleep(_STOP_CHECK_INTERVAL)
