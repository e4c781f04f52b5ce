"""Finished jobs (the table `endings`): which still have files, and deleting the old ones."""

from dataclasses import dataclass
from typing import NamedTuple

from supervisord_agent.system.clock import timestamp

from . import lifecycle
from .writer import Transaction

# Work is done in small batches, so that requests can use the database in between.
BATCH = 500
_KEY_MEMORY = 30 * 86400


class Kept(NamedTuple):
    finished_at: str
    job_id: str
    seq: int
    disk: int
    unread: bool
    attempts: int


@dataclass
class Totals:
    """Of the finished jobs that still have files. `oldest` is `None` if there is no such job."""

    disk: int
    oldest: str | None


def totals(tx: Transaction) -> Totals:
    used, oldest = tx.db.execute(
        "SELECT total(disk), min(finished_at) FROM endings WHERE disk IS NOT NULL"
    ).fetchone()
    return Totals(int(used), oldest)


def kept_after(tx: Transaction, finished_at: str, job_id: str) -> list[Kept]:
    rows = tx.db.execute(
        "SELECT finished_at, job_id, seq, disk, unread_seq IS NOT NULL, "
        "json_extract(record, '$.attempt') FROM endings JOIN jobs ON id = job_id "
        "WHERE (finished_at, job_id) > (?, ?) AND disk IS NOT NULL "
        "ORDER BY finished_at, job_id LIMIT ?",
        (finished_at, job_id, BATCH),
    )
    return [Kept(*row) for row in rows]


def unmeasured(tx: Transaction) -> list[tuple[str, str, int]]:
    return tx.db.execute(
        "SELECT finished_at, job_id, json_extract(record, '$.attempt') "
        "FROM endings JOIN jobs ON id = job_id WHERE NOT measured LIMIT ?",
        (BATCH,),
    ).fetchall()


def set_disk(tx: Transaction, finished_at: str, job_id: str, disk: int | None) -> None:
    tx.db.execute(
        "UPDATE endings SET disk = ?, measured = 1 WHERE finished_at = ? AND job_id = ?",
        (disk, finished_at, job_id),
    )


def mark_cleaned(tx: Transaction, cleaned: list[Kept]) -> None:
    for job in cleaned:
        set_disk(tx, job.finished_at, job.job_id, None)
        lifecycle.drop_launch_spec(tx, job.job_id)


def drop_events(tx: Transaction, last: int) -> int:
    """Delete only from the start of the log, so that what is left has no gaps."""
    upto = min(last, int(tx.value("SELECT cleaned_seq FROM store")) + 4 * BATCH)
    tx.db.execute("DELETE FROM events WHERE seq <= ?", (upto,))
    tx.db.execute("UPDATE store SET cleaned_seq = max(cleaned_seq, ?)", (upto,))
    return upto


def forget_jobs(tx: Transaction) -> bool:
    rows = tx.db.execute(
        "SELECT finished_at, job_id FROM endings WHERE finished_at < ? AND disk IS NULL LIMIT ?",
        (timestamp(-_KEY_MEMORY), BATCH),
    ).fetchall()
    if rows:
        ids = [job_id for _, job_id in rows]
        marks = ", ".join("?" * len(ids))
        tx.db.executemany("DELETE FROM endings WHERE finished_at = ? AND job_id = ?", rows)
        tx.db.execute(f"DELETE FROM keys WHERE job_id IN ({marks})", ids)
        tx.db.execute(f"DELETE FROM jobs WHERE id IN ({marks})", ids)
    return bool(rows)


def forget_seals(tx: Transaction) -> None:
    cutoff = timestamp(-_KEY_MEMORY)
    tx.db.execute("DELETE FROM keys WHERE job_id IS NULL AND created_at < ?", (cutoff,))
