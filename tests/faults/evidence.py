"""All that was recorded on a rig, sorted by job."""

import math
import sqlite3
from bisect import bisect_left
from collections import defaultdict
from contextlib import closing, suppress
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from supervisord_agent_client import Job

from .journal import notes
from .orders import Mark, Order
from .rig import Rig
from .tripwires import SELECT_EVENTS


class Violation(NamedTuple):
    kind: str
    detail: str


class Event(NamedTuple):
    seq: int
    type: str
    job_id: str
    state: str
    exit_code: int | None
    at: float


class Case(NamedTuple):
    """What was ordered, what the product says became of it, and what the job itself says."""

    root: Path
    order: Order
    job: Job
    marks: list[Mark]
    history: list[Event]
    journal: list[dict]
    """What its client noted about it."""
    cleanable_from: float
    """When the first clean-up began that was allowed to delete the job's files."""

    @property
    def never_ran(self):
        """Whether sva says that the last attempt never ran. Its ending is checked by that claim."""
        return self.job.state in ("cancelled", "skipped") and self.job.exit_code is None

    def reached(self, attempt):
        return {mark.what for mark in self.marks if mark.attempt == attempt}

    def noted(self, what):
        return [entry for entry in self.journal if entry["what"] == what]

    def folder_name(self, attempt):
        return self.job.id if attempt == 1 else f"{self.job.id}.{attempt}"

    def folder(self, attempt):
        return str(Path(self.job.dir).with_name(self.folder_name(attempt)))

    def output(self, attempt):
        saved = f"{self.root}/outputs/{self.folder_name(attempt)}"
        for path in (f"{self.folder(attempt)}/output", saved):
            with suppress(FileNotFoundError), open(path, newline="") as file:
                return file.read()
        return ""

    def __str__(self):
        job = self.job
        claim = f"{job.state} in attempt {job.attempt}, {job.exit_code}, {job.output_bytes} bytes"
        return f"{job.id} ({claim}) for {self.order}, with {self.marks}"


class Sweeps:
    """The clean-ups that were asked for. Each ended before the next began."""

    def __init__(self, root):
        self.notes = notes(root / "sweeps")
        self.horizons = list(accumulate(map(self._horizon, self.notes), max))
        """After each sweep, the jobs that had finished by this time may be gone."""

    @staticmethod
    def _horizon(sweep):
        return sweep["answered"] - sweep["limits"].get("retention", 0)

    def first_that_may_delete(self, job):
        """An index into `notes`, which is past their end if there is no such sweep."""
        return bisect_left(self.horizons, seconds(job.finished_at))

    def cleanable_from(self, job):
        first = self.first_that_may_delete(job)
        return self.notes[first]["asked"] if first < len(self.notes) else math.inf


class Evidence(NamedTuple):
    rig: Rig
    jobs: list[Job]
    events: list[Event]
    """The whole log, with the part that clean-up deleted."""
    last_deleted_event: int
    keys: set[tuple[str, str]]
    """The owners and keys that are still stored."""
    sweeps: Sweeps
    orders: list[tuple[str, Order]]
    """With their owners."""
    cases: dict[str, Case]
    """By key, for each order that has exactly one job."""
    mismatches: list[Violation]
    """The orders and jobs that make no such pair."""

    def cases_of(self, order_type):
        return [case for case in self.cases.values() if isinstance(case.order, order_type)]


def seconds(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def gather(rig, jobs):
    """The daemon must have stopped."""
    rows = {row[0]: row for entry in notes(rig.root / "deleted events") for row in entry["rows"]}
    last_deleted = max(rows, default=0)
    with closing(sqlite3.connect(rig.home.database)) as db:
        rows |= {row[0]: row for row in db.execute(f"{SELECT_EVENTS} FROM events")}
        keys = set(db.execute("SELECT owner, key FROM submissions"))
    events = [Event(*row, seconds(at)) for _, (*row, at) in sorted(rows.items())]
    evidence = Evidence(rig, jobs, events, last_deleted, keys, Sweeps(rig.root), [], {}, [])
    histories = grouped(events, lambda event: event.job_id)
    by_owner = grouped(jobs, lambda job: job.owner)
    for owner in dict.fromkeys([*rig.orders, *by_owner]):
        evidence.mismatches.extend(_pair_up(evidence, owner, by_owner[owner], histories))
    return evidence


def _pair_up(evidence, owner, jobs, histories):
    """Add the owner's orders and cases to the evidence, and yield the mismatches."""
    root = evidence.rig.root
    by_key, journals = grouped(jobs, lambda job: job.key), defaultdict(list)
    for entry in notes(root / "clients" / owner):
        for key in [entry["key"]] if "key" in entry else entry.get("keys", ()):
            journals[key].append(entry)
    for placed in evidence.rig.orders.get(owner, ()):
        for order in placed.stands_for(jobs):
            evidence.orders.append((owner, order))
            found, journal = by_key.pop(order.key, []), journals.pop(order.key, [])
            marks = order.marks(root)
            ids = {job.id for job in found} | {e["id"] for e in journal if e["what"] == "accepted"}
            starts = [mark.attempt for mark in marks if mark.what == "started"]
            if len(set(starts)) < len(starts) or len(ids) > 1:
                yield Violation("double start", f"{order.key}: jobs {ids}, {marks}")
            elif not found or not found[0].done:
                yield Violation("forgotten job", f"{order.key}: {found}")
            else:
                (job,) = found
                cleanable_from = evidence.sweeps.cleanable_from(job)
                case = Case(root, order, job, marks, histories[job.id], journal, cleanable_from)
                evidence.cases[order.key] = case
    for key in journals:
        yield Violation("wrong result", f"{owner} got {key}, which is not its own")
    for strays in by_key.values():
        yield Violation("invented job", f"nobody ordered {strays}")
