"""A job's processes: starting the shell, reaping, and stopping every descendant."""

import _signal
import os
import time
from contextlib import suppress

from supervisord_agent.files.formats import LaunchSpec
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system import processes
from supervisord_agent.system.clock import NEVER

from . import spawn
from .scope import Scope

_KILL_INTERVAL = 0.1
# What survives KILL this long belongs to another user, or is stuck in the kernel.
_KILL_TIMEOUT = 5.0
_FIRST_CHECK, _LONGEST_CHECK = 0.02, 2.0


class ProcessTree:
    """The keeper is a subreaper and has one job, so all of its descendants are that job's.

    Where the kernel has no subreapers, the job's orphans go to PID 1. They are then known by their
    environment, and nothing announces their exit, so `reap` must be called at `next_check`.
    """

    def __init__(
        self,
        folder: JobFolder,
        launch_spec: LaunchSpec,
        shell: str,
        stdin: int | None,
        stdout: int,
        stderr: int,
    ) -> None:
        self._folder = folder
        self.status: int | None = None
        self.cpu_seconds = 0.0
        self.max_rss = 0
        self.has_children = True
        self.next_kill = self.next_check = NEVER
        self._check_pause = _FIRST_CHECK
        self._give_up_at = NEVER
        self.scope = Scope(folder.job_id, limits) if (limits := launch_spec.get("limits")) else None
        self.started = time.monotonic()
        os.chdir(launch_spec["cwd"])
        own_umask = os.umask(launch_spec["umask"])
        prelude = None
        try:
            argv = f"{shell}\0{folder.file('command')}\0"
            own_variables = f"SVA_JOB_ID={folder.job_id}\0SVA_ARTIFACTS={folder.artifacts}\0"
            environment = launch_spec["env"] + own_variables
            if "prelude" in launch_spec:
                prelude = folder.hand_over_prelude(launch_spec["prelude"])
                environment += f"BASH_ENV=/proc/self/fd/{prelude}\0"
            if self.scope is not None:
                argv, environment = self.scope.wrap(argv, environment)
            self.pid = spawn.in_new_session(argv, environment, stdin, stdout, stderr)
        finally:
            if prelude is not None:
                os.close(prelude)
            os.umask(own_umask)
            os.chdir("/")

    def is_stopping(self) -> bool:
        return self.next_kill < NEVER

    def reap(self) -> None:
        """Collect the processes that have ended. The shell's wait status goes to `status`."""
        try:
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                self.cpu_seconds += usage.ru_utime + usage.ru_stime
                self.max_rss = max(self.max_rss, usage.ru_maxrss * 1024)
                if pid == self.pid and self.status is None:
                    self.status = status
        except ChildProcessError:
            self.has_children = False
        if not processes.HAS_SUBREAPERS and self.status is not None:
            self.has_children = bool(_descendants(self._folder))
            self.next_check = time.monotonic() + self._check_pause if self.has_children else NEVER
            self._check_pause = min(2 * self._check_pause, _LONGEST_CHECK)

    def members(self) -> list[processes.Process]:
        """Zombies are included, so the list is never empty while a child is still to be reaped."""
        return _descendants(self._folder) if self.has_children else []

    def signal_group(self, number: int) -> None:
        if self.status is None:  # Until the shell is reaped, its PID cannot be reused.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def stop(self, grace: float) -> None:
        """TERM now and KILL after `grace`. Asking again can only bring the KILL forward."""
        if not self.is_stopping():
            # CONT too, because a stopped process cannot act on TERM.
            self._signal_all(_signal.SIGTERM, _signal.SIGCONT)
            if self.next_check < NEVER:
                self.next_check, self._check_pause = time.monotonic(), _FIRST_CHECK
        self.next_kill = min(self.next_kill, time.monotonic() + grace)

    def continue_stopping(self) -> None:
        now = time.monotonic()
        if now >= self._give_up_at or (self.status is not None and not self.members()):
            self.next_kill = self._give_up_at = NEVER
        elif now >= self.next_kill:
            # Repeated, because a process can fork between being listed and being killed.
            self._signal_all(_signal.SIGKILL)
            self.next_kill = now + _KILL_INTERVAL
            self._give_up_at = min(self._give_up_at, now + _KILL_TIMEOUT)

    def _signal_all(self, *numbers: int) -> None:
        members = self.members()
        # Signal the group first and at once, so that the shell cannot start its next command.
        for number in numbers:
            self.signal_group(number)
        for process in members:
            if process.group != self.pid or self.status is not None:
                processes.send_signals(process, *numbers)


def _descendants(folder: JobFolder) -> list[processes.Process]:
    """All below this process, parents first. Like `process_table.descendants`, without psutil."""
    children: dict[int, list[processes.Process]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        if (process := processes.inspect(int(name))) is not None:
            children.setdefault(process.parent, []).append(process)
    if not processes.HAS_SUBREAPERS:
        children.setdefault(os.getpid(), []).extend(
            orphan
            for orphan in children.pop(1, ())
            if _has_variable(orphan.pid, f"SVA_ARTIFACTS={folder.artifacts}")
        )
    found, parents = [], [os.getpid()]
    while parents:
        for child in children.pop(parents.pop(), ()):
            if not _has_variable(child.pid, f"SVA_SERVING={folder.home}"):
                found.append(child)
                parents.append(child.pid)
    return found


def _has_variable(pid: int, assignment: str) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
        return os.fsencode(assignment) in environment.read().split(b"\0")
    return False
