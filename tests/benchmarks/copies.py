"""A long history in seconds, made by copying real finished jobs in a stopped daemon's home."""

import os
import random
import sqlite3
import string
from contextlib import closing
from datetime import date, timedelta

# For each table, the column that names the job, and the one that SQLite numbers. A job and its
# submission get the same number, since these homes have no seals.
_ROWS = {"submissions": ("job_id", "number"), "jobs": ("id", "number"), "events": ("job_id", "seq")}


def copy_jobs(home, jobs, times):
    with closing(sqlite3.connect(home.database)) as db, db:
        db.row_factory = sqlite3.Row
        db.execute("PRAGMA journal_mode = OFF")  # The next daemon turns it on again.
        db.execute("PRAGMA cache_size = -500000")
        originals = [_Original(db, job) for job in jobs]
        for _ in range(times):
            for original in originals:
                original.copy(db)


class _Original:
    def __init__(self, db, job):
        self._job = job
        self._entries = list(os.scandir(job.dir))
        self._day = job.finished_at[:10]
        self._day_before = str(date.fromisoformat(self._day) - timedelta(days=1))
        self._rows = [
            (table, {name: row[name] for name in row.keys() if name != numbered})  # noqa: SIM118
            for table, (column, numbered) in _ROWS.items()
            for row in db.execute(f"SELECT * FROM {table} WHERE {column} = ?", (job.id,))
        ]

    def copy(self, db):
        # Random, as real ones are, so that the indexes are as scattered.
        job_id, key = (_random_like(text) for text in (self._job.id, self._job.key))
        self._copy_rows(db, job_id, key)
        self._copy_folder(f"{os.path.dirname(self._job.dir)}/{job_id}")

    def _copy_rows(self, db, job_id, key):
        def renamed(value):
            if not isinstance(value, str):
                return value
            value = value.replace(self._job.id, job_id).replace(self._job.key, key)
            return value.replace(self._day, self._day_before)

        last_event = None
        for table, row in self._rows:
            values = list(map(renamed, row.values()))
            marks = ", ".join("?" * len(row))
            added = db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", values)
            if table == "events":
                last_event = added.lastrowid
        db.execute(
            "UPDATE jobs SET finished_seq = ?1, unread_seq = CASE WHEN unread_seq THEN ?1 END "
            "WHERE id = ?2",
            (last_event, job_id),
        )

    def _copy_folder(self, folder):
        os.mkdir(folder)
        for entry in self._entries:
            if entry.is_dir():
                os.mkdir(f"{folder}/{entry.name}")
            else:
                os.link(entry.path, f"{folder}/{entry.name}")


def _random_like(text):
    # Not hex: among 100,000 ids of nine hex digits, two are the same in one run out of 14.
    return text[0] + "".join(
        random.choices(string.ascii_lowercase + string.digits, k=len(text) - 1)
    )
