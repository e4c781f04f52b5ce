"""A job's processes: starting the shell, reaping, and pausing or stopping every descendant."""

import _signal
import os
import time
from contextlib import suppress

from supervisord_agent.files.formats import LaunchSpec
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system import process_trees, processes
from supervisord_agent.system.clock import NEVER
from supervisord_agent.system.process_trees import Pause
from supervisord_agent.system.processes import Process

from . import spawn
from .sandbox.sandbox import Sandbox
from .scope import Scope

_KILL_INTERVAL = 0.1
# What survives KILL this long belongs to another user, or is stuck in the kernel.
_KILL_TIMEOUT = 5.0
_FIRST_CHECK, _LONGEST_CHECK = 0.02, 2.0


class ProcessTree:
    """The keeper is a subreaper and has one job, so all of its descendants are that job's.

    Where the kernel has no subreapers, the job's orphans go to PID 1. They are then known by their
    environment, and nothing announces their exit, so `reap` must be called at `next_check`.

    In a sandbox, two helpers stand between the keeper and the shell. They end by themselves, after
    the job's last process.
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
        self._pause: Pause | None = None
        self._first_signal: _FirstSignal | None = None
        self.scope = Scope(folder.job_id, limits) if (limits := launch_spec.get("limits")) else None
        confined = launch_spec.get("sandbox")
        self.sandbox = Sandbox(folder, confined, launch_spec["env"]) if confined else None
        self.started = time.monotonic()
        os.chdir((confined or launch_spec)["cwd"])
        own_umask = os.umask(launch_spec["umask"])
        prelude = None
        try:
            argv = f"{shell}\0{folder.file('command')}\0"
            environment = launch_spec["env"] + folder.variables()
            if withheld := launch_spec.get("withheld"):
                environment = _without(withheld, environment)
            if "prelude" in launch_spec:
                prelude = folder.hand_over_prelude(launch_spec["prelude"])
                environment += f"BASH_ENV=/proc/self/fd/{prelude}\0"
            if self.sandbox is not None:
                streams = (stdin or 0, stdout, stderr)
                self.pid = self.sandbox.start(argv, environment, streams, self.scope, self.members)
                self.started = time.monotonic()
            else:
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

    def is_paused(self) -> bool:
        return self._pause is not None

    def hear_from_sandbox(self) -> None:
        """The shell is not the keeper's child there, so its wait status comes as a message."""
        assert self.sandbox is not None
        self.status, self.cpu_seconds, self.max_rss = self.sandbox.read_exit()

    def reap(self) -> None:
        """Collect the processes that have ended. The shell's wait status goes to `status`."""
        try:
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                if self.sandbox is not None:
                    continue
                self.cpu_seconds += usage.ru_utime + usage.ru_stime
                self.max_rss = max(self.max_rss, usage.ru_maxrss * 1024)
                if pid == self.pid and self.status is None:
                    self.status = status
        except ChildProcessError:
            self.has_children = False
            if self.sandbox is not None:
                self.sandbox.placeholders.release()
        if not processes.HAS_SUBREAPERS and self.status is not None:
            self.has_children = bool(_descendants(self._folder, self.sandbox is not None))
            self.next_check = time.monotonic() + self._check_pause if self.has_children else NEVER
            self._check_pause = min(2 * self._check_pause, _LONGEST_CHECK)

    def members(self) -> list[Process]:
        """Zombies are included, so the list is never empty while a child is still to be reaped."""
        return _descendants(self._folder, self.sandbox is not None) if self.has_children else []

    def without_helpers(self, members: list[Process]) -> list[Process]:
        if self.sandbox is None:
            return members
        return [process for process in members if process.pid not in self.sandbox.helpers]

    def signal_group(self, number: int) -> None:
        if self.status is None:  # Until the shell is reaped, its PID cannot be reused.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def pause(self) -> str | None:
        """Stop every process, or else none. Returns the reason, if it stopped none."""
        if self.is_stopping():
            return "it is being cancelled, or has timed out. Wait for its end."
        self._pause = self._pause or Pause()
        if (foreign := self._pause.stop(lambda: self.without_helpers(self.members()))) is None:
            return None
        self.resume()
        return f"its process {foreign} runs as another user, as under sudo. Try again after that."

    def resume(self) -> None:
        if self._pause is not None:
            self._pause.end()
            self._pause = None

    def stop_main_first(self, number: int, grace: float) -> None:
        """Signal the main process, and `stop` once that has exited or `grace` has passed."""
        if self.status is None and not self.is_stopping():
            script = self._folder.file("command")
            self._first_signal = _FirstSignal(number, self.pid, script, self.members())
            self.resume()
        if self._first_signal is None:
            self.stop(grace)
        else:  # A new daemon sends the order again, which must not cut the wait short.
            self._first_signal.grace = min(grace, self._first_signal.grace)
            self.next_kill = time.monotonic()

    def stop(self, grace: float) -> None:
        """TERM now and KILL after `grace`. Asking again can only bring the KILL forward."""
        if self._first_signal is not None:
            grace = min(grace, self._first_signal.grace)
            self._first_signal, self.next_kill = None, NEVER
        if self.is_paused():  # In this order, no process goes on with its work before its TERM.
            self._signal_all(_signal.SIGTERM)
            self.resume()
            self._signal_all(_signal.SIGCONT)
        elif not self.is_stopping():
            # CONT too, because a stopped process cannot act on TERM.
            self._signal_all(_signal.SIGTERM, _signal.SIGCONT)
            if self.next_check < NEVER:
                self.next_check, self._check_pause = time.monotonic(), _FIRST_CHECK
        self.next_kill = min(self.next_kill, time.monotonic() + grace)

    def continue_stopping(self) -> None:
        if self._first_signal is not None:
            if not self._first_signal.is_over():  # Its receivers need not be our children.
                self.next_kill = time.monotonic() + _KILL_INTERVAL
                return
            self.stop(self._first_signal.grace)
        now = time.monotonic()
        if now >= self._give_up_at or (self.status is not None and not self.members()):
            self.next_kill = self._give_up_at = NEVER
        elif now >= self.next_kill:
            # Repeated, because a process can fork between being listed and being killed.
            # The first round spares a sandbox's helpers, so that they can report the exit.
            self._signal_all(_signal.SIGKILL, helpers=self._give_up_at < NEVER)
            self.next_kill = now + _KILL_INTERVAL
            self._give_up_at = min(self._give_up_at, now + _KILL_TIMEOUT)

    def _signal_all(self, *numbers: int, helpers: bool = False) -> None:
        members = self.members() if helpers else self.without_helpers(self.members())
        # Signal the group first and at once, so that the shell cannot start its next command.
        for number in numbers:
            self.signal_group(number)
        for process in members:
            if process.group != self.pid or self.status is not None:
                processes.send_signals(process, *numbers)


