"""The keeper's side of a sandbox: starting `init.py` in it, and hearing how the shell ended."""

import _signal
import _socket
import marshal
import os
import sys
from contextlib import suppress

from supervisord_agent.files.formats import LaunchSpec, SandboxPaths
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.files.placeholders import Placeholders
from supervisord_agent.system import processes

from .. import spawn
from ..scope import Scope
from .mount_table import MountTable, bubblewrap

TERMINAL = "/dev/console"
"""The job's terminal in the sandbox, whose /dev/pts has none of the machine's terminals."""

_INIT = spawn.script("sandbox/init.py")
_VENV_SETTINGS = f"{os.path.dirname(os.path.dirname(sys.executable))}/pyvenv.cfg"
_START_TIMEOUT = 30.0
_KILL_TIMEOUT = 5.0
_LONGEST_MESSAGE = 1 << 14  # bubblewrap quotes two paths before it gives the cause.
_READY, _CWD_IS_HIDDEN = b"\0", b"\1"


class Sandbox:
    def __init__(self, folder: JobFolder, launch_spec: LaunchSpec, scope: Scope | None) -> None:
        self._folder = folder
        self._spec = launch_spec["sandbox"]
        self._environment = launch_spec["env"]
        self._scope = scope
        self.placeholders = Placeholders(folder.file(".placeholders"))
        """Release them only once every process of the sandbox has ended."""
        self.helpers: list[processes.Process] = []
        """bwrap and `init.py`."""
        self.socket, self._init_end = _socket.socketpair()

    def start(self, argv: str, environment: str, streams: tuple[int, int, int]) -> int:
        """Returns the shell's PID. If this raises `OSError`, the job has not run."""
        terminal = os.ttyname(streams[0]) if os.isatty(streams[0]) else None
        for descriptor in streams:
            os.set_inheritable(descriptor, True)
        try:
            mounts = MountTable(self._spec, self._folder.home, self.placeholders, self._environment)
            self.paths = SandboxPaths(writable=mounts.writable, hidden=mounts.hidden)
            self._mount_own_files(mounts, terminal)
            self._spawn(mounts)
            self._await_shell()
            *self.helpers, shell = _descendants()  # The shell knows only its PID in the sandbox.
            mounts.check(shell.pid)
            mounts.pin_links(shell.pid)
            program = spawn.for_execve(argv, f"{environment}TMPDIR=/tmp\0")
            self.socket.sendall(marshal.dumps((*program, streams, terminal and TERMINAL)))
            self.socket.shutdown(_socket.SHUT_WR)
            return shell.pid
        except (OSError, ValueError):
            for process in _descendants():
                processes.send_signals(process, _signal.SIGKILL)
                processes.await_exit(process, _KILL_TIMEOUT)
            self.placeholders.release()
            raise
        finally:
            self._folder.remove(".record")

    def _spawn(self, mounts: MountTable) -> None:
        argv = [*bubblewrap(self._spec["offline"]), *mounts.arguments()]
        if libraries := os.environ.get("LD_LIBRARY_PATH"):  # Python may need them.
            argv += ["--setenv", "LD_LIBRARY_PATH", libraries]
        argv += ["--chdir", "/", sys.executable, "-I", "-S", "-X", "utf8", "-c", _INIT, os.getcwd()]
        # Not the job's variables: LD_PRELOAD would act on bwrap, which is outside the sandbox.
        command = "\0".join(argv) + "\0", self._folder.variables()
        if self._scope is not None:
            command = self._scope.wrap(*command)
        to_keeper = self._init_end.fileno()
        spawn.in_new_session(*command, (spawn.NO_INPUT, to_keeper, to_keeper))
        self._init_end.close()

    def _mount_own_files(self, mounts: MountTable, terminal: str | None) -> None:
        folder = self._folder
        for path in (sys.base_prefix, sys.executable, _VENV_SETTINGS):
            mounts.reveal(path)
        mounts.add(folder.file("command"), writable=False)
        mounts.add(folder.artifacts, writable=True)
        for report in ("pipelines", "secrets"):
            os.close(folder.open(report))
            mounts.add(folder.file(report), writable=True)
        if record := self._spec["record"]:
            # By a second name, because the daemon may delete the record while bwrap starts.
            with suppress(FileNotFoundError):
                os.link(record, folder.file(".record"))
                mounts.add(record, writable=True, source=folder.file(".record"))
        if terminal is not None:
            mounts.add(TERMINAL, writable=True, source=terminal)

    def _await_shell(self) -> None:
        self.socket.settimeout(_START_TIMEOUT)
        said = b""
        try:
            while more := self.socket.recv(_LONGEST_MESSAGE):
                if more.endswith(_READY):
                    return
                if more.endswith(_CWD_IS_HIDDEN):
                    raise OSError(
                        f"Cannot run in {os.getcwd()!r}, which the sandbox hides. Give another cwd."
                    )
                said = (said + more)[:_LONGEST_MESSAGE]
        except TimeoutError:
            said = b"It took too long."
        cause = said.decode(errors="replace").partition("\n")[0].rstrip(".")
        if self._scope is not None and (failure := self._scope.failure()):
            raise OSError(failure)
        raise OSError(f"its sandbox could not be made ({cause}). `sva doctor` checks bubblewrap.")

    def read_exit(self) -> tuple[int, float, int]:
        """The shell's wait status, CPU seconds and peak memory. Call it once `socket` is readable.

        The job could trace `init.py` and make it say anything, so the values are checked.
        """
        with suppress(OSError, ValueError):
            words = self.socket.recv(_LONGEST_MESSAGE).split()
            code, cpu_seconds, max_rss, has_leftovers = map(float, words)
            if not has_leftovers:
                # So that the placeholders are gone before anyone hears of the job's end.
                processes.await_exit(self.helpers[0], _KILL_TIMEOUT)
            if -_signal.NSIG < code < 256 and 0 <= cpu_seconds < 2**62 and 0 <= max_rss < 2**62:
                return int(code) << 8 if code >= 0 else -int(code), cpu_seconds, int(max_rss)
        return _signal.SIGKILL, 0.0, 0  # When PID 1 dies, the kernel kills the others.


def _descendants() -> list[processes.Process]:
    return processes.descendants([os.getpid()], processes.living_children(), None)
