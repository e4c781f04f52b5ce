"""Jobs as clients see them: the stored record, plus output, usage and `waiting_for`."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.shell import failed_stages
from supervisord_agent.store import queues
from supervisord_agent.store.writer import Store
from supervisord_agent_client import FailedStage, Job, text

from .. import troubles
from ..output import renderer
from ..output.read import output_size
from ..supervision import usage
from ..supervision.supervisor import Supervisor


class JobViews:
    def __init__(self, home: str, store: Store, supervisor: Supervisor) -> None:
        self._home = home
        self._store = store
        self._supervisor = supervisor

    async def one(self, job: Job, output: bytes = b"", *, measured: bool = False) -> Job:
        """`output` saves reading the file, if it is the whole of it."""
        has_more_on_disk = job.leftover_pids or "|" in job.command or job.attempt > 1
        is_plain = not any(control in output for control in b"\r\b\x1b")  # So it is cheap to clean.
        if job.done and job.output_bytes == len(output) and is_plain and not has_more_on_disk:
            return replace(job, tail=text.clean(output))
        return (await self.many([job], tails=True, measured=measured))[0]

    async def many(
        self, jobs: list[Job], *, tails: bool = False, measured: bool = False
    ) -> list[Job]:
        running = [
            live
            for job in jobs
            if job.state == "running" and (live := self._supervisor.live.get(job.id))
        ]
        pids = {live.job.id: live.pid for live in running}
        queued = [job for job in jobs if job.state == "queued"]
        waits = await self._store.run(queues.explain, queued) if queued else {}
        for job in jobs:
            if not job.done and (trouble := troubles.holding_up(job)):
                waits[job.id] = f"{waits[job.id]}, and {trouble}" if job.id in waits else trouble

        def describe_all() -> list[Job]:
            uses = usage.measure(running) if measured and running else {}
            described = []
            for job in jobs:
                folder = JobFolder(self._home, job.id, job.attempt)
                if job.id in waits:
                    job = replace(job, waiting_for=waits[job.id])
                if job.state == "running":
                    pid, use = pids.get(job.id), uses.get(job.id)
                    job = replace(job, pid=pid, output_bytes=output_size(folder), usage=use)
                    job = replace(job, dropped_bytes=folder.count_dropped())
                elif tails and job.done:  # The file may have been deleted or cut short since.
                    missing = job.output_bytes - output_size(folder)
                    job = replace(job, dropped_bytes=max(job.dropped_bytes, missing))
                if job.leftover_pids:
                    job = replace(job, leftovers=usage.leftovers(job, folder))
                if tails:
                    tail = renderer.cheap_tail(job, folder)
                    job = replace(job, tail=tail, failed_stages=_stages(job, folder))
                described.append(job)
            return described

        views = await asyncio.to_thread(describe_all) if jobs else []
        return [await self._rendered(job) if tails and job.tail is None else job for job in views]

    async def _rendered(self, job: Job) -> Job:
        folder = JobFolder(self._home, job.id, job.attempt)
        return replace(job, tail=await renderer.costly_tail(job, folder))


def _stages(job: Job, folder: JobFolder) -> list[FailedStage]:
    with suppress(OSError):
        if "|" in job.command:
            return failed_stages.parse(folder.read_pipelines(), job.command)
    return []
