"""Seeing each released job through to a recorded ending.

One task a job runs the same loop for a new job, after a restart, and when a keeper goes quiet:
look at the folder, do what `states.judge` says, and if that brought no ending, look again.
"""

import asyncio
import logging
import shutil
from collections.abc import Callable, Coroutine, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

from supervisord_agent_client import Event, Job, StorageError
from supervisord_agent_client.home import Home

from ..evidence import Evidence, look
from ..keeper.folder import JobFolder, jobs_with_sockets, make_spare, spare_of
from ..keeper.formats import Ending
from ..keeper.processes import BOOT_ID
from ..settings import Settings
from . import ledger, output, queries
from .keepers import KeeperLink, KeeperPool
from .live import LiveJob
from .remains import kill_remains
from .states import Verdict, judge
from .store import Store

log = logging.getLogger(__name__)

_RECOVERY_PATIENCE = 1.0


def _back_off() -> Iterator[float]:
    """Pauses between tries at something that no event will announce, such as free disk space."""
    yield from (0, 0.01, 0.05, 0.25)
    while True:
        yield 1.0


def _remove_scratch(home: str) -> None:
    # After a power cut, the spare could be a used folder whose rename was forgotten.
    # A rehearsal's folder stays behind when its launcher is killed.
    for path in (Path(spare_of(home)), *Path(home).glob("rehearsal-*")):
        shutil.rmtree(path, ignore_errors=True)


