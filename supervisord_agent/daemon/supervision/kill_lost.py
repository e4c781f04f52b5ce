"""Killing the processes of a lost job. It blocks, so the daemon runs it on a thread."""

import os
import signal
import time
from contextlib import suppress

import psutil

from supervisord_agent.files.formats import Marker
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.files.observe import shell_of
from supervisord_agent.system import process_table, processes

_KILL_TIMEOUT = 5.0


def kill_processes_of(folder: JobFolder, marker: Marker | None) -> list[int]:
    """Kill only what is verifiably the job's, and wait until it is gone. Returns the survivors."""
    deadline = time.monotonic() + _KILL_TIMEOUT
    # In rounds, because a process can fork between being found and being killed.
    while (found := _find(folder, marker)) and time.monotonic() < deadline:
        # Stop them all first. A shell whose child died before it would run its next command.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in found:
                processes.send_signals(process, number)
        for process in found:
            processes.await_exit(process, deadline - time.monotonic())
    return [process.pid for process in found]


def _find(folder: JobFolder, marker: Marker | None) -> list[processes.Process]:
    # psutil gives neither the start ticks that a marker has, nor the session.
    living = {
        process: identity
        for process in process_table.snapshot()
        if (identity := processes.inspect(process.pid)) and not identity.zombie
    }
    shell = shell_of(marker)
    proven = [
        process
        for process in living
        if (shell and process.pid == shell.pid) or _carries_id(process, folder)
    ]
    # A session id can be reused, so trust it only while one of the job's processes is in it.
    if marker and any(living[process].session == marker["pid"] for process in proven):
        proven += [process for process in living if living[process].session == marker["pid"]]
    roots = [process.pid for process in proven]
    below = process_table.descendants(roots, folder.home, process_table.by_parent(living))
    # A daemon that was started by hand from inside the job carries the job's id too.
    return [living[process] for process in {*proven, *below} if process.pid != os.getpid()]


def _carries_id(process: psutil.Process, folder: JobFolder) -> bool:
    variables = process_table.environment(process)
    if variables.get("SVA_JOB_ID") != folder.job_id:
        return False
    started_in = variables.get("SVA_ARTIFACTS", "").rpartition("/jobs/")[0]
    return not is_another_home(started_in, folder)


def is_another_home(started_in: str, folder: JobFolder) -> bool:
    """Whether the job belongs to a home of which ours is a copy. A moved home has no original."""
    with suppress(OSError):
        return not os.path.samefile(started_in, folder.home)
    return False
