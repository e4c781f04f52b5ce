"""Ending the processes of an attempt that is over: a lost job's, or a job's leftovers."""

import asyncio
import os
import signal
import time
from contextlib import closing, suppress

from supervisord_agent.files.formats import Marker
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.files.observe import held_markers, shell_of
from supervisord_agent.system import processes
from supervisord_agent.system.processes import Pause, Process, may_signal

from .keeper_pool import KeeperLink

_KILL_TIMEOUT = 5.0


async def stop_leftovers(folders: list[JobFolder], grace: float) -> list[int]:
    """Returns the processes that survived."""
    answers = await asyncio.gather(*(_ask_to_stop(folder, grace) for folder in folders))
    if None in answers:  # The leftovers had exited already, or their keeper was killed.
        answers.append(await asyncio.to_thread(kill_processes_of, folders[-1], None))
    return list({pid: None for answer in answers for pid in answer or ()})


async def _ask_to_stop(folder: JobFolder, grace: float) -> list[int] | None:
    """The processes that survived, if their keeper answers."""
    survivors = None
    if (connection := await asyncio.to_thread(folder.connect)) is not None:
        with closing(KeeperLink(connection)) as link:
            link.send("stop", grace=grace)
            while survivors is None and (message := await link.receive()):
                survivors = message.get("survivors")
    return survivors


def kill_processes_of(folder: JobFolder, marker: Marker | None) -> list[int]:
    """Kill only what is verifiably the job's, and wait until it is gone. Returns the survivors."""
    search = _Search(folder, marker)
    found = search.find()
    deadline = time.monotonic() + _KILL_TIMEOUT
    while found and time.monotonic() < deadline:
        # Stop them all first. A shell whose child died before it would run its next command, and
        # a new child may have only its parent to show whose it is.
        Pause().stop(lambda: list(filter(may_signal, search.find())))
        for process in (found := search.find()):
            processes.send_signals(process, signal.SIGKILL)
        for process in found:
            processes.await_exit(process, deadline - time.monotonic())
        found = search.find()
    return [process.pid for process in found]


class _Search:
    """It remembers what it has proved, because the process that was the proof can exit."""

    def __init__(self, folder: JobFolder, marker: Marker | None) -> None:
        self._folder = folder
        self._proven = {_identity(shell)} if (shell := shell_of(marker)) else set()
        self._session = marker["pid"] if marker else None
        self._owns_session = shell is not None
        """An empty session's id can be reused, so it takes a proven member to show this."""

    def find(self) -> list[Process]:
        """The job's living processes. They are sorted by age, which puts parents first."""
        living, found = [], []
        for process in processes.every_process():
            if not process.zombie:
                living.append(process)
                if _identity(process) in self._proven or _carries_id(process, self._folder):
                    found.append(process)
        in_session = [process for process in living if process.session == self._session]
        self._owns_session = any(self._owns_session or each in found for each in in_session)
        if self._owns_session:
            found += in_session
        roots, children = [process.pid for process in found], processes.by_parent(living)
        found += processes.descendants(roots, children, self._folder.home)
        self._proven.update(map(_identity, found))
        # A daemon that was started by hand from inside the job carries the job's id too.
        return sorted({process for process in found if process.pid != os.getpid()}, key=_identity)


def _identity(process: Process) -> tuple[int, int]:
    return process.start_ticks, process.pid


def _carries_id(process: Process, folder: JobFolder) -> bool:
    variables = process.environment()
    if variables.get("SVA_JOB_ID") != folder.job_id:
        return False
    started_in = variables.get("SVA_ARTIFACTS", "").rpartition("/jobs/")[0]
    return not is_another_home(started_in, folder)


def is_another_home(started_in: str, folder: JobFolder) -> bool:
    """Whether the job belongs to a home of which ours is a copy. A moved home has no original."""
    if started_in == folder.home:
        return False
    with suppress(OSError):  # A new home at our old path does not have this job.
        return not os.path.samefile(JobFolder(started_in, folder.name).path, folder.path)
    # The original may have moved too. Then its keeper is alive, and does not listen here.
    kept = (JobFolder(folder.home, os.path.basename(each["socket"])) for each in held_markers())
    return any(each.job_id == folder.job_id and not each.keeper_listens() for each in kept)
