"""The secrets to mask for a reader: those of the jobs that it is shown, and of its conversation."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import TypeVar

from msgspec.structs import replace

from supervisord_agent import secret_values
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.rules import targets
from supervisord_agent.store import secrets as stored
from supervisord_agent.store.writer import Store, Transaction
from supervisord_agent_client import Job
from supervisord_agent_client.protocol.records import TAIL_BYTES
from supervisord_agent_client.protocol.wire import OsText

from . import renderer
from .masking import Mask

T = TypeVar("T")

_MOST_OWNERS = 64

_mask_of = lru_cache(maxsize=16)(Mask)  # A mask builds its index once.


class Secrets:
    def __init__(self, home: str, store: Store) -> None:
        self._home = home
        self._store = store
        self._conversations: dict[str | None, tuple[list[str], stored.Progress]] = {}
        """A cache, which only the store's thread uses."""

    async def of(
        self, owner: str | None, *jobs: Job, environment: Mapping[str, OsText] = {}
    ) -> Mask:
        """For these jobs and the latest of `owner` and of their owners. `None` is every owner."""

        def read(tx: Transaction) -> Mask:
            digests = {*stored.of_jobs(tx, jobs), *targets.secrets_of(environment)}
            for each in {owner, *(job.owner for job in jobs)}:
                digests.update(self._conversation(tx, each))
            for job in jobs:
                digests.update(secret_values.digests_in_command(job.command))
            return _mask_of(tuple(sorted(digests)), not all(job.done for job in jobs))

        return await self._store.read(read)

    def _conversation(self, tx: Transaction, owner: str | None) -> list[str]:
        known, progress = self._conversations.pop(owner, ([], stored.Progress()))
        new, progress = stored.of_owner(tx, owner, progress)
        latest = list(dict.fromkeys(reversed(new))) + known
        known = list(dict.fromkeys(latest))[: secret_values.MOST_DIGESTS]
        self._conversations[owner] = known, progress
        if len(self._conversations) > _MOST_OWNERS:
            del self._conversations[next(iter(self._conversations))]
        return known

    async def masked(self, job: Job, mask: Mask) -> Job:
        """A tail that may have been cut or drawn is read again, to be masked first."""
        folder = JobFolder(self._home, job.id, job.attempt)
        is_whole = job.done and job.output_bytes < TAIL_BYTES // 4 and not job.leftover_pids

        async def view(mask: Mask) -> Job:
            if mask and job.tail and (job.pty or not is_whole):
                tail = await renderer.tail(job, folder, mask)
                return replace(mask.apply(replace(job, tail=None)), tail=tail)
            return mask.apply(job)

        return await read_masked(folder, mask, view)


async def read_masked(folder: JobFolder, mask: Mask, read: Callable[[Mask], Awaitable[T]]) -> T:
    """Read again if a running job has gained a secret meanwhile, since it may have printed it."""
    while True:
        result = await read(mask)
        gained = await asyncio.to_thread(stored.gained_in, folder) if mask.expects_more else ()
        if not (new := {*gained} - {*mask.digests}):
            return result
        mask = Mask((*mask.digests, *new), expects_more=True)