class Supervisor:
    def __init__(self, home: Home, store: Store, settings: Settings) -> None:
        self.live: dict[str, LiveJob] = {}
        """Every unfinished job, in step with the database."""
        self.strangers: set[str] = set()
        """Running jobs that the database does not know, because it was replaced under them."""
        self._home = str(home)
        self._store = store
        self._settings = settings
        self._pool = KeeperPool(home)
        self._tasks: set[asyncio.Task[None]] = set()
        self._queued: set[str] = set()
        self._slot_freed = asyncio.Event()
        self._spare_used = asyncio.Event()

    async def __aenter__(self) -> Self:
        """Recover: adopt what runs, record what ended, and start what can."""
        self._store.listeners.append(self._on_event)
        await asyncio.to_thread(_remove_scratch, self._home)
        with suppress(StorageError):  # Only tidiness, so it must not keep jobs from being served.
            await self._store.run(ledger.clear_dead_tickets)
        with_sockets = set(await asyncio.to_thread(jobs_with_sockets, self._home))
        known: list[asyncio.Future[Any]] = []
        for job, boot_id in await self._store.run(queries.unfinished):
            live = self.live[job.id] = LiveJob()
            if job.state == "queued":
                self._queued.add(job.id)
            else:
                known.append(self._spawn(live.settled(_RECOVERY_PATIENCE)))
                self._spawn(self._supervise(job.id, this_boot=boot_id == BOOT_ID))
        for job_id in with_sockets - self.live.keys():
            known.append(self._spawn(self._dismiss_keeper(self.folder(job_id))))
        self._spawn(self._release_queued())
        self._spawn(self._make_spares())
        self._slot_freed.set()
        # So that the first answers are true. A stopped keeper must not hold them up for long.
        if known:
            await asyncio.wait(known, timeout=_RECOVERY_PATIENCE)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._store.listeners.remove(self._on_event)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._pool.close()

    def folder(self, job_id: str) -> JobFolder:
        return JobFolder(self._home, job_id)

    async def cancel(self, job: Job, grace: float) -> Job:
        if job.state == "queued":
            job = await self._store.run(ledger.cancel_queued, job.id)
        if (live := self.live.get(job.id)) is not None:
            if live.pid is None and await asyncio.to_thread(self.folder(job.id).withdraw):
                live.hang_up()  # No keeper can start it now, so none need be heard from.
            live.stop(grace)
            job = await asyncio.shield(live.ended)
        elif not job.done:
            job = await self._store.run(queries.by_id, job.id)
        return await self._stop_leftovers(job, grace) if job.leftover_pids else job

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _on_event(self, event: Event) -> None:
        job = event.job
        if job.id not in self.live:
            self.live[job.id] = LiveJob()
        self._queued.discard(job.id)
        if job.state == "queued":
            self._queued.add(job.id)
        elif job.state == "running":
            self._spawn(self._supervise(job.id, known=Evidence(ticket=True)))
        else:
            self.live.pop(job.id).ended.set_result(job)
            if self._queued:
                self._slot_freed.set()

    async def _release_queued(self) -> None:
        while True:
            await self._slot_freed.wait()
            self._slot_freed.clear()
            await self._persist(lambda: self._store.run(ledger.release_queued, self._settings))

    async def _make_spares(self) -> None:
        while True:
            await self._spare_used.wait()
            self._spare_used.clear()
            await asyncio.to_thread(make_spare, self._home)

    async def _persist(self, write: Callable[[], asyncio.Future[Any]]) -> None:
        """Write until it works. Meanwhile the facts are safe in the folder or with the keeper."""
        for tries, pause in enumerate(_back_off()):
            try:
                await write()
            except StorageError as error:
                if tries == 0:
                    log.error("%s The daemon keeps trying.", error)
                await asyncio.sleep(pause)
            else:
                return

    async def _supervise(
        self, job_id: str, this_boot: bool = True, known: Evidence | None = None
    ) -> None:
        folder, live = self.folder(job_id), self.live[job_id]
        complained = False
        for pause in _back_off():
            try:
                evidence = known or await asyncio.to_thread(look, folder)
                await self._act(folder, live, evidence, this_boot)
            except Exception as error:
                if not complained:
                    is_bug = not isinstance(error, OSError)
                    log.warning("Job %s: %r. Trying again.", job_id, error, exc_info=is_bug)
                complained = True
            if live.ended.done():
                return
            known = None
            await asyncio.sleep(pause)

    async def _act(
        self, folder: JobFolder, live: LiveJob, evidence: Evidence, this_boot: bool
    ) -> None:
        match judge(evidence, this_boot):
            case Verdict.START:
                link = await self._pool.take()
                link.send("start", job=folder.job_id)
                self._spare_used.set()
                await self._hear_out(folder, live, link)
            case Verdict.ADOPT:
                if (connection := await asyncio.to_thread(folder.connect)) is not None:
                    await self._hear_out(folder, live, KeeperLink(connection))
            case Verdict.FINISH | Verdict.CANCEL:
                await self._record(folder, evidence.ending or ledger.cancelled_unstarted())
                await self._dismiss_keeper(folder)
            case Verdict.LOSE:
                await self._lose(folder, live, this_boot)

    async def _hear_out(self, folder: JobFolder, live: LiveJob, link: KeeperLink) -> None:
        reusable = False
        try:
            if (heard := await live.follow(link)) is not None:
                await self._record(folder, heard[0])
                link.send("recorded")
                reusable = heard[1]
        finally:
            if reusable:
                self._pool.put_back(link)
            else:
                link.close()

    async def _record(self, folder: JobFolder, ending: Ending) -> None:
        await self._persist(lambda: self._store.run(ledger.finish, folder.job_id, ending))

    async def _lose(self, folder: JobFolder, live: LiveJob, this_boot: bool) -> None:
        marker = await asyncio.to_thread(folder.read_marker)
        if this_boot:
            cause = "Its keeper was killed, or its folder was deleted before it started"
            await asyncio.to_thread(kill_remains, folder, marker)
        else:
            cause = "The machine restarted"
        reason = f"{cause}, so nobody knows how it ended. It will not be run again."
        pid = marker["pid"] if marker else live.pid
        size = await asyncio.to_thread(output.size_of, folder)
        await asyncio.to_thread(folder.tidy)
        await self._persist(lambda: self._store.run(ledger.lose, folder.job_id, reason, pid, size))

    async def _dismiss_keeper(self, folder: JobFolder) -> None:
        """Let the keeper of a job that needs no recording go or, if it is dead, tidy up."""
        with suppress(OSError):
            if (connection := await asyncio.to_thread(folder.connect)) is None:
                await asyncio.to_thread(folder.tidy)
                return
            with closing(KeeperLink(connection)) as link:
                while (message := await link.receive()) and message["type"] != "ended":
                    self.strangers.add(folder.job_id)
                self.strangers.discard(folder.job_id)
                link.send("recorded")

    async def _stop_leftovers(self, job: Job, grace: float) -> Job:
        folder, survivors = self.folder(job.id), None
        if (connection := await asyncio.to_thread(folder.connect)) is not None:
            with closing(KeeperLink(connection)) as link:
                link.send("stop", grace=grace)
                while survivors is None and (message := await link.receive()):
                    survivors = message.get("survivors")
        if survivors is None:  # They had ended already, or their keeper was killed.
            await asyncio.to_thread(kill_remains, folder, None)
        size = await asyncio.to_thread(output.size_of, folder)
        return await self._store.run(ledger.note_leftovers, job.id, survivors or [], size)
