"""Handing each started job to a keeper, and recording its result.

Each job has a task that runs one loop, whether the job is new, the daemon has restarted or the
keeper has hung up: observe the folder, do what `recovery.judge` says, and repeat until it ends.
A task can be cut off at any step, so the supervisor needs no shutdown.
"""

import asyncio
import os
import time
from collections.abc import Coroutine
from contextlib import closing, suppress
from functools import partial
from typing import Any, assert_never

from supervisord_agent.files.formats import Cancellation, ExitRecord, Marker
from supervisord_agent.files.job_folder import JobFolder, folders_with_sockets, make_spare
from supervisord_agent.files.observe import Evidence, homeless_tasks, observe, shell_of
from supervisord_agent.rules.recovery import Verdict, judge
from supervisord_agent.rules.restarts import displaced_attempt
from supervisord_agent.store import lifecycle, queries
from supervisord_agent.store.writer import NewEvent, Store
from supervisord_agent.system.clock import timestamp
from supervisord_agent.system.processes import BOOT_ID
from supervisord_agent_client import Job
from supervisord_agent_client.home import Home

from .. import directories, troubles
from ..output.read import output_size
from ..output.secrets import Secrets
from ..troubles import SHORTAGES, back_off
from . import readiness, results
from .keeper_pool import START_KEEPERS, KeeperLink, KeeperPool, NoKeeper
from .kill_lost import stop_leftovers
from .live_job import REACH_KEEPER, LiveJob, Message

_RECOVERY_TIMEOUT = 1.0
# Races with a keeper or a cancel fail a round or two, and are not worth a report.
_QUIET_FAILURES = 2
# About 1.3 s, which outlasts most reinstalls of the package.
_TRIES_TO_START = 6
# A few killed launchers in a row must not fail a job, however short its time limit.
_LEAST_WAIT_FOR_A_KEEPER = 30.0


