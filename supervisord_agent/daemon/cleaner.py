"""Deleting the files and events of the oldest finished jobs, by `retention` and `max_disk`.

Files are deleted before the commit, so a crash in between only leaves work to do again. A job's
record and its key outlive its files.
"""

import asyncio
import logging
import os
import shutil
from contextlib import suppress
from typing import Self

from supervisord_agent.files.job_folder import JobFolder, folders_with_sockets
from supervisord_agent.settings import Settings
from supervisord_agent.store import lifecycle, retention
from supervisord_agent.store.retention import BATCH, Kept, Totals
from supervisord_agent.store.writer import NewEvent, Store
from supervisord_agent.system.clock import timestamp
from supervisord_agent.system.wall_alarm import WallAlarm
from supervisord_agent_client import Cleaned, StorageError, wire

log = logging.getLogger(__name__)

# A clean-up frees a little extra and may run a little late, so that it is seldom needed.
_LOW_WATER = 0.9
_LONGEST_LAG = 3600.0


class Cleaner:
    def __init__(self, home: str, store: Store, settings: Settings) -> None:
        self._home = home
        self._store = store
        self._settings = settings
        self._turn = asyncio.Lock()
        self._due = asyncio.Event()
        self._lag = min(_LONGEST_LAG, max(1, settings.retention / 10))
        self._irremovable = 0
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
            try:
                oldest = (await self._clean_if_due()).oldest
            except Exception as error:
                is_bug = not isinstance(error, StorageError | OSError)
                log.warning("Clean-up failed, and will be tried again: %s", error, exc_info=is_bug)
                oldest = timestamp(-keep_for)
            # An expired job that could not go, because it has leftovers, is tried again later.
            self._alarm.set(oldest and max(oldest, timestamp(-keep_for)), keep_for + self._lag)
            await self._due.wait()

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
        while unmeasured := await self._store.run(retention.unmeasured):
            for finished_at, job_id, attempts in unmeasured:
                disk = await asyncio.to_thread(_disk_use, self._folders(job_id, attempts))
                await self._store.run(retention.set_disk, finished_at, job_id, disk)
                if self._totals is not None:
                    self._totals.disk += disk

    def _folders(self, job_id: str, attempts: int) -> list[JobFolder]:
        return [JobFolder(self._home, job_id, attempt + 1) for attempt in range(attempts)]

    async def clean(self, op: wire.Clean, *, spare_newest: bool = False) -> Cleaned:
        """`spare_newest` keeps the newest result, so that even a huge one can be fetched."""
        keep_for = self._settings.retention if op.retention is None else op.retention
        max_disk = self._settings.max_disk if op.max_disk is None else op.max_disk
        async with self._turn:
            await self._measure()
            in_use = await asyncio.to_thread(_with_live_keepers, self._home)
            kept, cutoff = await self._kept(), timestamp(-keep_for)
            self._irremovable = sum(each.disk for each in kept if each.job_id in in_use)
            kept = [each for each in kept if each.job_id not in in_use]
            if spare_newest and kept and kept[-1].finished_at > cutoff:
                newest = kept.pop()
                max_disk -= newest.disk if newest.disk <= max_disk else 0
            chosen = _choose(kept, cutoff, max_disk)
            last_event = max((each.seq for each in chosen), default=0)
            events, freed = max(0, last_event - self._store.cleaned_seq), 0
            for start in range(0, len(chosen), BATCH):
                batch = chosen[start : start + BATCH]
                folders = [f for each in batch for f in self._folders(each.job_id, each.attempts)]
                freed += await asyncio.to_thread(_disk_use, folders)
                if not op.dry_run:
                    await asyncio.to_thread(_remove, [folder.path for folder in folders])
                    await self._store.run(retention.mark_cleaned, batch)
            if not op.dry_run:
                await self._remove_the_rest(last_event)
            return Cleaned([each.job_id for each in chosen], freed, events)

    async def _kept(self) -> list[Kept]:
        kept: list[Kept] = []
        after = ("", "")
        while page := await self._store.run(retention.kept_after, *after):
            kept += page
            after = (page[-1].finished_at, page[-1].job_id)
        return kept

    async def _remove_the_rest(self, last_event: int) -> None:
        store = self._store
        while store.cleaned_seq < last_event:
            store.cleaned_seq = await store.run(retention.drop_events, last_event)
        while await store.run(retention.forget_jobs):
            pass
        await store.run(retention.forget_seals)


def _choose(kept: list[Kept], cutoff: str, max_disk: int) -> list[Kept]:
    """Every expired job, then the oldest until the rest fit. Unread results are chosen last."""
    excess, chosen = sum(each.disk for each in kept) - max_disk, []
    for each in sorted(kept, key=lambda each: (each.finished_at > cutoff, each.unread)):
        if each.finished_at <= cutoff or excess > 0:
            chosen.append(each)
            excess -= each.disk
    return chosen


def _with_live_keepers(home: str) -> set[str]:
    """Leftover processes still write to their job's folder."""
    return {folder.job_id for folder in folders_with_sockets(home) if folder.has_leftovers()}


def _disk_use(folders: list[JobFolder]) -> int:
    total = 0
    for folder in folders:
        for directory, _, names in os.walk(folder.path):
            for name in (".", *names):
                with suppress(OSError):
                    total += 512 * os.lstat(f"{directory}/{name}").st_blocks
    return total


def _remove(paths: list[str]) -> None:
    for path in paths:
        # A job can leave read-only folders, as Go's and Nix's tools do.
        for directory, subfolders, _ in os.walk(path):
            for subfolder in (f"{directory}/{name}" for name in subfolders):
                with suppress(OSError):
                    if not os.path.islink(subfolder):
                        os.chmod(subfolder, 0o700)
        shutil.rmtree(path, ignore_errors=True)
