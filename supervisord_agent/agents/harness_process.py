"""The harness that started this process."""

import os
import re
from contextlib import suppress

import psutil

from supervisord_agent.system.processes import Process, inspect, stdin_of
from supervisord_agent_client import Unavailable

# Variables that say where things are. A harness that strips the environment means to keep secrets
# from its servers, so nothing else is taken back.
_RESTORED_VARIABLES = re.compile(
    r"SVA_(CONFIG|OWNER|HOST)|(\w+_)?(HOME|ROOT|PREFIX|DIRS?)|\w*PATH|VIRTUAL_ENV|TMPDIR"
    r"|USER|LOGNAME|SHELL|LANG|LC_[A-Z]+|TZ"
)


def find_harness() -> Process:
    """The nearest ancestor that did not merely hand its own stdin down, as `sh -c` and `uvx` do."""
    process, ours = psutil.Process(), stdin_of(os.getpid())
    with suppress(psutil.Error):  # An ancestor can be hidden from this user.
        while stdin_of(process.pid) == ours and (parent := process.parent()) is not None:
            process = parent
    if (harness := inspect(process.pid)) is None:
        raise Unavailable("The harness that started sva has exited. Start it again.")
    return harness


def restore_environment(harness: Process) -> None:
    """Take what the harness did not pass on, so that the user's daemon and tools are found."""
    with suppress(psutil.Error):  # Another user's process, or one that hides its memory.
        for name, value in psutil.Process(harness.pid).environ().items():
            if _RESTORED_VARIABLES.fullmatch(name):
                os.environ.setdefault(name, value)
