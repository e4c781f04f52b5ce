"""Where a job listens, and who else has a port that it should have. It blocks."""

import os
import time
from typing import NamedTuple

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system import processes, sockets
from supervisord_agent.system.processes import Process

from ..output.read import output_size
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
        own = [] if live.job.done else usage.trees([live]).get(live, [])
        own += self._started_for(own)
        hosts = {port: host for host, port in sorted(usage.listening(own), reverse=True)}
        missing, holder = next((port for port in self._wanted if port not in hosts), None), ""
        if missing and (taken := sockets.listening_on(missing)):
            holder = f"Port {missing} is held by {self._describe(self._holder_of(min(taken)))}"
        cpu_seconds = sum(each.cpu_seconds() for each in own)
        return Sighting(hosts, missing, holder, cpu_seconds, output_size(live.folder()))

    def _started_for(self, tree: list[Process]) -> list[Process]:
        """A daemon such as Gradle's starts the job's program, and gives it the job's variables.

        Each attempt has a folder of its own, so no older server has this one.
        """
        mark = f"SVA_ARTIFACTS={self._live.folder().artifacts}"
        pids, began = {each.pid for each in tree}, min((it.start_ticks for it in tree), default=0)
        others = processes.every_process() if tree else ()
        newer = (each for each in others if each.start_ticks >= began and each.pid not in pids)
        return [each for each in newer if each.has_variable(mark)]

    def _holder_of(self, socket: str) -> Process | None:
        known = self._holders.get(socket)
        if socket not in self._holders or (known and socket not in known.open_files().values()):
            self._holders[socket] = sockets.holder_of(socket)
        return self._holders[socket]

    def _started_in(self, process: Process | None) -> JobFolder | None:
        """The folder of the attempt whose variables it, or its nearest ancestor, has."""
        home = self._live.folder().home
        while process and process.name() != "sva-keeper":
            if artifacts := process.environment().get("SVA_ARTIFACTS"):
                folder = JobFolder(home, os.path.basename(os.path.dirname(artifacts)))
                return folder if folder.artifacts == artifacts else None
            process = processes.inspect(process.parent)
        return None

    def _describe(self, process: Process | None) -> str:
        if process is None:
            return "another user's or a container's process, such as Docker's proxy"
        first, *_ = process.arguments() or [process.name()]
        program = os.path.basename(first.partition(" ")[0])[:_LONGEST_PROGRAM]
        who, job = f"{program!r} (PID {process.pid})", self._live.job
        if folder := self._started_in(process):
            if folder.job_id != job.id:
                return f"{who} of job {folder.job_id}"
            if folder.name != self._live.folder().name:
                return f"{who} of an earlier attempt of job {job.id}"
            return f"{who}, which this job left running" if job.done else who
        if process.age() > time.time() - self._live.start_time:
            return f"{who}, which is older than this job"
        return f"{who}, which started after this job and may be serving for it"
