"""The finished jobs that still have processes, and whether those work. Each keeper knows."""

import math
import time
from contextlib import closing, suppress
from typing import Any

from supervisord_agent.files.job_folder import JobFolder, folders_with_sockets
from supervisord_agent.keeper import protocol

_KEEPERS_TIMEOUT = 2.0
_LEAST_TIMEOUT = 0.1

Leftovers = dict[str, float]
"""By job, the seconds since its leftovers last worked."""


def find(home: str) -> Leftovers:
    found: Leftovers = {}
    deadline = time.monotonic() + _KEEPERS_TIMEOUT
    for folder in folders_with_sockets(home):
        if (quiet := _quiet_for(folder, deadline)) is not None:
            found[folder.job_id] = min(quiet, found.get(folder.job_id, quiet))
    return found


def _quiet_for(folder: JobFolder, deadline: float) -> float | None:
    """`None` if it has no leftovers. If its keeper does not answer, they count as working."""
    with suppress(OSError):  # A job can spoil or delete its folder, and then its keeper knows.
        if folder.marker_is_locked():
            return None
        if (exit_record := folder.read_exit()) and not exit_record.get("leftover_pids"):
            return None
    if (greeting := greeting_of(folder, max(_LEAST_TIMEOUT, deadline - time.monotonic()))) is None:
        return 0.0
    if not greeting.get("ending", {}).get("leftover_pids"):
        return None
    quiet: float | None = greeting.get("quiet")
    return math.inf if quiet is None else quiet


def greeting_of(folder: JobFolder, timeout: float) -> dict[str, Any] | None:
    """What its keeper says first. Empty if it has no keeper, and `None` if that does not answer."""
    with suppress(TimeoutError, BlockingIOError):
        if (connection := folder.connect()) is None:
            return {}
        with closing(connection):
            connection.settimeout(timeout)
            return protocol.receive(connection) or {}
    return None
