"""The secrets to mask for a reader: those of the jobs that it is shown, and of its conversation."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from supervisord_agent import secret_values
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.rules import targets
from supervisord_agent.store import queries
from supervisord_agent.store.writer import Store, Transaction
from supervisord_agent_client import Job
from supervisord_agent_client.protocol.records import TAIL_BYTES
from supervisord_agent_client.protocol.wire import OsText

from . import env_files, labels, renderer
from .masking import Mask, gained_in

_MOST_OWNERS = 64
_MOST_JOBS = 1000

_mask_of = lru_cache(maxsize=16)(Mask)  # A mask builds its index once.


class _Known(NamedTuple):
    """The digests of an owner's jobs, newest first, and the jobs that they were last read from."""

    digests: list[str]
    newest_job: str
    unfinished_jobs: list[str]


class Secrets:
    def __init__(self, home: str, store: Store) -> None:
        self._home = home
        self._store = store
        self._conversations: dict[str | None, _Known] = {}
        """A cache, which only the store's thread uses."""
        self._in_files: dict[str, list[str]] = {}
        """By owner: the digests from the env files of its jobs that were shown, newest first."""

    async def of(
        self, owner: str | None, *jobs: Job, environment: Mapping[str, OsText] = {}
    ) -> Mask:
        """For these jobs and the latest of `owner` and of their owners. `None` is every owner."""
        in_files = await self._of_env_files(jobs)

        def read(tx: Transaction) -> Mask:
            digests = {*_of_jobs(tx, jobs), *targets.secrets_of(environment), *in_files}
            for each in {owner, *(job.owner for job in jobs)}:
                digests.update(self._conversation(tx, each))
            for job in jobs:
                command = job.command[: env_files.MOST_OF_A_COMMAND]
                digests.update(labels.digests_in(command.encode(errors="replace")))
            return _mask_of(tuple(sorted(digests)), not all(job.done for job in jobs))

        return await self._store.read(read)

    async def _of_env_files(self, jobs: Iterable[Job]) -> set[str]:
        """Only for a job's output. In any other text, a mask would confirm a guess at a secret."""
        digests: set[str] = set()
        for job in jobs:
            found = await env_files.digests_for(self._home, job)
            if job.owner not in self._in_files:
                found += await self._store.read(partial(_saved_from_env_files, job.owner))
            known = list(dict.fromkeys(found + self._in_files.pop(job.owner, [])))
            self._in_files[job.owner] = known = known[: secret_values.MOST_DIGESTS]
            digests.update(known)
            if len(self._in_files) > _MOST_OWNERS:
                del self._in_files[next(iter(self._in_files))]
        return digests

    def _conversation(self, tx: Transaction, owner: str | None) -> list[str]:
        known, newest, unfinished = self._conversations.pop(owner, _Known([], "", []))
        jobs = [job for each in unfinished if (job := queries.by_id_if_known(tx, each))]
        if new := queries.latest(tx, owner, newest, _MOST_JOBS):
            jobs, newest = jobs + new, new[-1].id
        known = list(dict.fromkeys(_of_jobs(tx, jobs)[::-1] + known))[: secret_values.MOST_DIGESTS]
        self._conversations[owner] = _Known(known, newest, [job.id for job in jobs if not job.done])
        if len(self._conversations) > _MOST_OWNERS:
            del self._conversations[next(iter(self._conversations))]
        return known

    async def masked(self, job: Job, mask: Mask) -> Job:
        """A tail that may have been cut or drawn is read again, to be masked first."""
        folder = JobFolder(self._home, job.id, job.attempt)
        is_small = job.done and job.output_bytes < TAIL_BYTES // 4 and not job.leftover_pids
        if mask.expects_more:
            mask = await asyncio.to_thread(mask.with_gains, folder)
        if mask and job.tail and (job.pty or job.tail_partial or not is_small):
            tail, is_partial = await renderer.tail(job, folder, mask)
            return replace(mask.apply(replace(job, tail=None)), tail=tail, tail_partial=is_partial)
        return mask.apply(job)


def _saved_from_env_files(owner: str, tx: Transaction) -> list[str]:
    jobs = queries.latest(tx, owner, "", _MOST_JOBS)
    return [each for job in reversed(jobs) for each in env_files.saved_for(tx.home, job)]


def _of_jobs(tx: Transaction, jobs: Iterable[Job]) -> list[str]:
    digests: list[str] = []
    for job in jobs:
        if target := queries.target_of(tx, job.id):
            digests += target.secrets
            for attempt in {max(1, job.attempt - 1), job.attempt}:  # A tail can be from either.
                digests += gained_in(JobFolder(tx.home, job.id, attempt))
    return digests
