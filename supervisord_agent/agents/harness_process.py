"""Finding the harness that started this process, and reading its environment."""

import os
import re
from contextlib import suppress

import psutil

from supervisord_agent.system.processes import Process, inspect, stdin_of
from supervisord_agent_client import Unavailable

# A harness strips the environment to keep secrets from its servers. So sva restores only the
# variables that say where things are, and the user's name, shell, locale and time zone.
_RESTORED_VARIABLES = re.compile(
    r"SVA_(CONFIG|OWNER|HOST)|(\w+_)?(HOME|ROOT|PREFIX|DIRS?)|\w*PATH|VIRTUAL_ENV|TMPDIR"
    r"|USER|LOGNAME|SHELL|LANG|LC_[A-Z]+|TZ"
)


def find_harness() -> Process:
    """Return the nearest ancestor, skipping wrappers that share our stdin (`sh -c`, `uvx`)."""
    process, ours = psutil.Process(), stdin_of(os.getpid())
    with suppress(psutil.Error):  # An ancestor can be hidden from this user.
        while stdin_of(process.pid) == ours and (parent := process.parent()) is not None:
            process = parent
    if (harness := inspect(process.pid)) is None:
        raise Unavailable("The harness that started sva has exited. Start it again.")
    return harness


def restore_environment(harness: Process) -> None:
    """Copy variables that the harness left out, so that the user's daemon and tools are found."""
    with suppress(psutil.Error):  # The harness may be another user's, or hide its memory.
        for name, value in psutil.Process(harness.pid).environ().items():
            if _RESTORED_VARIABLES.fullmatch(name):
                os.environ.setdefault(name, value)