class Supervisor:
    def __init__(self, home: Home, store: Store) -> None:
        self.live: dict[str, LiveJob] = {}
        """Every unfinished job, in step with the database."""
        self.secrets = Secrets(str(home), store)
        self._unknown_jobs: set[str] = set()
        self._homeless: list[Marker] = []
        self._home = str(home)
        self._store = store
        self._pool = KeeperPool(home)
        self._tasks: set[asyncio.Task[None]] = set()
        store.listeners.append(self._on_event)

    async def recover(self) -> None:
        """Adopt what runs, and record what ended."""
        sockets = await asyncio.to_thread(folders_with_sockets, self._home)
        unclaimed = {folder.name: folder for folder in sockets}
        known: list[asyncio.Future[Any]] = []
        for job, boot_id in await self._store.run(queries.unfinished):
            live = self.live[job.id] = LiveJob(self._home, self._store, job)
            if job.state == "running":
                unclaimed.pop(live.folder().name, None)
                known.append(self._spawn(live.settled(_RECOVERY_TIMEOUT)))
                self._spawn(self._supervise(live, is_new=False, this_boot=boot_id == BOOT_ID))
        self._homeless = [
            task
            for task in await asyncio.to_thread(homeless_tasks, self._home)
            if JobFolder(self._home, os.path.basename(task["socket"])).job_id not in self.live
        ]
        known += [self._spawn(self._dismiss_keeper(folder)) for folder in unclaimed.values()]
        # Wait, so that the first replies are true. The time-out is for a keeper that is stopped.
        if known:
            await asyncio.wait(known, timeout=_RECOVERY_TIMEOUT)

    async def warm_up(self) -> None:
        """Have a keeper ready for the first job."""
        with suppress(NoKeeper):  # The first job will report it.
            self._pool.put_back(await self._pool.take(), reusable=True)

    def count_unknown_jobs(self) -> int:
        """Running jobs that the database lacks, because it or the whole home was replaced."""
        return len(self._unknown_jobs) + sum(bool(shell_of(task)) for task in self._homeless)

    async def track(self, owner: str, ids_or_names: list[str]) -> list[LiveJob]:
        """The jobs as they are now, finished or not."""
        # A queued job takes its turn in the store, because its start may be on its way to the disk.
        known = [self.live[each] for each in ids_or_names if each in self.live]
        if len(known) == len(ids_or_names) and all(live.job.state == "running" for live in known):
            return known
        jobs = await self._store.read(queries.find_all, owner, ids_or_names)
        return [await self.current(job) for job in jobs]

    async def current(self, job: Job) -> LiveJob:
        if job.id not in self.live and not job.done:  # It has ended since that record was read.
            job = await self._store.read(queries.by_id, job.id)
        return self.live.get(job.id) or LiveJob(self._home, self._store, job)

    async def cancel(
        self,
        live: LiveJob,
        grace: float,
        cancellation: Cancellation | None = None,
        first_step: Message | None = None,
    ) -> Job:
        live.stop(grace, cancellation or {}, first_step or {})
        while not live.job.done:  # A loop, because a failing attempt can put it back in the queue.
            changed = live.changed
            if live.job.state == "queued":
                await self._store.run(lifecycle.cancel_queued, live.job.id, live.cancellation)
            elif live.pid is None and await asyncio.to_thread(live.folder().withdraw):
                live.hang_up()  # No keeper can start it now, so stop waiting for one.
            await asyncio.shield(changed)
            live.require_access()
        job = live.job
        if not job.leftover_pids and job.attempt == 1:
            return job
        survivors = await stop_leftovers(list(map(live.folder, live.kept_attempts())), grace)
        size = await asyncio.to_thread(output_size, live.folder())
        return await self._store.run(lifecycle.note_leftovers, job.id, survivors, size)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _on_event(self, event: NewEvent) -> None:
        job = event.job
        if (live := self.live.get(job.id)) is None:
            live = self.live[job.id] = LiveJob(self._home, self._store, job)
        else:
            live.update(job)
        if job.state != "running":  # Before any client hears that the attempt has ended.
            troubles.clear(REACH_KEEPER, job.id)
        match event.type:
            case "job.started":
                self._spawn(self._supervise(live, is_new=True, this_boot=True))
            case "job.finished":
                del self.live[job.id]

    async def _supervise(self, live: LiveJob, *, is_new: bool, this_boot: bool) -> None:
        if live.job.ready_when:
            self._spawn(readiness.watch(live))
        folder, began, failures = live.folder(), time.monotonic(), 0
        known = Evidence(start_file=True) if is_new else None
        for pause in back_off():
            try:
                evidence = known or await asyncio.to_thread(_observe, folder)
                await self._act(live, evidence, this_boot, is_new)
            except OSError as error:
                if (failures := failures + 1) > _QUIET_FAILURES:
                    troubles.report(REACH_KEEPER, error, folder.job_id)
                    if isinstance(error, NoKeeper):
                        await self._give_up_if_due(live, error, failures, began)
            except Exception as error:
                troubles.report(REACH_KEEPER, error, folder.job_id)
            if live.job.done or live.folder().name != folder.name:
                return
            known = None
            await asyncio.sleep(pause)

    async def _give_up_if_due(self, live: LiveJob, why: NoKeeper, tries: int, began: float) -> None:
        """Fail a job that no keeper has claimed. It waits out a shortage, up to its time limit."""
        limit, least = live.job.timeout, 0 if why.is_shortage else _LEAST_WAIT_FOR_A_KEEPER
        if why.is_lasting and tries >= _TRIES_TO_START:
            cause = f"{why}. If sva was moved or removed, install it again and run `sva shutdown`."
            troubles.report(START_KEEPERS, cause)
            await self._fail_unstarted(live, cause)
        elif limit is not None and time.monotonic() > began + max(limit, least):
            cause = f"it had no keeper within its time limit of {limit:g} s: {why}"
            await self._fail_unstarted(live, cause)

    async def _fail_unstarted(self, live: LiveJob, cause: str) -> None:
        exit_record: ExitRecord = {"why": "not_started", "finished_at": timestamp(), "error": cause}
        with suppress(OSError):  # The folder is read-only, and the job's trouble says enough.
            if await asyncio.to_thread(live.folder().fail_unstarted, exit_record):
                await results.record(live, exit_record)

    async def _act(self, live: LiveJob, evidence: Evidence, this_boot: bool, is_new: bool) -> None:
        folder = live.folder()
        match verdict := judge(evidence, this_boot):
            case Verdict.START if self._store.embargo and not is_new:
                raise OSError(self._store.embargo)
            case Verdict.START if _was_delayed(live.job) and (
                cause := await directories.why_unreachable(live.job.cwd.encode())
            ):  # A keeper would hang in `chdir`, out of reach of a cancel or a time limit.
                await self._fail_unstarted(live, cause)
            case Verdict.START:
                if displaced := displaced_attempt(live.job):
                    await live.await_readers(displaced)
                link = await self._pool.take()
                link.send("start", job=folder.name)
                self._store.use_idle_time(partial(make_spare, self._home))
                await self._follow_keeper(live, link)
            case Verdict.ADOPT:
                if (connection := await asyncio.to_thread(folder.connect)) is None:
                    raise OSError(f"its keeper is alive, but {folder.socket_path} is gone")
                await self._follow_keeper(live, KeeperLink(connection))
            case Verdict.FINISH | Verdict.CANCEL:
                exit_record = evidence.exit_record or lifecycle.cancelled_unstarted()
                await results.record(live, exit_record, this_boot)
                await self._dismiss_keeper(folder)
            case Verdict.LOSE:
                await results.lose(live, this_boot)
            case _:
                assert_never(verdict)

    async def _follow_keeper(self, live: LiveJob, link: KeeperLink) -> None:
        reusable = False
        try:
            if (report := await live.follow(link, self.secrets)) is not None:
                live.small_output = bytes.fromhex(report.get("hex") or "")
                await results.record(live, report["ending"])
                await asyncio.sleep(0)  # Answer waiting clients before waking the keeper.
                link.send("recorded")
                reusable = report["reusable"]
            elif live.pid is None:
                raise self._pool.explain_hang_up()
        finally:
            self._pool.put_back(link, reusable)

    async def _dismiss_keeper(self, folder: JobFolder) -> None:
        """For a job with nothing left to record: let its keeper exit, or tidy up if it is dead."""
        with suppress(OSError):
            if (connection := await asyncio.to_thread(folder.connect)) is None:
                await asyncio.to_thread(folder.tidy)
                return
            with closing(KeeperLink(connection)) as link:
                while (message := await link.receive()) and message["type"] != "ended":
                    self._unknown_jobs.add(folder.job_id)
                self._unknown_jobs.discard(folder.job_id)
                link.send("recorded")


def _was_delayed(job: Job) -> bool:
    """Whether it starts later than its directory was checked."""
    return job.started_at != job.created_at or job.schedule is not None


def _observe(folder: JobFolder) -> Evidence:
    """Like `observe`, but a job that has spoilt its own folder is still adopted or finished."""
    try:
        return observe(folder)
    except OSError as error:
        if error.errno in SHORTAGES:
            raise
    if folder.keeper_listens():
        return Evidence(keeper_alive=True)
    os.chmod(folder.path, 0o700)
    try:
        return observe(folder)
    except (IsADirectoryError, PermissionError):  # It may be only the marker that is spoilt.
        return Evidence(exit_record=folder.read_exit())
