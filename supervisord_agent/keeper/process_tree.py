"""A job's processes: starting the shell, reaping, and pausing or stopping every descendant."""

import _signal
import os
import select
import time
from collections.abc import Iterator
from contextlib import suppress

from supervisord_agent.files.formats import LaunchSpec
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system import linux, oom, processes
from supervisord_agent.system.clock import NEVER
from supervisord_agent.system.processes import Process

from . import interruption, spawn
from .input.variables import with_own_terminal
from .sandbox.launched import Launched
from .sandbox.sandbox import Bubblewrap, Sandbox
from .scope import Scope

_MAX_LISTED_PIDS = 256
_KILL_INTERVAL = 0.1
_INTERRUPTION_INTERVAL = 0.05
# What survives KILL this long belongs to another user, or is stuck in the kernel.
_KILL_TIMEOUT = 5.0
_FIRST_CHECK, _LONGEST_CHECK = 0.02, 2.0


class ProcessTree:
    """The keeper is a subreaper and has one job, so all of its descendants are that job's.

    Where the kernel has no subreapers, the job's orphans go to PID 1. They are then known by their
    environment, and nothing announces their exit, so they are looked for on a timer.

    In a sandbox, helpers stand between the keeper and the shell. They end by themselves, after
    the job's last process.
    """

    def __init__(self, folder: JobFolder, child_ended: int) -> None:
        self.pid = 0
        """The shell's, once it has started."""
        self.shell_runs = self.has_children = False
        self.started = self.cpu_seconds = 0.0
        self.status = self.max_rss = 0
        self.earlier_oom_kills: int | None = None
        self.scope: Scope | None = None
        self.sandbox: Sandbox | None = None
        self._folder = folder
        self._child_ended = child_ended
        self._next_kill = self._give_up_at = self._next_check = NEVER
        self._check_pause = _FIRST_CHECK
        self._pause: processes.Pause | None = None
        self._main: list[Process] | None = None
        """Those that have had a cancel's first signal, while the TERM waits for them."""
        self._main_signalled_at = self._grace = NEVER
        self._interruption: Iterator[bool] | None = None

    def start(self, launch_spec: LaunchSpec, shell: str, streams: tuple[int, int, int]) -> None:
        folder = self._folder
        if limits := launch_spec.get("limits"):
            self.scope = Scope(folder.job_id, limits)
        argv = launch_spec.get("argv") or f"{shell}\0{folder.file('command')}\0"
        environment = with_own_terminal(launch_spec["env"], streams[0]) + folder.variables()
        if withheld := launch_spec.get("withheld"):
            entries = environment.split("\0")
            environment = "\0".join(each for each in entries if each.split("=")[0] not in withheld)
        os.chdir(launch_spec.get("sandbox", launch_spec)["cwd"])
        own_umask = os.umask(launch_spec["umask"])
        self.earlier_oom_kills, own_score = oom.count_kills(), oom.expose_children()
        prelude = None
        try:
            if "sandbox" in launch_spec:
                kind = Launched if "launcher" in launch_spec["sandbox"] else Bubblewrap
                self.sandbox = kind(folder, launch_spec, self.scope)
            if "prelude" in launch_spec:
                first_lines = self.sandbox.before_prelude() if self.sandbox else ""
                prelude = folder.hand_over_prelude(first_lines + launch_spec["prelude"])
                environment += f"BASH_ENV=/proc/self/fd/{prelude}\0"
            self.started = time.monotonic()
            if self.sandbox is not None:
                self.pid = self.sandbox.start(argv, environment, streams)
                self.started = time.monotonic()
            else:
                if self.scope is not None:
                    argv, environment = self.scope.wrap(argv, environment)
                with spawn.soft_limits(launch_spec.get("rlimits", ())):
                    self.pid = spawn.in_new_session(argv, environment, streams)
            self.shell_runs = self.has_children = True
        finally:
            if prelude is not None:
                os.close(prelude)
            if own_score is not None:
                oom.set_score(own_score)
            os.umask(own_umask)
            os.chdir("/")

    def close(self) -> None:
        if self.scope is not None:
            self.scope.close()
        if self.sandbox is not None:
            self.sandbox.close()

    def is_stopping(self) -> bool:
        return self._next_kill < NEVER

    def is_paused(self) -> bool:
        return self._pause is not None

    def register(self, poller: select.poll) -> float:
        """Returns when to go on, if nothing happens before."""
        poller.register(self._child_ended, select.POLLIN)
        if self.sandbox is not None and self.shell_runs:
            poller.register(self.sandbox.socket, select.POLLIN)
        if self._interruption is not None:  # It waits for processes that are not our children.
            return min(self._next_kill, time.monotonic() + _INTERRUPTION_INTERVAL)
        return min(self._next_kill, self._next_check)

    def reap(self, ready: dict[int, int]) -> bool:
        """Collect the processes that have ended. Returns whether there may have been any."""
        if self.sandbox is not None and self.sandbox.socket.fileno() in ready:
            # The shell is not the keeper's child there, so its wait status comes as a message.
            self.status, self.cpu_seconds, self.max_rss = self.sandbox.read_exit()
            self.shell_runs = False
        elif self._child_ended in ready:
            os.read(self._child_ended, 4096)
        elif time.monotonic() < self._next_check:
            return False
        try:
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                if self.sandbox is None:
                    self.cpu_seconds += usage.ru_utime + usage.ru_stime
                    self.max_rss = max(self.max_rss, usage.ru_maxrss * 1024)
                    if pid == self.pid and self.shell_runs:
                        self.status, self.shell_runs = status, False
        except ChildProcessError:
            self.has_children = False
            if self.sandbox is not None:
                self.sandbox.placeholders.release()
        if not linux.HAS_SUBREAPERS and not self.shell_runs:
            self.has_children = bool(self._descendants())
            self._next_check = time.monotonic() + self._check_pause if self.has_children else NEVER
            self._check_pause = min(2 * self._check_pause, _LONGEST_CHECK)
        return True

    def members(self) -> list[Process]:
        """Parents first. With zombies, so it is never empty while a child is still to be reaped."""
        return self._descendants() if self.has_children else []

    def _descendants(self) -> list[Process]:
        everyone = list(processes.every_process())
        if not linux.HAS_SUBREAPERS:
            own = f"SVA_ARTIFACTS={self._folder.artifacts}"
            for process in everyone:
                if process.parent == 1 and process.has_variable(own):
                    process.parent = os.getpid()
        # A sandbox cannot hold the home's daemon, whatever a process there claims to be.
        home = None if self.sandbox else self._folder.home
        return processes.descendants([os.getpid()], processes.by_parent(everyone), home)

    def _without_helpers(self, members: list[Process]) -> list[Process]:
        helpers = [each.pid for each in self.sandbox.helpers] if self.sandbox else []
        return [each for each in members if each.pid not in helpers]

    def _job_members(self) -> list[Process]:
        return self._without_helpers(self.members())

    def living_pids(self, members: list[Process]) -> list[int]:
        """Those of `members` to show to the user."""
        pids = [each.pid for each in self._without_helpers(members) if not each.zombie]
        return pids[:_MAX_LISTED_PIDS]

    def signal_group(self, number: int) -> None:
        if self.shell_runs:  # Until the shell is reaped, its PID cannot be reused.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def has_pipeline(self) -> bool:
        return bool(interruption.pipe_readers(self._job_members()))

    def press_ctrl_c(self) -> None:
        for process in interruption.in_foreground(self._job_members(), self.pid):
            processes.send_signals(process, _signal.SIGINT)

    def pause(self) -> str | None:
        """Stop every process, or else none. Returns the reason, if it stopped none."""
        if self.is_stopping():
            return "it is being cancelled, or has timed out. Wait for its end."
        self._pause = self._pause or processes.Pause()
        if (foreign := self._pause.stop(self._job_members)) is None:
            return None
        self.resume()
        return f"its process {foreign} runs as another user, as under sudo. Try again after that."

    def resume(self) -> None:
        if self._pause is not None:
            self._pause.end()
            self._pause = None

    def stop(self, grace: float, first_signal: int | None = None) -> None:
        """TERM now and KILL after `grace`. Asking again can only bring the KILL forward.

        With a first signal, that begins once the main process has exited or `grace` has passed.
        """
        if first_signal is not None and self.shell_runs and not self.is_stopping():
            self._signal_main(first_signal)
        if self._main is not None:
            grace = self._grace = min(grace, self._grace)
            if first_signal is not None:  # A new daemon repeats the order, so keep waiting.
                self._next_kill = time.monotonic()
                return
            self._main, self._next_kill = None, NEVER
        if not self.is_stopping():
            # In this order, no paused process goes on with its work before its TERM.
            members = self._job_members()
            self._signal(members, _signal.SIGTERM)
            self.resume()
            self._signal(members, _signal.SIGCONT)  # A stopped process cannot act on TERM.
            if self._next_check < NEVER:
                self._next_check, self._check_pause = time.monotonic(), _FIRST_CHECK
        self._next_kill = min(self._next_kill, time.monotonic() + grace)

    def interrupt(self, grace: float) -> None:
        """Like `stop`, but with an INT before the TERM."""
        if not self.is_stopping():
            self._interruption = interruption.interrupt(self._job_members, self.pid, grace)
            self._pause = None  # The interruption continues each process itself.
        self._next_kill = min(self._next_kill, time.monotonic() + grace)

    def _signal_main(self, number: int) -> None:
        members = self.members()
        self._main = [each for each in members if each.pid == self.pid]
        # bash passes no signal on, so the program that it is waiting for is a main process too.
        if any(self._folder.file("command") in each.arguments() for each in self._main):
            children = (each for each in members if each.parent == self.pid)
            self._main += filter(_is_in_the_foreground, children)
        for process in self._main:
            processes.send_signals(process, number)
        self._main_signalled_at = time.monotonic()
        self.resume()

    def continue_stopping(self, reaped: bool) -> bool:
        """Returns whether the stop has just come to its end."""
        if self._interruption is not None and not next(self._interruption, False):
            self._interruption, reaped = None, True
        if not self.is_stopping() or not (reaped or time.monotonic() >= self._next_kill):
            return False
        if self._main is not None:
            has_time = time.monotonic() < self._main_signalled_at + self._grace
            if has_time and any(each.is_alive() for each in self._main):
                self._next_kill = time.monotonic() + _KILL_INTERVAL  # They need not be children.
                return False
            self.stop(self._grace)
        now = time.monotonic()
        if now >= self._give_up_at or not (self.shell_runs or self.members()):
            self._next_kill = self._give_up_at = NEVER
            self._interruption = None
        elif now >= self._next_kill:
            # Repeated, because a process can fork between being listed and being killed.
            members = self.members()
            if self._give_up_at == NEVER:  # Spare a sandbox's helpers once, to report the exit.
                members, self._give_up_at = self._without_helpers(members), now + _KILL_TIMEOUT
            self._signal(members, _signal.SIGKILL)
            self._next_kill = now + _KILL_INTERVAL
        return not self.is_stopping()

    def _signal(self, members: list[Process], number: int) -> None:
        # Signal the group first and at once, so that the shell cannot start its next command.
        self.signal_group(number)
        for process in members:
            if process.group != self.pid or not self.shell_runs:
                processes.send_signals(process, number)


def _is_in_the_foreground(child: Process) -> bool:
    """A script starts `command &` with INT and QUIT ignored."""
    return not (child.ignores(_signal.SIGINT) and child.ignores(_signal.SIGQUIT))
