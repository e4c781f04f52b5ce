"""The digests of jobs' secrets: those that they were given, and those that they gained since."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Job, NotFound

from . import queries
from .writer import Transaction

_MOST_JOBS = 1000
_LARGEST_FILE = 256 << 10


class Progress(NamedTuple):
    """How far an owner's jobs have been read."""

    newest: str | None = None
    unfinished: tuple[str, ...] = ()


def of_owner(tx: Transaction, owner: str | None, read: Progress) -> tuple[list[str], Progress]:
    """Those of the jobs that are new or may have gained some, oldest first. `None` is any owner."""
    whose = "?1 IS NULL" if owner is None else "owner = ?1"
    rows = tx.db.execute(
        f"SELECT id FROM jobs WHERE {whose} ORDER BY number DESC LIMIT {_MOST_JOBS}", (owner,)
    )
    new = [job_id for (job_id,) in takewhile(lambda row: row[0] != read.newest, rows)]
    rows.close()
    jobs = []
    for job_id in (*read.unfinished, *reversed(new)):
        with suppress(NotFound):
            jobs.append(queries.find(tx, "", job_id))
    unfinished = tuple(job.id for job in jobs if not job.done)
    return of_jobs(tx, jobs), Progress(new[0] if new else read.newest, unfinished)


def of_jobs(tx: Transaction, jobs: Iterable[Job]) -> list[str]:
    digests: list[str] = []
    for job in jobs:
        if target := queries.target_of(tx, job.id):
            digests += target.secrets
            for attempt in {max(1, job.attempt - 1), job.attempt}:  # A tail can be from either.
                digests += gained_in(JobFolder(tx.home, job.id, attempt))
    return digests


def gained_in(folder: JobFolder) -> list[str]:
    """What `shell/secrets.bash` wrote."""
    with suppress(PermissionError):
        return folder.read_start("secrets", _LARGEST_FILE).decode(errors="replace").splitlines()
    return []
