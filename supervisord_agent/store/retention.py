"""Finished jobs: which still have files, and deleting the old ones."""

import json
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from supervisord_agent.rules.restarts import kept_attempts
from supervisord_agent.system.clock import timestamp

from .records import ASKED, ONE_OF, RECORD_AT_EVENT
from .writer import Transaction

# Work is done in small batches, so that requests can use the database in between.
BATCH = 500
KEY_MEMORY = 30 * 86400


class Kept(NamedTuple):
    """The folders of some attempts of a job."""

    job_id: str
    owner: str
    attempts: range
    disk: int
    unread: bool = False
    finished_at: str = ""
    """Empty for an earlier attempt of an unfinished job."""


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


def kept(tx: Transaction, after: Kept | None, unmeasured: bool) -> list[Kept]:
    """The next batch of the finished jobs that have files, or of the unmeasured ones among them."""
    index = "jobs_unmeasured WHERE NOT measured AND" if unmeasured else "jobs_finished WHERE"
    rows = tx.db.execute(
        "SELECT id, owner, coalesce(json_extract(progress, '$.attempt'), 1), "
        f"json_extract({ASKED}, '$.restart'), disk, unread_seq IS NOT NULL, finished_at "
        f"FROM jobs INDEXED BY {index} finished_at IS NOT NULL AND disk IS NOT NULL "
        "AND (finished_at, id) > (?, ?) ORDER BY finished_at, id LIMIT ?",
        (after.finished_at, after.job_id, BATCH) if after else ("", "", BATCH),
    )
    return [
        Kept(job_id, owner, kept_attempts(attempt, bool(restart)), *rest)
        for job_id, owner, attempt, restart, *rest in rows
    ]


def evicted(oldest_first: list[Kept], room: int) -> list[Kept]:
    """Which files must go, so that the rest fit in `room`.

    Read results go before unread ones. Each time, the owner with the most loses its oldest.
    A small job is kept after all if the larger ones that were chosen after it free enough.
    """
    owned: Counter[str] = Counter()
    for job in oldest_first:
        owned[job.owner] += job.disk
    excess, ranked = owned.total() - room, []
    for job in sorted(oldest_first, key=lambda job: job.unread):
        ranked.append(((job.unread, -owned[job.owner]), job))
        owned[job.owner] -= job.disk
    taken = []
    for _, job in sorted(ranked, key=lambda pair: pair[0]):
        if excess > 0:
            taken.append(job)
            excess -= job.disk
    chosen = []
    for job in reversed(taken):
        if excess + job.disk <= 0:
            excess += job.disk
        else:
            chosen.append(job)
    return chosen[::-1]


def set_disk(tx: Transaction, job: Kept, disk: int | None, measured: bool = True) -> None:
    change = "UPDATE jobs SET disk = ?, measured = ? WHERE id = ?"
    tx.db.execute(change, (disk, measured, job.job_id))


def mark_cleaned(tx: Transaction, cleaned: list[Kept], remains: Container[str]) -> None:
    """The jobs in `remains` still have some files, so they are measured again and stay kept."""
    for job in cleaned:
        is_gone = job.job_id not in remains
        set_disk(tx, job, None if is_gone else job.disk, measured=is_gone)
        tx.erase("DELETE FROM launch_specs WHERE job_id = ?", job.job_id)
        tx.erase(
            "UPDATE submissions SET extra_env = (SELECT json_group_object(key, NULL) FROM "
            "json_each(extra_env)) WHERE number = (SELECT number FROM jobs WHERE id = ?) "
            "AND extra_env IS NOT NULL",
            job.job_id,
        )


def expired_events(tx: Transaction, after: int, cutoff: str) -> int:
    """The `seq` of the next batch's last old event. It passes over any dated in the future."""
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
    """Delete a batch of old jobs with their keys. Returns whether there were any."""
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
