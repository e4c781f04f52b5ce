"""Ending what a lost job left running. It blocks, so the daemon runs it on a thread."""

import os
import select
import signal
import time
from contextlib import suppress

import psutil

from ..keeper import processes
from ..keeper.folder import JobFolder
from ..keeper.formats import Marker

_PATIENCE = 5.0


def kill_remains(folder: JobFolder, marker: Marker | None) -> None:
    """Kill only what is verifiably the job's, and wait until it is gone."""
    deadline = time.monotonic() + _PATIENCE
    # In rounds, because a process can fork between being found and being killed.
    while (found := _find(folder, marker)) and time.monotonic() < deadline:
        # All are stopped first, or a shell whose child died before it would run its next command.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in found:
                processes.send_signals(process, number)
        for process in found:
            _await_end(process, deadline)


def _find(folder: JobFolder, marker: Marker | None) -> list[processes.Process]:
    living = [process for process in processes.everyone() if not process.zombie]
    leader = (marker["pid"], marker["start_ticks"]) if marker else None
    proven = [
        process
        for process in living
        if (process.pid, process.start_ticks) == leader or _job_id(process.pid) == folder.job_id
    ]
    # A session's number can be reused, so it counts only while a proven process is in it.
    if marker and any(process.session == marker["pid"] for process in proven):
        proven += [process for process in living if process.session == marker["pid"]]
    below = processes.descendants([process.pid for process in proven], folder.home, living)
    # A daemon that was started by hand from inside the job carries the job's id too.
    return [process for process in {*proven, *below} if process.pid != os.getpid()]


def _job_id(pid: int) -> str | None:
    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).environ().get("SVA_JOB_ID")
    return None


def _await_end(process: processes.Process, deadline: float) -> None:
    pidfd = processes.open_verified(process.pid, process.start_ticks)
    if pidfd is not None:
        poller = select.poll()
        poller.register(pidfd, select.POLLIN)
        poller.poll(1000 * max(0, deadline - time.monotonic()))
        os.close(pidfd)
