"""The promises that must hold through a power cut, checked against the record on the host."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

from tests.faults.checker import Violation
from tests.faults.journal import notes

from . import work


class Record(NamedTuple):
    orders: dict
    """By key."""
    marks: dict
    """What each key's job wrote to its witness file."""
    accepted: list
    """The key and job id in each reply to a submission."""
    endings: list
    """The job id, state and exit code in each result that a client got."""
    events: list
    """What the subscriber heard: seq, type, job id, state and exit code."""
    jobs: list
    """What sva listed in the last boot, after the clients had finished."""
    repeats: list
    """The key and job id in each reply when every key was then used once more."""
    boots: list
    """When each boot began, and whether it found unsynced writes of the one before missing."""
    log: str
    """What the daemon, the clients and the subscriber printed."""


def read(folder):
    journals = sorted((folder / "clients").iterdir())
    orders = {order.key: order for journal in journals for order in work.orders(journal.name)}
    told = [entry for journal in journals for entry in notes(journal)]
    return Record(
        orders=orders,
        marks={key: order.marks(folder) for key, order in orders.items()},
        accepted=[(entry["key"], entry["id"]) for entry in told if entry["what"] == "accepted"],
        endings=[tuple(entry["told"][:3]) for entry in told if entry["what"] == "result"],
        events=[tuple(entry["event"]) for entry in notes(folder / "subscribers/all")],
        jobs=notes(folder / "jobs"),
        repeats=[(entry["key"], entry["id"]) for entry in notes(folder / "repeats")],
        boots=notes(folder / "boots"),
        log=(folder / "log").read_text(errors="replace"),
    )


def check(record):
    checks = (_forgotten, _started_twice, _announcements, _endings, _surroundings)
    return [violation for each in checks for violation in each(record)]


def _forgotten(record):
    finished = {job["id"] for job in record.jobs if job["finished_at"]}
    known = {job_id for _, job_id in record.accepted} | {event[2] for event in record.events}
    for job_id in sorted(known - finished):
        yield Violation("forgotten job", f"{job_id} was accepted, and is missing or unfinished")


def _started_twice(record):
    ids = defaultdict(set)
    listed = [(job["key"], job["id"]) for job in record.jobs]
    for key, job_id in (*record.accepted, *listed, *record.repeats):
        ids[key].add(job_id)
    for key, marks in record.marks.items():
        starts = [mark.attempt for mark in marks if mark.what == "started"]
        if len(set(starts)) < len(starts) or len(ids[key]) > 1:
            yield Violation("double start", f"{key}: attempts {starts}, jobs {sorted(ids[key])}")


def _heard_endings(record):
    return [event[2:] for event in record.events if event[1] == "job.finished"]


def _announcements(record):
    final = {job["id"]: (job["id"], job["state"], job["exit_code"]) for job in record.jobs}
    heard = _heard_endings(record)
    for ending in dict.fromkeys(record.endings + heard):
        if ending != (now := final.get(ending[0])):
            yield Violation("changed ending", f"{ending} was announced, and now it is {now}")
    for job_id in sorted(final.keys() - {job_id for job_id, *_ in heard}):
        yield Violation("missing event", f"the subscriber never heard that {job_id} ended")


def _endings(record):
    for job in record.jobs:
        order, marks, attempt = record.orders[job["key"]], record.marks[job["key"]], job["attempt"]
        if job["state"] in ("succeeded", "failed"):
            ended = any((mark.what, mark.attempt) == ("ended", attempt) for mark in marks)
            if not ended or job["exit_code"] != order.exit_code(attempt):
                yield Violation("wrong ending", f"{job}, with {marks}")
        if job["state"] == "lost":
            start, end = (
                datetime.fromisoformat(job[name]).timestamp()
                for name in ("started_at", "finished_at")
            )
            if not any(start < boot["time"] < end for boot in record.boots):
                yield Violation("needless loss", f"no cut came while it ran: {job}")


def _surroundings(record):
    if trace := record.log.partition("Traceback")[2]:
        yield Violation("crash", f"Traceback{trace[:2000]}")
    # Not every cut: one can come just after the kernel has written its cache back.
    cuts = [boot["lost_writes"] for boot in record.boots[1:]]
    if sum(cuts) <= len(cuts) / 2:
        yield Violation("harmless cuts", f"only {sum(cuts)} of {len(cuts)} lost an unsynced write")


def count(record):
    submissions = Counter(key for key, _ in record.accepted)
    lost = [job for job in record.jobs if job["state"] == "lost"]
    return {
        "power cuts": len(record.boots) - 1,
        "cuts that lost unsynced writes": sum(boot["lost_writes"] for boot in record.boots),
        "jobs accepted": len({job_id for _, job_id in record.accepted}),
        "accepted keys repeated after a cut": sum(n > 1 for n in submissions.values()),
        "keys repeated in the last boot": len(record.repeats),
        "endings announced": len({each[0] for each in record.endings + _heard_endings(record)}),
        "retries": sum(job["attempt"] - 1 for job in record.jobs),
        **Counter(sorted(f"jobs {job['state']}" for job in record.jobs)),
        "lost jobs whose command had started": sum(bool(record.marks[job["key"]]) for job in lost),
    }
