"""Deleting the files and events of the oldest finished jobs, by `retention` and `max_disk`.

Files are deleted before the commit, so a crash in between only leaves work to do again. A job's
record and its key outlive its files.
"""

import asyncio
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Self

from supervisord_agent.files import sessions
from supervisord_agent.files.job_folder import JobFolder, jobs_with_leftovers
from supervisord_agent.files.tree import Walk
from supervisord_agent.rules import eviction, restarts
from supervisord_agent.settings import Settings
from supervisord_agent.store import lifecycle, retention
from supervisord_agent.store.retention import BATCH, Kept, Totals
from supervisord_agent.store.writer import NewEvent, Store, Transaction
from supervisord_agent.system.clock import timestamp
from supervisord_agent.system.wall_alarm import WallAlarm
from supervisord_agent_client import Cleaned, wire

from . import troubles
from .steps import run_in_steps

_CLEAN_UP = "clean up"
_DELETE_FILES = "delete its files"

# A clean-up frees a little extra and may run a little late, so that it is seldom needed.
_LOW_WATER = 0.9
_LONGEST_LAG = 3600.0
_FIRST_RECHECK = 1.0
# However short `retention` is, a pause in a conversation must not cost it its shell state.
_LEAST_SESSION = 86400.0


class Cleaner:
    def __init__(self, home: str, store: Store, settings: Settings) -> None:
        self._home = home
        self._store = store
        self._settings = settings
        self._turn = asyncio.Lock()
        self._due = asyncio.Event()
        self._lag = min(_LONGEST_LAG, max(1, settings.retention / 10))
        self._irremovable = 0
        self._undeletable: set[str] = set()
        self._awaits_leftovers = False
        self._recheck = _FIRST_RECHECK
        self._totals: Totals | None = None
        """`None` until they have been read, and while they are being read again."""

    async def __aenter__(self) -> Self:
        self._alarm = WallAlarm(self._due.set)
        self._store.listeners.append(self._on_event)
        self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._store.listeners.remove(self._on_event)
        self._task.cancel()
        self._alarm.close()

    def _on_event(self, event: NewEvent) -> None:
        if event.type != "job.finished":
            return
        if event.job.leftover_pids:
            self._recheck = _FIRST_RECHECK
        estimate, totals = lifecycle.disk_estimate(event.job, self._settings), self._totals
        if estimate is None or totals is None or totals.oldest is None:
            self._due.set()
            return
        totals.disk += estimate
        if totals.disk > self._settings.max_disk:
            self._due.set()

    async def _run(self) -> None:
        keep_for = self._settings.retention
        while True:
            self._due.clear()
            failed = False
            try:
                oldest = (await self._clean_if_due()).oldest
                troubles.clear(_CLEAN_UP)
            except Exception as error:
                troubles.report(_CLEAN_UP, error)
                oldest, failed = None, True
            # An expired job that could not go, because it has leftovers, is tried again later.
            self._alarm.set(oldest and max(oldest, timestamp(-keep_for)), keep_for + self._lag)
            # No event says that leftovers or a failure have gone, so look again, ever less often.
            pause = self._recheck if self._awaits_leftovers or failed else None
            try:
                async with asyncio.timeout(pause):
                    await self._due.wait()
            except TimeoutError:
                self._recheck = min(2 * self._recheck, self._lag)

    async def _clean_if_due(self) -> Totals:
        async with self._turn:
            await self._measure()
            if (totals := self._totals) is None or totals.oldest is None:
                totals = await self._read_totals()
        cutoff, max_disk = timestamp(-self._settings.retention - self._lag), self._settings.max_disk
        too_large = totals.disk > max_disk
        if too_large or (totals.oldest is not None and totals.oldest <= cutoff):
            room = int(max_disk * _LOW_WATER) if too_large else max_disk
            await self.clean(wire.Clean(max_disk=room), spare_newest=True)
            totals = await self._read_totals()
            totals.disk -= self._irremovable
        return totals

    async def _read_totals(self) -> Totals:
        self._totals = None  # Until it is back, every finished job wakes us: it may be the first.
        self._totals = await self._store.run(retention.totals)
        return self._totals

    async def _measure(self) -> None:
        """A job with leftover processes stays unmeasured until they can write no more."""
        unmeasured = await self._all(retention.unmeasured_after)
        in_use = await asyncio.to_thread(jobs_with_leftovers, self._home) if unmeasured else set()
        self._awaits_leftovers = any(job.job_id in in_use for job in unmeasured)
        for job in unmeasured:
            if job.job_id not in in_use:
                walks = self._walks(job, delete=False)
                await run_in_steps(chain(*walks))
                await self._store.run(retention.set_disk, job, disk := _bytes_of(walks))
                if self._totals is not None:
                    self._totals.disk += disk - job.disk

    def _walks(self, job: Kept, *, delete: bool) -> list[Walk]:
        attempts = restarts.kept_attempts(job.attempts, job.restart is not None)
        folders = (JobFolder(self._home, job.job_id, each) for each in attempts)
        return [Walk(folder.path, delete=delete) for folder in folders]

    async def clean(self, op: wire.Clean, *, spare_newest: bool = False) -> Cleaned:
        """`spare_newest` keeps the newest result, so that even a huge one can be fetched."""
        keep_for = self._settings.retention if op.retention is None else op.retention
        max_disk = self._settings.max_disk if op.max_disk is None else op.max_disk
        async with self._turn:
            await self._measure()
            in_use = await asyncio.to_thread(jobs_with_leftovers, self._home)
            kept, cutoff = await self._all(retention.kept_after), timestamp(-keep_for)
            # What cannot go must not cost other jobs their files.
            stuck = in_use | self._undeletable
            self._irremovable = sum(each.disk for each in kept if each.job_id in stuck)
            chosen: list[Kept] = []
            fresh: list[Kept] = []
            for each in kept:
                if each.job_id not in in_use:
                    is_due = each.finished_at <= cutoff or each.job_id in self._undeletable
                    (chosen if is_due else fresh).append(each)
            spared = fresh[-1] if spare_newest and fresh else None
            chosen += [each for each in eviction.choose(fresh, max_disk) if each is not spared]
            last_event = max((each.seq for each in chosen), default=0)
            events, freed = max(0, last_event - self._store.cleaned_seq), 0
            for start in range(0, len(chosen), BATCH):
                freed += await self._delete(chosen[start : start + BATCH], op.dry_run)
            if not op.dry_run:
                await self._remove_the_rest(last_event)
                unused = max(keep_for, _LEAST_SESSION) if op.retention is None else keep_for
                await asyncio.to_thread(sessions.remove_unused, self._home, unused)
            gone = [each.job_id for each in chosen if each.job_id not in self._undeletable]
            return Cleaned(gone, freed, events)

    async def _delete(self, jobs: list[Kept], dry_run: bool) -> int:
        """Returns the bytes freed. A job whose files will not go is tried again each clean-up."""
        walks = {job.job_id: self._walks(job, delete=not dry_run) for job in jobs}
        await run_in_steps(chain(*chain(*walks.values())))
        if not dry_run:
            for job_id, attempts in walks.items():
                if failed := next((walk for walk in attempts if walk.error), None):
                    self._undeletable.add(job_id)
                    cause = f"{failed.error}, in {failed.path}. Delete that, and run `sva clean`"
                    troubles.report(_DELETE_FILES, cause, job_id)
                else:
                    self._undeletable.discard(job_id)
                    troubles.clear(_DELETE_FILES, job_id)
            await self._store.run(retention.mark_cleaned, jobs, self._undeletable)
        return _bytes_of(chain(*walks.values()))

    async def _all(self, page_after: Callable[[Transaction, str, str], list[Kept]]) -> list[Kept]:
        jobs: list[Kept] = []
        after = ("", "")
        while page := await self._store.run(page_after, *after):
            jobs += page
            after = (page[-1].finished_at, page[-1].job_id)
        return jobs

    async def _remove_the_rest(self, last_event: int) -> None:
        store = self._store
        while store.cleaned_seq < last_event:
            store.cleaned_seq = await store.run(retention.drop_events, last_event)
        while await store.run(retention.forget_jobs):
            pass
        await store.run(retention.forget_seals)


def _bytes_of(walks: Iterable[Walk]) -> int:
    return sum(walk.bytes for walk in walks)
