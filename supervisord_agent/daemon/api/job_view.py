"""Jobs as clients see them: the stored record, plus output, usage and `waiting_for`."""

import asyncio

from msgspec.structs import replace

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.shell import failed_stages
from supervisord_agent.store import queues
from supervisord_agent.store.writer import Store
from supervisord_agent_client import Job, text

from .. import troubles
from ..output import renderer
from ..output.read import Tail, output_size
from ..supervision import usage
from ..supervision.supervisor import Supervisor


class JobViews:
    def __init__(self, home: str, store: Store, supervisor: Supervisor) -> None:
        self._home = home
        self._store = store
        self._supervisor = supervisor

    async def one(self, job: Job, output: bytes = b"", *, measured: bool = False) -> Job:
        """`output` saves reading the file, if it is the whole of it."""
        is_whole = job.done and job.output_bytes == len(output) and job.attempt == 1
        is_plain = not any(control in output for control in b"\r\b\x1b")  # So it is cheap to clean.
        if is_whole and is_plain and not job.leftover_pids:
            return await self._with_tail(job, Tail(text.clean(output)))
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
                    size, dropped = output_size(folder), folder.count_dropped()
                    job = replace(job, pid=pid, output_bytes=size, dropped_bytes=dropped, usage=use)
                    if "|" in job.command:  # They are stored only when it ends.
                        job = replace(job, failed_stages=failed_stages.read(folder, job.command))
                elif tails and job.done:  # The file may have been deleted or cut short since.
                    missing = job.output_bytes - output_size(folder)
                    job = replace(job, dropped_bytes=max(job.dropped_bytes, missing))
                if job.leftover_pids:
                    job = replace(job, leftovers=usage.leftovers(job, folder))
                described.append(job)
            return described

        views = await asyncio.to_thread(describe_all) if jobs else []
        return [await self._with_tail(job) for job in views] if tails else views

    async def _with_tail(self, job: Job, tail: Tail | None = None) -> Job:
        folder = JobFolder(self._home, job.id, job.attempt)
        tail = tail or await renderer.tail(job, folder)
        return replace(job, tail=tail.text, tail_partial=tail.is_partial)
