"""The keeper's side of a sandbox: starting `init.py` in it, and hearing how the shell ended."""

import _signal
import _socket
import marshal
import os
import sys
from contextlib import suppress
from typing import cast

from supervisord_agent.files.formats import LaunchSpec, SandboxPaths, SandboxSpec
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.files.placeholders import Placeholders
from supervisord_agent.system import processes

from .. import spawn
from ..scope import Scope
from .mount_table import MountTable, bubblewrap

TERMINAL = "/dev/console"
"""The job's terminal in the sandbox, whose /dev/pts has none of the machine's terminals."""

_INIT = spawn.script("sandbox/init.py")
_INIT_OPTIONS = ["-I", "-S", "-X", "utf8", "-c"]
_VENV_SETTINGS = f"{os.path.dirname(os.path.dirname(sys.executable))}/pyvenv.cfg"
_START_TIMEOUT = 30.0
_KILL_TIMEOUT = 5.0
_LONGEST_MESSAGE = 1 << 14  # bubblewrap quotes two paths before it gives the cause.
_READY, _CWD_IS_HIDDEN = b"\0", b"\1"


class Sandbox:
    """A subclass has `_enter`, which starts `init.py` in a sandbox of its kind."""

    advice = ""
    """For when the sandbox cannot be made."""

    def __init__(self, folder: JobFolder, launch_spec: LaunchSpec, scope: Scope | None) -> None:
        self._folder = folder
        self._launch_spec = launch_spec
        self._scope = scope
        self.paths = SandboxPaths(writable=[], hidden=[])
        self.placeholders = Placeholders(folder.file(".placeholders"))
        """Release them only once every process of the sandbox has ended."""
        self.helpers: list[processes.Process] = []
        """The processes that make the sandbox, and `init.py`."""
        self.socket, self._init_end = _socket.socketpair()

    def before_prelude(self) -> str:
        return ""

    def start(self, argv: str, environment: str, streams: tuple[int, int, int]) -> int:
        """Returns the shell's PID. If this raises `OSError`, the job has not run."""
        terminal = os.ttyname(streams[0]) if os.isatty(streams[0]) else None
        for descriptor in streams:
            os.set_inheritable(descriptor, True)
        try:
            shell, variables, terminal = self._enter(terminal)
            program = spawn.for_execve(argv, environment + variables)
            self.socket.sendall(marshal.dumps((*program, streams, terminal)))
            self.socket.shutdown(_socket.SHUT_WR)
            return shell
        except (OSError, ValueError):
            for process in _descendants():
                processes.send_signals(process, _signal.SIGKILL)
                processes.await_exit(process, _KILL_TIMEOUT)
            self.placeholders.release()
            raise
        finally:
            self._folder.remove(".record")

    def close(self) -> None:
        self.socket.close()

    def _enter(self, terminal: str | None) -> tuple[int, str, str | None]:
        """Returns the shell's PID, more variables for it, and its terminal's path in there."""
        raise NotImplementedError

    def _spawn(self, wrapper: list[str], *held: int) -> int:
        """Run `init.py` behind `wrapper`. Returns the shell's PID, once that awaits its order."""
        argv = [*wrapper, sys.executable, *_INIT_OPTIONS, _INIT, os.getcwd(), *map(str, held)]
        # Not the job's variables: LD_PRELOAD would act on the wrapper, outside the sandbox.
        command = "\0".join(argv) + "\0", self._folder.variables()
        if self._scope is not None:
            command = self._scope.wrap(*command)
        to_keeper = self._init_end.fileno()
        spawn.in_new_session(*command, (spawn.NO_INPUT, to_keeper, to_keeper))
        self._init_end.close()
        self._await_shell()
        # The shell knows only its PID in the sandbox. So far it is a copy of `init.py`.
        below = _descendants()
        *_, shell = filter(is_init, below)
        self.helpers = [each for each in below if each is not shell]
        return shell.pid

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
        raise OSError(f"its sandbox could not be made ({cause}). {self.advice}")

    def read_exit(self) -> tuple[int, float, int]:
        """The shell's wait status, CPU seconds and peak memory. Call it once `socket` is readable.

        The job could trace `init.py` and make it say anything, so the values are checked.
        """
        with suppress(OSError, ValueError):
            words = self.socket.recv(_LONGEST_MESSAGE).partition(b"\n")[0].split()
            code, cpu_seconds, max_rss, has_leftovers = map(float, words)
            if not has_leftovers:
                # So that the placeholders are gone before anyone hears of the job's end.
                processes.await_exit(self.helpers[0], _KILL_TIMEOUT)
            if -_signal.NSIG < code < 256 and 0 <= cpu_seconds < 2**62 and 0 <= max_rss < 2**62:
                return int(code) << 8 if code >= 0 else -int(code), cpu_seconds, int(max_rss)
        return _signal.SIGKILL, 0.0, 0  # When PID 1 dies, the kernel kills the others.


class Bubblewrap(Sandbox):
    advice = "`sva doctor` checks bubblewrap."

    def _enter(self, terminal: str | None) -> tuple[int, str, str | None]:
        spec = cast(SandboxSpec, self._launch_spec["sandbox"])
        mounts = MountTable(spec, self._folder.home, self.placeholders, self._launch_spec["env"])
        self.paths = SandboxPaths(writable=mounts.writable, hidden=mounts.hidden)
        self._mount_own_files(mounts, terminal)
        argv = [*bubblewrap(spec["offline"]), *mounts.arguments()]
        if libraries := os.environ.get("LD_LIBRARY_PATH"):  # Python may need them.
            argv += ["--setenv", "LD_LIBRARY_PATH", libraries]
        shell = self._spawn([*argv, "--chdir", "/"])
        mounts.check(shell)
        mounts.pin_links(shell)
        return shell, "TMPDIR=/tmp\0", terminal and TERMINAL

    def _mount_own_files(self, mounts: MountTable, terminal: str | None) -> None:
        folder = self._folder
        for path in (sys.base_prefix, sys.executable, _VENV_SETTINGS):
            mounts.reveal(path)
        mounts.add(folder.file("command"), writable=False)
        mounts.add(folder.artifacts, writable=True)
        for report in ("pipelines", "secrets"):
            os.close(folder.open(report))
            mounts.add(folder.file(report), writable=True)
        if record := self._launch_spec["sandbox"]["record"]:
            # By a second name, because the daemon may delete the record while bwrap starts.
            with suppress(FileNotFoundError):
                os.link(record, folder.file(".record"))
                mounts.add(record, writable=True, source=folder.file(".record"))
        if terminal is not None:
            mounts.add(TERMINAL, writable=True, source=terminal)


def is_init(process: processes.Process) -> bool:
    return process.arguments()[1 : 1 + len(_INIT_OPTIONS)] == _INIT_OPTIONS


def helpers_among(below_keeper: list[processes.Process]) -> list[processes.Process]:
    """Parents come first, so the job's own processes are those after `init.py`."""
    last = next((at for at, each in enumerate(below_keeper) if is_init(each)), len(below_keeper))
    return below_keeper[: last + 1]


def _descendants() -> list[processes.Process]:
    return processes.descendants([os.getpid()], processes.living_children(), None)
