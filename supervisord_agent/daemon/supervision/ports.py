"""Where a job listens, and who else has a port that it should have. It blocks."""

import os
import time
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system import processes, sockets
from supervisord_agent.system.processes import Process

from . import usage
from .live_job import LiveJob

_LONGEST_PROGRAM = 40


class Sighting(NamedTuple):
    hosts: dict[int, str]
    """For each port of the job's, an address on which it listens."""
    missing: int | None
    """The first wanted port that the job does not have."""
    holder: str
    """A sentence on who has that one, or "" if nobody does."""
    cpu_seconds: float
    output_size: int

    @property
    def lacking(self) -> str:
        others = f" (it has {', '.join(map(str, sorted(self.hosts)))})" if self.hosts else ""
        ours = f"none of its processes listens on port {self.missing}{others}"
        return f"{ours}. {self.holder}" if self.holder else ours


class Lookout:
    def __init__(self, live: LiveJob, wanted: list[int]) -> None:
        self._live = live
        self._wanted = wanted
        self._holders: dict[str, Process | None] = {}

    def look(self) -> Sighting:
        live = self._live
        tree = [] if live.job.done else usage.trees([live]).get(live, [])
        hosts, missing, holder = _hosts_of(tree), None, ""
        for port in (each for each in self._wanted if each not in hosts):
            holders = [self._holder_of(each) for each in sorted(sockets.listening_on(port))]
            if not live.job.done:
                # A daemon such as Gradle's starts the job's program, with the job's variables.
                hosts |= _hosts_of([each for each in holders if each and self._is_own(each)])
            if port not in hosts:
                missing = port
                holder = f"Port {port} is held by {self._told(holders[0])}" if holders else ""
                break
        cpu_seconds = sum(each.cpu_seconds() for each in tree)
        return Sighting(hosts, missing, holder, cpu_seconds, self._output_size())

    def _output_size(self) -> int:
        with suppress(OSError):
            return os.stat(self._live.folder().file("output")).st_size
        return 0

    def _holder_of(self, socket: str) -> Process | None:
        known = self._holders.get(socket)
        if socket not in self._holders or (known and socket not in known.open_files().values()):
            self._holders[socket] = sockets.holder_of(socket)
        return self._holders[socket]

    def _is_own(self, process: Process) -> bool:
        """Each attempt has a folder of its own, so no older server can pass."""
        folder = self._started_in(process)
        return folder is not None and folder.name == self._live.folder().name

    def _started_in(self, process: Process | None) -> JobFolder | None:
        """The folder of the attempt whose variables it, or its nearest ancestor, has."""
        home = self._live.folder().home
        while process and process.name() != "sva-keeper":
            if artifacts := process.environment().get("SVA_ARTIFACTS"):
                folder = JobFolder(home, os.path.basename(os.path.dirname(artifacts)))
                return folder if folder.artifacts == artifacts else None
            process = processes.inspect(process.parent)
        return None

    def _told(self, process: Process | None) -> str:
        if process is None:
            return "another user's or a container's process, such as Docker's proxy"
        first, *_ = process.arguments() or [process.name()]
        program = os.path.basename(first.partition(" ")[0])[:_LONGEST_PROGRAM]
        who, job = f"{program!r} (PID {process.pid})", self._live.job
        if self._is_own(process):
            return f"{who}, which this job left running"
        if folder := self._started_in(process):
            is_earlier = folder.job_id == job.id
            return f"{who} of {'an earlier attempt of ' if is_earlier else ''}job {folder.job_id}"
        began = datetime.fromisoformat(job.started_at or job.created_at)
        if process.age() > time.time() - began.timestamp():
            return f"{who}, which is older than this job"
        return f"{who}, which started after this job and may be serving for it"


def _hosts_of(tree: list[Process]) -> dict[int, str]:
    return {port: host for host, port in sorted(usage.listening(tree), reverse=True)}