class _FirstSignal:
    """The signal that a cancel can give the main process, before all the processes get TERM."""

    def __init__(self, number: int, shell: int, script: str, members: list[Process]) -> None:
        self.grace = float("inf")
        self._sent_at = time.monotonic()
        self._receivers = [each for each in members if each.pid == shell]
        # bash passes no signal on, so the program that it is waiting for is a main process too.
        if any(script in each.arguments() for each in self._receivers):
            children = (each for each in members if each.parent == shell)
            self._receivers += filter(_is_in_the_foreground, children)
        for process in self._receivers:
            processes.send_signals(process, number)

    def is_over(self) -> bool:
        """Whether the main process has exited, or has had its time."""
        return time.monotonic() >= self._sent_at + self.grace or not any(
            each.is_alive() for each in self._receivers
        )


def _is_in_the_foreground(child: Process) -> bool:
    """A script starts `command &` with INT and QUIT ignored."""
    return not (child.ignores(_signal.SIGINT) and child.ignores(_signal.SIGQUIT))


def _without(names: list[str], environment: str) -> str:
    entries = environment.split("\0")
    return "\0".join(each for each in entries if each.partition("=")[0] not in names)


def _descendants(folder: JobFolder, sandboxed: bool) -> list[Process]:
    """All below this process, parents first."""
    everyone = list(process_trees.every_process())
    if not processes.HAS_SUBREAPERS:
        own = f"SVA_ARTIFACTS={folder.artifacts}"
        for process in everyone:
            if process.parent == 1 and process.has_variable(own):
                process.parent = os.getpid()
    # A sandbox cannot hold the home's daemon, whatever a process there claims to be.
    home = None if sandboxed else folder.home
    return process_trees.descendants([os.getpid()], process_trees.by_parent(everyone), home)
