"""Deleting old files by `retention` and `max_disk`, and old events by `retention` alone.

Files are deleted before the commit, so a crash in between only leaves work to do again. A job's
record and its key outlive its files.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain

from supervisord_agent.files import sessions
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.files.tree import Walk
from supervisord_agent.idle import leftovers
from supervisord_agent.settings import Settings
from supervisord_agent.store import lifecycle, retention
from supervisord_agent.store.retention import BATCH, KEY_MEMORY, Kept
from supervisord_agent.store.writer import NewEvent, Store
from supervisord_agent.system.clock import timestamp
from supervisord_agent.system.wall_alarm import WallAlarm
from supervisord_agent_client import Cleaned
from supervisord_agent_client._client.file_access import remove_abandoned_drafts
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire

from . import troubles
from .supervision.live_job import LiveJob
from .worker import run_in_steps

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
        self, home: str, store: Store, settings: Settings, live: Mapping[str, LiveJob]
    ) -> None:
        self.may_run = asyncio.Event()
        """Until this is set, it cleans up only when it is asked to."""
        self._home = home
        self._store = store
        self._settings = settings
        self._live = live
        self._turn = asyncio.Lock()
        self._due = asyncio.Event()
        self._lag = min(_LONGEST_LAG, max(1, settings.retention / 10))
        self._undeletable: set[str] = set()
        self._being_read: Counter[str] = Counter()
        self._attempts: dict[tuple[str, range], Kept] = {}
        """The earlier attempts of unfinished jobs."""
        self._used = 0
        """The bytes of finished jobs."""
        self._stuck: Counter[str] = Counter()
        """The bytes of each job that cannot go yet. They are no cause for another clean-up."""
        self._oldest = ""
        """The time of whatever will expire first. Empty until the totals have been read."""
        store.listeners.append(self._on_event)

    @contextmanager
    def sparing(self, job_id: str) -> Iterator[None]:
        """Keep the job's files for a reader that is still on its way through them."""
        self._being_read[job_id] += 1
        try:
            yield
        finally:
            self._being_read -= Counter([job_id])
            if job_id not in self._being_read:
                del self._stuck[job_id]

    def _on_event(self, event: NewEvent) -> None:
        if event.at < self._oldest:  # The clock was set back.
            self._oldest = event.at
            self._due.set()
        if event.type == "job.queued" and event.job.attempt > 1:
            self._due.set()
        elif event.type == "job.finished":
            estimate = lifecycle.disk_estimate(event.job, self._settings)
            self._used += estimate or 0
            if estimate is None or self._is_too_large():
                self._due.set()

    def _is_too_large(self) -> bool:
        attempts = sum(each.disk for each in self._attempts.values())
        return self._used + attempts - self._stuck.total() > self._settings.max_disk

    async def run(self) -> None:
        pause = _FIRST_RECHECK
        with closing(WallAlarm(self._due.set)) as alarm:  # Later there may be no descriptor for it.
            await self.may_run.wait()
            while True:
                self._due.clear()
                try:
                    looks_again = await self._clean_if_due()
                    alarm.set(self._oldest, self._settings.retention + self._lag)
                    troubles.clear(_CLEAN_UP)
                except Exception as error:
                    troubles.report(_CLEAN_UP, error)
                    looks_again = True
                # No event says that leftovers or a failure have gone. Look ever less often.
                try:
                    async with asyncio.timeout(pause if looks_again else None):
                        await self._due.wait()
                    pause = _FIRST_RECHECK
                except TimeoutError:
                    pause = min(2 * pause, self._lag)

    async def _clean_if_due(self) -> bool:
        """Returns whether some job could not be measured yet."""
        async with self._turn:
            awaits_leftovers = await self._measure()
            if not self._oldest:
                await self._read_totals()
        if self._is_too_large():
            room = int(self._settings.max_disk * _LOW_WATER)
            await self.clean(wire.Clean(max_disk=room), spare_newest=True)
        elif self._oldest <= timestamp(-self._settings.retention - self._lag):
            await self.clean(wire.Clean(), spare_newest=True)
        return awaits_leftovers

    async def _read_totals(self) -> None:
        totals = await self._store.run(retention.totals)
        self._used, self._oldest = totals.disk, totals.oldest or timestamp()

    async def _measure(self) -> bool:
        """Returns whether it left out a job, because its leftover processes may write more."""
        attempts = {}
        for live in [each for each in self._live.values() if each.job.attempt > 1]:
            # The current attempt stays, and so does the one before: it says why the job runs again.
            for number in live.kept_attempts()[:-2]:
                kept = Kept(live.job.id, live.job.owner, range(number, number + 1), disk=0)
                key = kept.job_id, kept.attempts
                attempts[key] = self._attempts.get(key) or await self._measured(kept)
        self._attempts = attempts
        unmeasured = await self._kept(unmeasured=True)
        in_use = await asyncio.to_thread(leftovers.find, self._home) if unmeasured else {}
        for kept in unmeasured:
            if kept.job_id not in in_use:
                disk = (await self._measured(kept)).disk
                await self._store.run(retention.set_disk, kept, disk)
                self._used += disk - kept.disk
                del self._stuck[kept.job_id]
                if kept.job_id in self._undeletable:
                    self._stuck[kept.job_id] = disk
        return any(kept.job_id in in_use for kept in unmeasured)

    async def clean(self, op: wire.Clean, *, spare_newest: bool = False) -> Cleaned:
        """`spare_newest` keeps the newest result, so that even a huge one can be fetched."""
        keep_for = self._settings.retention if op.retention is None else op.retention
        # An unread result lasts as long as its key, unless the caller names a time.
        keep_unread = max(keep_for, KEY_MEMORY) if op.retention is None else keep_for
        max_disk = self._settings.max_disk if op.max_disk is None else op.max_disk
        async with self._turn:
            await self._measure()
            cutoff = timestamp(-keep_for)
            chosen, fresh = await self._due_and_fresh(cutoff, timestamp(-keep_unread))
            spared = fresh[-1] if spare_newest and fresh and fresh[-1].finished_at else None
            chosen += [each for each in retention.evicted(fresh, max_disk) if each is not spared]
            last_event = await self._last_event_before(cutoff)
            events = last_event - self._store.cleaned_seq
            if op.dry_run:
                freed = sum([(await self._measured(each)).disk for each in chosen])
            else:
                freed = await self._delete(chosen)
                await self._remove_the_rest(last_event)
                unused = max(keep_for, _LEAST_SESSION) if op.retention is None else keep_for
                await asyncio.to_thread(sessions.remove_unused, self._home, unused)
                await asyncio.to_thread(remove_abandoned_drafts, Home(self._home))
                await self._read_totals()
                # What has outlived this clean-up, such as an unread result, is no cause for more.
                self._oldest = max(self._oldest, min(cutoff, timestamp(-self._settings.retention)))
            jobs = (each.job_id for each in chosen if each.finished_at)
            return Cleaned([each for each in jobs if each not in self._undeletable], freed, events)

    async def _due_and_fresh(self, cutoff: str, if_unread: str) -> tuple[list[Kept], list[Kept]]:
        """Files that cannot be deleted are never fresh, or other jobs would lose theirs instead."""
        finished = await self._kept()
        # A job that has ended since it was measured is among the finished, with all its attempts.
        attempts = [each for each in self._attempts.values() if each.job_id in self._live]
        in_use = {*await asyncio.to_thread(leftovers.find, self._home), *self._being_read}
        due: list[Kept] = []
        fresh: list[Kept] = []
        self._stuck.clear()
        for each in attempts + finished:
            limit = if_unread if each.unread else cutoff
            has_expired = each.finished_at and each.finished_at <= limit
            if each.job_id in in_use:
                self._stuck[each.job_id] += each.disk
            elif has_expired or each.job_id in self._undeletable:
                due.append(each)
            else:
                fresh.append(each)
        return due, fresh

    async def _delete(self, chosen: list[Kept]) -> int:
        """Returns the bytes freed. A job whose files will not go is tried again each time."""
        freed = 0
        for batch in (chosen[start : start + BATCH] for start in range(0, len(chosen), BATCH)):
            for each in batch:
                walks = await self._walk(each, delete=True)
                freed += sum(walk.bytes for walk in walks)
                if not each.finished_at:
                    self._attempts[each.job_id, each.attempts] = each._replace(disk=0)
                elif failed := next((walk for walk in walks if walk.error), None):
                    self._undeletable.add(each.job_id)
                    cause = f"{failed.error}, in {failed.path}. Delete that, and run `sva clean`"
                    troubles.report(_DELETE_FILES, cause, each.job_id)
                else:
                    self._undeletable.discard(each.job_id)
                    troubles.clear(_DELETE_FILES, each.job_id)
            jobs = [each for each in batch if each.finished_at]
            await self._store.run(retention.mark_cleaned, jobs, self._undeletable)
        return freed

    async def _measured(self, kept: Kept) -> Kept:
        return kept._replace(disk=sum(walk.bytes for walk in await self._walk(kept)))

    async def _walk(self, kept: Kept, *, delete: bool = False) -> list[Walk]:
        folders = (JobFolder(self._home, kept.job_id, each) for each in kept.attempts)
        walks = [Walk(folder.path, delete=delete) for folder in folders]
        await run_in_steps(chain(*walks))
        return walks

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
