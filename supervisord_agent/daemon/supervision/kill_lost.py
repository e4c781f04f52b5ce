"""Killing the processes of a lost job. It blocks, so the daemon runs it on a thread."""

import os
import signal
import time

from supervisord_agent.files.formats import Marker
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system import process_table, processes

_KILL_TIMEOUT = 5.0


def kill_processes_of(folder: JobFolder, marker: Marker | None) -> None:
    """Kill only what is verifiably the job's, and wait until it is gone."""
    deadline = time.monotonic() + _KILL_TIMEOUT
    # In rounds, because a process can fork between being found and being killed.
    while (found := _find(folder, marker)) and time.monotonic() < deadline:
        # Stop them all first. A shell whose child died before it would run its next command.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in found:
                processes.send_signals(process, number)
        for process in found:
            processes.await_exit(process, deadline - time.monotonic())


def _find(folder: JobFolder, marker: Marker | None) -> list[processes.Process]:
    # psutil gives neither the start ticks that a marker has, nor the session.
    living = {
        process: identity
        for process in process_table.snapshot()
        if (identity := processes.inspect(process.pid)) and not identity.zombie
    }
    shell = (marker["pid"], marker["start_ticks"]) if marker else None
    proven = [
        process
        for process, identity in living.items()
        if (identity.pid, identity.start_ticks) == shell
        or process_table.has_variable(process, "SVA_JOB_ID", folder.job_id)
    ]
    # A session id can be reused, so trust it only while one of the job's processes is in it.
    if marker and any(living[process].session == marker["pid"] for process in proven):
        proven += [process for process in living if living[process].session == marker["pid"]]
    roots = [process.pid for process in proven]
    below = process_table.descendants(roots, folder.home, process_table.by_parent(living))
    # A daemon that was started by hand from inside the job carries the job's id too.
    return [living[process] for process in {*proven, *below} if process.pid != os.getpid()]
