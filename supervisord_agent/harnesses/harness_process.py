"""Finding the harness that started this process, and reading its environment.

A harness that drives another host may run on a Mac, so only psutil is used outside Linux. On
Linux it is not loaded, because that would delay every hook.
"""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from supervisord_agent_client import Unavailable
from supervisord_agent_client.platforms import IS_LINUX

if IS_LINUX:
    from supervisord_agent.system import processes
else:
    import psutil

# A harness strips the environment to keep secrets from its servers. So sva restores only the
# variables that say where things are or which one is meant, and the user's name, shell and locale.
_RESTORED_VARIABLES = (
    r"SVA_(CONFIG|OWNER|HOST|VIA)|(\w+_)?(HOME|ROOT|PREFIX|DIRS?)|\w*PATH|VIRTUAL_ENV|TMPDIR"
    r"|USER|LOGNAME|SHELL|LANG|LC_[A-Z]+|TZ|(?i:\w+_PROXY)|\w*(CONFIG|DISPLAY)"
    r"|\w+_(HOST|CONTEXT|PROFILE|PROJECT|REGION|NAMESPACE|WORKSPACE|DEVICES|ENV|VERSION|TOOLCHAIN)"
    r"|\w+_(CONFIG_FILE|CERT|CERT_FILE|CERTS|CA_BUNDLE|CAINFO)"
)
_WRAPPER_NAMES = {"sh", "bash", "dash", "zsh", "fish", "uv", "uvx"}
_DAY = 86400


class Harness(NamedTuple):
    """A process. Its PID means something only on the same boot and in the same namespace."""

    boot_id: str
    pid: int
    start_time: int
    namespace: str

    def is_alive(self) -> bool:
        """False also for a harness that this process cannot see."""
        return _identify(self.pid) == self

    def arguments(self) -> list[str]:
        if IS_LINUX:
            return process.arguments()[1:] if (process := processes.inspect(self.pid)) else []
        with suppress(psutil.Error):
            return psutil.Process(self.pid).cmdline()[1:]
        return []

    def environment(self) -> dict[str, str]:
        """Empty if the harness is another user's, or hides its memory."""
        if IS_LINUX:
            return process.environment() if (process := processes.inspect(self.pid)) else {}
        with suppress(psutil.Error):
            return psutil.Process(self.pid).environ()
        return {}

    def has_terminal(self) -> bool:
        return IS_LINUX and bool((process := processes.inspect(self.pid)) and process.terminal)

    def wait_for_exit(self) -> None:
        while self.is_alive():
            if not IS_LINUX:
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(self.pid).wait()
            elif process := processes.inspect(self.pid):
                processes.await_exit(process, _DAY)


def _identify(pid: int) -> Harness | None:
    if IS_LINUX:  # Here psutil's start time changes when the clock is set.
        found = processes.inspect(pid)
        if found is not None and not found.zombie:
            return Harness(processes.BOOT_ID, pid, found.start_ticks, processes.PID_NAMESPACE)
        return None
    with suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return Harness("-", pid, round(process.create_time() * 1000), "-")
    return None


def find_harness() -> Harness:
    """Return the nearest ancestor that is not a wrapper, such as `sh -c` or `uvx`."""
    pid = os.getpid()
    while parent := _parent_of_wrapper(pid):
        pid = parent
    if (harness := _identify(pid)) is None:
        raise Unavailable("The harness that started sva has exited. Start it again.")
    return harness


def _parent_of_wrapper(pid: int) -> int | None:
    """None if this process is no wrapper, or if its parent is hidden from this user.

    A wrapper shares our stdin. Only Linux shows that, so elsewhere go by the name.
    """
    if IS_LINUX:
        is_wrapper = processes.stdin_of(pid) == processes.stdin_of(os.getpid())
        if is_wrapper and (found := processes.inspect(pid)) and processes.inspect(found.parent):
            return found.parent
        return None
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if (pid == os.getpid() or process.name() in _WRAPPER_NAMES) and (up := process.parent()):
            return up.pid
    return None


def restore_environment(harness: Harness) -> None:
    """Copy variables that the harness left out, so that the user's daemon and tools are found."""
    for name, value in harness.environment().items():
        if name not in os.environ and re.fullmatch(_RESTORED_VARIABLES, name):
            os.environ[name] = value
