"""Finished jobs: which still have files, and deleting the old ones."""

import json
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from supervisord_agent.system.clock import timestamp

from . import lifecycle
from .records import ASKED, RECORD_AT_EVENT
from .schema import ONE_OF
from .writer import Transaction

# Work is done in small batches, so that requests can use the database in between.
BATCH = 500
KEY_MEMORY = 30 * 86400


class Kept(NamedTuple):
    finished_at: str
    job_id: str
    disk: int
    unread: bool
    attempts: int
    owner: str
    restart: str | None


@dataclass
class Totals:
    disk: int
    """What finished jobs' files take."""
    oldest: str | None
    """The time of the oldest event, or of the oldest job that still has files."""


def totals(tx: Transaction) -> Totals:
    used, oldest = tx.db.execute(
        "SELECT total(disk), min(finished_at) FROM jobs "
        "WHERE finished_at IS NOT NULL AND disk IS NOT NULL"
    ).fetchone()
    first_event = tx.value("SELECT at FROM events ORDER BY seq LIMIT 1")
    return Totals(int(used), min(filter(None, (oldest, first_event)), default=None))


def kept_after(tx: Transaction, finished_at: str, job_id: str) -> list[Kept]:
    return _page(tx, "jobs_finished WHERE finished_at IS NOT NULL", finished_at, job_id)


def unmeasured_after(tx: Transaction, finished_at: str, job_id: str) -> list[Kept]:
    return _page(tx, "jobs_unmeasured WHERE NOT measured", finished_at, job_id)


def _page(tx: Transaction, index: str, finished_at: str, job_id: str) -> list[Kept]:
    rows = tx.db.execute(
        "SELECT finished_at, id, disk, unread_seq IS NOT NULL, "
        "coalesce(json_extract(progress, '$.attempt'), 1), owner, "
        f"json_extract({ASKED}, '$.restart') "
        f"FROM jobs INDEXED BY {index} AND disk IS NOT NULL AND (finished_at, id) > (?, ?) "
        "ORDER BY finished_at, id LIMIT ?",
        (finished_at, job_id, BATCH),
    )
    return [Kept(*row) for row in rows]


def set_disk(tx: Transaction, job: Kept, disk: int | None, measured: bool = True) -> None:
    change = "UPDATE jobs SET disk = ?, measured = ? WHERE id = ?"
    tx.db.execute(change, (disk, measured, job.job_id))


def mark_cleaned(tx: Transaction, cleaned: list[Kept], remains: Container[str]) -> None:
    """The jobs in `remains` still have some files, so they are measured again and stay kept."""
    for job in cleaned:
        if job.job_id in remains:
            set_disk(tx, job, job.disk, measured=False)
        else:
            set_disk(tx, job, None)
        lifecycle.drop_launch_spec(tx, job.job_id)
        _erase_extra_env(tx, job.job_id)


def _erase_extra_env(tx: Transaction, job_id: str) -> None:
    if tx.db.execute(
        "UPDATE submissions SET extra_env = (SELECT json_group_object(key, NULL) FROM "
        "json_each(extra_env)) WHERE number = (SELECT number FROM jobs WHERE id = ?) "
        "AND extra_env IS NOT NULL",
        (job_id,),
    ).rowcount:
        tx.deleted_secrets = True


def expired_events(tx: Transaction, after: int, cutoff: str) -> int:
    """The last of the next batch that is old. A time in the future is from a wrong clock."""
    for seq, at in tx.db.execute(
        "SELECT seq, at FROM events WHERE seq > ? AND at <= ? ORDER BY seq LIMIT ?",
        (after, timestamp(), 4 * BATCH),
    ).fetchall():
        if at > cutoff:
            break
        after = seq
    return after


def drop_events(tx: Transaction, last: int) -> int:
    """Delete only from the start of the log, so that what is left has no gaps."""
    upto = min(last, int(tx.value("SELECT cleaned_seq FROM store")) + 4 * BATCH)
    tx.db.execute("DELETE FROM events WHERE seq <= ?", (upto,))
    tx.db.execute("UPDATE store SET cleaned_seq = max(cleaned_seq, ?)", (upto,))
    return upto


def forget_jobs(tx: Transaction) -> bool:
    rows = tx.db.execute(
        "SELECT id, finished_seq FROM jobs WHERE finished_at < ? AND disk IS NULL LIMIT ?",
        (timestamp(-KEY_MEMORY), BATCH),
    ).fetchall()
    if rows:
        ids, last = json.dumps([job_id for job_id, _ in rows]), max(seq for _, seq in rows)
        # With a long `retention`, events outlive their job.
        tx.db.execute(
            f"UPDATE events SET progress = {RECORD_AT_EVENT} WHERE seq <= ? AND job_id {ONE_OF}",
            (last, ids),
        )
        numbers = f"SELECT number FROM jobs WHERE id {ONE_OF}"
        tx.db.execute(f"DELETE FROM submissions WHERE number IN ({numbers})", (ids,))
        tx.db.execute(f"DELETE FROM submissions WHERE asked IS NULL AND job_id {ONE_OF}", (ids,))
        tx.db.execute(f"DELETE FROM jobs WHERE id {ONE_OF}", (ids,))
    return bool(rows)


def forget_seals(tx: Transaction) -> None:
    seals = "FROM submissions WHERE asked IS NULL AND job_id IS NULL"
    tx.db.execute(f"DELETE {seals} AND created_at < ?", (timestamp(-KEY_MEMORY),))
