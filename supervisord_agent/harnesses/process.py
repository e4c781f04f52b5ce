"""The harness that started this process."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ..keeper.processes import Process, inspect

# Variables that say where things are. A harness that strips the environment means to keep secrets
# from its servers, so nothing else is taken back.
_LOCATES = re.compile(
    r"SVA_(CONFIG|OWNER|HOST)|(\w+_)?(HOME|ROOT|PREFIX|DIRS?)|\w*PATH|VIRTUAL_ENV|TMPDIR"
    r"|USER|LOGNAME|SHELL|LANG|LC_[A-Z]+|TZ"
)


def find_harness() -> Process:
    """The nearest ancestor that did not merely hand its own stdin down, as `sh -c` and `uvx` do."""
    ours = _stdin_of(os.getpid())
    process = inspect(os.getpid())
    assert process is not None
    while (parent := inspect(process.parent)) is not None:
        process = parent
        if _stdin_of(process.pid) != ours:
            break
    return process


def _stdin_of(pid: int) -> str | None:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/0")
    return None


def restore_environment(harness: Process) -> None:
    """Take what the harness did not pass on, so that the user's daemon and tools are found."""
    with suppress(OSError):  # Another user's process, or one that hides its memory.
        for entry in Path(f"/proc/{harness.pid}/environ").read_bytes().split(b"\0"):
            name, _, value = os.fsdecode(entry).partition("=")
            if _LOCATES.fullmatch(name):
                os.environ.setdefault(name, value)
