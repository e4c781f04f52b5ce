"""Deleting old files by `retention` and `max_disk`, and old events by `retention` alone.

Files are deleted before the commit, so a crash in between only leaves work to do again. A job's
record and its key outlive its files.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Self

from supervisord_agent.files import sessions
from supervisord_agent.files.job_folder import JobFolder, jobs_with_leftovers
from supervisord_agent.files.tree import Walk
from supervisord_agent.rules import eviction, restarts
from supervisord_agent.settings import Settings
from supervisord_agent.store import lifecycle, retention
from supervisord_agent.store.retention import BATCH, KEY_MEMORY, Kept, Totals
from supervisord_agent.store.writer import NewEvent, Store, Transaction
from supervisord_agent.system.clock import timestamp
from supervisord_agent.system.wall_alarm import WallAlarm
from supervisord_agent_client import Cleaned, Job
from supervisord_agent_client.protocol import wire

from . import troubles
from .ended_attempts import Attempt, EndedAttempts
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
    def __init__(
        self, home: str, store: Store, settings: Settings, unfinished: Iterable[Job]
    ) -> None:
        self.may_run = asyncio.Event()
        """Until this is set, it cleans up only when it is asked to."""
        self._home = home
        self._store = store
        self._settings = settings
        self._turn = asyncio.Lock()
        self._due = asyncio.Event()
        self._lag = min(_LONGEST_LAG, max(1, settings.retention / 10))
        self._irremovable = 0
        self._undeletable: set[str] = set()
        self._being_read: Counter[str] = Counter()
        self._attempts = EndedAttempts(home)
        for job in unfinished:
            self._attempts.follow(job)
        self._expired_up_to = ""
        """The cutoff of the last clean-up that came by itself."""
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

    @contextmanager
    def sparing(self, job_id: str) -> Iterator[None]:
        """Keep the job's files for a reader that is still on its way through them."""
        self._being_read[job_id] += 1
        try:
            yield
        finally:
            self._being_read -= Counter([job_id])

    def _on_event(self, event: NewEvent) -> None:
        job, totals = event.job, self._totals
        self._attempts.follow(job)
        if totals is None or totals.oldest is None or (job.state == "queued" and job.attempt > 1):
            self._due.set()
        if event.type != "job.finished":
            return
        if job.leftover_pids:
            self._recheck = _FIRST_RECHECK
        if (estimate := lifecycle.disk_estimate(job, self._settings)) is None:
            self._due.set()
        elif totals is not None:
            totals.disk += estimate
            if self._is_too_large(totals):
                self._due.set()

    def _is_too_large(self, totals: Totals) -> bool:
        return totals.disk + self._attempts.disk() > self._settings.max_disk

    async def _run(self) -> None:
        keep_for = self._settings.retention
        await self.may_run.wait()
        while True:
            self._due.clear()
            failed = False
            try:
                oldest = (await self._clean_if_due()).oldest
                troubles.clear(_CLEAN_UP)
            except Exception as error:
                troubles.report(_CLEAN_UP, error)
                oldest, failed = None, True
            self._alarm.set(oldest and max(oldest, self._expired_up_to), keep_for + self._lag)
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
        too_large = self._is_too_large(totals)
        # What has outlived one clean-up, such as an unread result, waits a while for the next.
        self._expired_up_to = min(self._expired_up_to, timestamp(-self._settings.retention))
        oldest = totals.oldest and max(totals.oldest, self._expired_up_to)
        if too_large or (oldest is not None and oldest <= cutoff):
            room = int(max_disk * _LOW_WATER) if too_large else max_disk
            self._expired_up_to = timestamp(-self._settings.retention)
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
        await self._attempts.measure()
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
        # An unread result lasts as long as its key, unless the caller names a time.
        keep_unread = max(keep_for, KEY_MEMORY) if op.retention is None else keep_for
        max_disk = self._settings.max_disk if op.max_disk is None else op.max_disk
        async with self._turn:
            await self._measure()
            in_use = await asyncio.to_thread(jobs_with_leftovers, self._home) | {*self._being_read}
            kept = await self._all(retention.kept_after)
            cutoff, cutoff_if_unread = timestamp(-keep_for), timestamp(-keep_unread)
            # What cannot go must not cost other jobs their files.
            stuck = in_use | self._undeletable
            self._irremovable = sum(each.disk for each in kept if each.job_id in stuck)
            removable = self._attempts.removable(but=stuck)
            self._irremovable += self._attempts.disk() - sum(each.disk for each in removable)
            chosen: list[Kept] = []
            fresh: list[Kept] = []
            for each in kept:
                if each.job_id not in in_use:
                    has_expired = each.finished_at <= (cutoff_if_unread if each.unread else cutoff)
                    (chosen if has_expired or each.job_id in stuck else fresh).append(each)
            spared = fresh[-1] if spare_newest and fresh else None
            candidates: list[Attempt | Kept] = [*removable, *fresh]
            evicted = eviction.choose(candidates, max_disk)
            chosen += [each for each in evicted if isinstance(each, Kept) and each is not spared]
            old_attempts = [each for each in evicted if isinstance(each, Attempt)]
            freed = await self._attempts.delete(old_attempts, op.dry_run)
            for start in range(0, len(chosen), BATCH):
                freed += await self._delete(chosen[start : start + BATCH], op.dry_run)
            last_event = await self._last_event_before(cutoff)
            events = last_event - self._store.cleaned_seq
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

    async def _last_event_before(self, cutoff: str) -> int:
        last = self._store.cleaned_seq
        while (later := await self._store.run(retention.expired_events, last, cutoff)) > last:
            last = later
        return last

    async def _remove_the_rest(self, last_event: int) -> None:
        store = self._store
        while store.cleaned_seq < last_event:
            store.cleaned_seq = await store.run(retention.drop_events, last_event)
        while await store.run(retention.forget_jobs):
            pass
        await store.run(retention.forget_seals)


def _bytes_of(walks: Iterable[Walk]) -> int:
    return sum(walk.bytes for walk in walks)
