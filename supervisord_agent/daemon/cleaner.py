"""Deleting old files by `retention` and `max_disk`, and old events by `retention` alone.

Files are deleted before the commit, so a crash in between only leaves work to do again. A job's
record and its key outlive its files.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Self

from supervisord_agent.files import sessions
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.files.tree import Walk
from supervisord_agent.idle import leftovers
from supervisord_agent.rules import restarts
from supervisord_agent.settings import Settings
from supervisord_agent.store import lifecycle, retention
from supervisord_agent.store.retention import BATCH, KEY_MEMORY, Kept, Totals
from supervisord_agent.store.writer import NewEvent, Store
from supervisord_agent.system.clock import timestamp
from supervisord_agent.system.wall_alarm import WallAlarm
from supervisord_agent_client import Cleaned, Job
from supervisord_agent_client.protocol import wire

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
        self._run_again = {job.id: job for job in unfinished if job.attempt > 1}
        self._attempts: dict[str, dict[int, int]] = {}
        """The bytes of those jobs' earlier attempts, by job and number."""
        self._attempts_disk = 0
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
        if job.done:
            self._run_again.pop(job.id, None)
            self._attempts_disk -= sum(self._attempts.pop(job.id, {}).values())
        elif job.attempt > 1:
            self._run_again[job.id] = job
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
        return totals.disk + self._attempts_disk > self._settings.max_disk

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
        for rerun in list(self._run_again.values()):
            known, sizes = dict(self._attempts.get(rerun.id, {})), {}
            for number in restarts.kept_attempts(rerun.attempt, rerun.restart is not None)[:-1]:
                if number not in known:
                    known[number], _ = await self._walk(rerun.id, [number])
                sizes[number] = known[number]
            self._note_attempts(rerun.id, sizes)
        unmeasured = await self._kept(unmeasured=True)
        in_use = await asyncio.to_thread(leftovers.find, self._home) if unmeasured else {}
        self._awaits_leftovers = any(job.job_id in in_use for job in unmeasured)
        for job in unmeasured:
            if job.job_id not in in_use:
                disk, _ = await self._walk(job.job_id, job.attempts)
                await self._store.run(retention.set_disk, job, disk)
                if self._totals is not None:
                    self._totals.disk += disk - job.disk

    def _note_attempts(self, job_id: str, sizes: dict[int, int]) -> None:
        if job_id in self._run_again:  # It may have ended meanwhile.
            before, self._attempts[job_id] = self._attempts.get(job_id, {}), sizes
            self._attempts_disk += sum(sizes.values()) - sum(before.values())

    def _removable_attempts(self) -> Iterator[Kept]:
        """A job's last ended attempt stays, because it says why the job is being run again."""
        for job in self._run_again.values():
            for number, disk in self._attempts.get(job.id, {}).items():
                if disk and number < job.attempt - 1:
                    yield Kept(job.id, job.owner, range(number, number + 1), disk)

    async def clean(self, op: wire.Clean, *, spare_newest: bool = False) -> Cleaned:
        """`spare_newest` keeps the newest result, so that even a huge one can be fetched."""
        keep_for = self._settings.retention if op.retention is None else op.retention
        # An unread result lasts as long as its key, unless the caller names a time.
        keep_unread = max(keep_for, KEY_MEMORY) if op.retention is None else keep_for
        max_disk = self._settings.max_disk if op.max_disk is None else op.max_disk
        async with self._turn:
            await self._measure()
            in_use = {*await asyncio.to_thread(leftovers.find, self._home), *self._being_read}
            kept = await self._kept()
            cutoff, cutoff_if_unread = timestamp(-keep_for), timestamp(-keep_unread)
            # What cannot go must not cost other jobs their files.
            stuck = in_use | self._undeletable
            self._irremovable = sum(each.disk for each in kept if each.job_id in stuck)
            removable = [each for each in self._removable_attempts() if each.job_id not in stuck]
            self._irremovable += self._attempts_disk - sum(each.disk for each in removable)
            chosen: list[Kept] = []
            fresh: list[Kept] = []
            for each in kept:
                if each.job_id not in in_use:
                    has_expired = each.finished_at <= (cutoff_if_unread if each.unread else cutoff)
                    (chosen if has_expired or each.job_id in stuck else fresh).append(each)
            spared = fresh[-1] if spare_newest and fresh else None
            evicted = retention.evicted(removable + fresh, max_disk)
            chosen += [each for each in evicted if each.finished_at and each is not spared]
            old_attempts = [each for each in evicted if not each.finished_at]
            freed = await self._delete(old_attempts, chosen, op.dry_run)
            last_event = await self._last_event_before(cutoff)
            events = last_event - self._store.cleaned_seq
            if not op.dry_run:
                await self._remove_the_rest(last_event)
                unused = max(keep_for, _LEAST_SESSION) if op.retention is None else keep_for
                await asyncio.to_thread(sessions.remove_unused, self._home, unused)
            gone = [each.job_id for each in chosen if each.job_id not in self._undeletable]
            return Cleaned(gone, freed, events)

    async def _delete(self, attempts: list[Kept], jobs: list[Kept], dry_run: bool) -> int:
        """Returns the bytes freed."""
        freed = 0
        for job_id, _, (number,), *_ in attempts:
            freed += (await self._walk(job_id, [number], delete=not dry_run))[0]
            if not dry_run:
                self._note_attempts(job_id, self._attempts.get(job_id, {}) | {number: 0})
        for batch in (jobs[start : start + BATCH] for start in range(0, len(jobs), BATCH)):
            for job in batch:
                size, failed = await self._walk(job.job_id, job.attempts, delete=not dry_run)
                freed += size
                if not dry_run:
                    self._note_deletion(job.job_id, failed)
            if not dry_run:
                await self._store.run(retention.mark_cleaned, batch, self._undeletable)
        return freed

    def _note_deletion(self, job_id: str, failed: Walk | None) -> None:
        """A job whose files will not go is tried again at each clean-up."""
        if failed is None:
            self._undeletable.discard(job_id)
            troubles.clear(_DELETE_FILES, job_id)
        else:
            self._undeletable.add(job_id)
            cause = f"{failed.error}, in {failed.path}. Delete that, and run `sva clean`"
            troubles.report(_DELETE_FILES, cause, job_id)

    async def _walk(
        self, job_id: str, attempts: Iterable[int], *, delete: bool = False
    ) -> tuple[int, Walk | None]:
        """The bytes that it found or freed, and the first walk that met an error."""
        walks = [Walk(JobFolder(self._home, job_id, each).path, delete=delete) for each in attempts]
        await run_in_steps(chain(*walks))
        return sum(walk.bytes for walk in walks), next((walk for walk in walks if walk.error), None)

    async def _kept(self, *, unmeasured: bool = False) -> list[Kept]:
        jobs: list[Kept] = []
        while page := await self._store.run(retention.kept, jobs[-1] if jobs else None, unmeasured):
            jobs += page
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
