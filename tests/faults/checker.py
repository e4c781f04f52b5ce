"""The invariants, checked against what jobs, clients and killers noted for themselves.

The truth comes from the witness files, the journals and the kernel. What the product says is only
ever the claim under test.
"""

import signal
import sqlite3
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

import psutil

from supervisord_agent_client import Job

from . import actors
from .journal import notes
from .orders import Mark, Order
from .tripwires import open_files

_SETTLING = 30
_TERM, _KILL = 128 + signal.SIGTERM, 128 + signal.SIGKILL
_MARKERS = (".start", ".cancelled", ".running", ".exit")
# Stdin, stdout, stderr and the daemon's socket. A keeper also has a pipe for SIGCHLD.
_IDLE_DESCRIPTORS = {"sva-launcher": 4, "sva-keeper": 6}
_MOST_IDLE = {"sva-launcher": 1, "sva-keeper": 8}


class Violation(NamedTuple):
    kind: str
    detail: str


class Verdict(NamedTuple):
    violations: list[Violation]
    jobs: list
    events: list


class Case(NamedTuple):
    """What was ordered, what the product says became of it, and what the job itself says."""

    order: Order
    job: Job
    marks: list[Mark]

    def reached(self, attempt):
        return {mark.what for mark in self.marks if mark.attempt == attempt}

    def folder(self, attempt):
        name = self.job.id if attempt == 1 else f"{self.job.id}.{attempt}"
        return str(Path(self.job.dir).with_name(name))

    def output(self, attempt):
        path = Path(self.folder(attempt), "output")
        return path.read_text() if path.exists() else ""

    def __str__(self):
        job = self.job
        claim = f"{job.state} in attempt {job.attempt}, {job.exit_code}, {job.output_bytes} bytes"
        return f"{job.id} ({claim}) for {self.order}, with {self.marks}"


def check(rig):
    """Let the work in hand finish, shut the rig down, and judge all that happened on it."""
    rig.disarm()
    rig.thaw()
    rig.finish()
    rig.serve()
    rig.subscribe("late")
    with actors.connect(rig.home) as sva:
        newest = sva.status().seq
    _eventually(lambda: rig.tend() or _lagging(rig, newest))
    for subscriber in rig.subscribers.values():
        subscriber.signal(signal.SIGKILL)
    rig.subscribers.clear()
    violations = _eventually(lambda: [*_busy_processes(rig)])
    with actors.connect(rig.home) as sva:
        for owner in rig.orders:
            actors.collect(sva.for_owner(owner), rig.root / "clients" / owner, wait=0)
        jobs = _all_jobs(sva)
    rig.probe("at rest").ended(actors.TIMEOUT)  # Asks the daemon that did the work.
    violations += _daemon_descriptors(rig)
    violations += _eventually(lambda: [*_markers(rig)])  # The daemon sweeps while it serves.
    rig.stop_daemon()
    violations += _eventually(lambda: [_leak(process) for process in rig.census()])
    rig.probe("at rest, with no daemon").ended(actors.TIMEOUT)
    events = _stored_events(rig)
    violations += [
        *_jobs(rig, jobs),
        *_events(rig, jobs, events),
        *_idle(rig),
        *_crashes(rig),
    ]
    return Verdict(violations, jobs, events)


def _eventually(complaints):
    """What is still wrong after the product has had ample time to put it right."""
    deadline = time.monotonic() + _SETTLING
    while (found := complaints()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


def _lagging(rig, newest):
    return [n for n in rig.subscribers if actors.cursor(rig.root / "subscribers" / n) < newest]


def _all_jobs(sva):
    jobs = []
    while page := sva.list(all_owners=True, before=jobs[-1].id if jobs else None, limit=1000):
        jobs += page
    return jobs


def _stored_events(rig):
    query = """SELECT seq, type, json_extract(record, '$.id'), json_extract(record, '$.state'),
                      json_extract(record, '$.exit_code')
               FROM events ORDER BY seq"""
    with closing(sqlite3.connect(rig.home.database)) as db:
        return [list(row) for row in db.execute(query)]


# Jobs and their results


def _jobs(rig, jobs):
    by_key = defaultdict(list)
    for job in jobs:
        by_key[job.owner, job.key].append(job)
    orphans = {blow["orphan"] for blow in rig.blows() if blow["signal"] == signal.SIGKILL}
    cases = {}
    for owner, orders in rig.orders.items():
        journal = notes(rig.root / "clients" / owner)
        told = {entry["key"] for entry in journal if entry["what"] == "result"}
        for key in told.difference(order.key for order in orders):
            yield Violation("wrong result", f"{owner} got {key}, which is not its own")
        for order in orders:
            marks = order.marks(rig.root)
            found = by_key.pop((owner, order.key), [])
            ids = {job.id for job in found} | {
                e["id"] for e in journal if e["what"] == "accepted" and e["key"] == order.key
            }
            starts = [mark.attempt for mark in marks if mark.what == "started"]
            if len(set(starts)) < len(starts) or len(ids) > 1:
                yield Violation("double start", f"{order.key}: jobs {ids}, {marks}")
            elif not found or not found[0].done:
                yield Violation("forgotten job", f"{order.key}: {found}")
            else:
                case = cases[order.key] = Case(order, found[0], marks)
                earlier = [cases[key] for key in order.after if key in cases]
                yield from _result(case, earlier, orphans)
                yield from _attempts(case, orphans)
                yield from _dependencies(case, earlier)
                yield from _output(case)
                yield from _delivery(case, journal)
    for strays in by_key.values():
        yield Violation("invented job", f"nobody ordered {strays}")
    yield from _slots("max_running", rig.max_running, cases.values())
    for queue, slots in rig.queues.items():
        members = [case for case in cases.values() if case.order.options.get("queue") == queue]
        yield from _slots(queue, slots, members)


def _never_ran(job):
    """Whether sva says that the last attempt never ran. `_result` checks that claim."""
    return job.state in ("cancelled", "skipped") and job.exit_code is None


def _result(case, earlier, orphans):
    order, job = case.order, case.job
    reached, code = case.reached(job.attempt), order.exit_code(job.attempt)
    own_code = {code} if "ended" in reached else set()
    stopped = own_code | {_KILL if order.ignores_term else _TERM}
    if not reached:  # It may not have begun to ignore TERM.
        stopped.add(_TERM)
    possible = {"failed" if code else "succeeded": own_code, "lost": {None}}
    if order.cancel:
        possible["cancelled"] = stopped if reached else stopped | {None}
    if order.may_time_out:
        possible["timed_out"] = stopped
    if not all(each.job.ok for each in earlier):
        possible = {"skipped": {None}, "cancelled": {None} if order.cancel else set()}
    if job.exit_code not in possible.get(job.state, ()):
        yield Violation("wrong ending", str(case))
    if job.state == "lost" and job.dir not in orphans:
        yield Violation("needless loss", f"nobody killed the keeper of {case}")


def _attempts(case, orphans):
    order, job = case.order, case.job
    last = 1 + order.options.get("retries", 0)
    attempts = [mark.attempt for mark in case.marks]
    if attempts != sorted(attempts) or not max(attempts, default=1) <= job.attempt <= last:
        yield Violation("wrong retry", f"attempts overlap, or there are too many: {case}")
    if job.state in ("failed", "timed_out") and job.attempt < last:
        yield Violation("wrong retry", f"retries were left: {case}")
    for attempt in range(1, job.attempt):
        failed = "ended" in case.reached(attempt) and order.exit_code(attempt)
        if case.folder(attempt) in orphans or not (failed or order.may_time_out):
            yield Violation("wrong retry", f"attempt {attempt} is not known to have failed: {case}")


def _dependencies(case, earlier):
    for other in earlier if case.marks else ():
        if not other.job.ok or case.marks[0].time < other.marks[-1].time:
            yield Violation("early start", f"{case} came after {other}")


def _slots(name, slots, cases):
    """An attempt was certainly running from its first mark to its last."""
    changes = []
    for case in cases:
        for _, marks in groupby(case.marks, key=lambda mark: mark.attempt):
            times = [mark.time for mark in marks]
            changes += [(times[0], +1), (times[-1], -1)]
    if (most := max(accumulate(change for _, change in sorted(changes)), default=0)) > slots:
        yield Violation("too many at once", f"{most} ran under {name}, which allows {slots}")


def _output(case):
    for attempt in range(1, case.job.attempt + 1):
        lines, reached = case.order.output(attempt), case.reached(attempt)
        least = lines if "ended" in reached else lines[:1] if "printed" in reached else []
        output, is_last = case.output(attempt), attempt == case.job.attempt
        if is_last and case.job.state == "lost":  # What was in the pipe went with the keeper.
            least = []
        genuine = "".join(lines).startswith(output) and output.startswith("".join(least))
        if not genuine or (is_last and len(output) != case.job.output_bytes):
            yield Violation("wrong output", f"{len(output)} bytes from attempt {attempt} of {case}")


def _delivery(case, journal):
    job = case.job
    # A retry that never ran shows the tail of the attempt before it.
    output = case.output(max(1, job.attempt - _never_ran(job)))
    delivered = acknowledged = False
    for entry in journal:
        if entry["what"] == "acknowledged":
            acknowledged |= job.key in entry["keys"]
        elif entry["what"] == "result" and entry["key"] == job.key:
            delivered = True
            if entry["told"] != actors.summary(job, output):
                yield Violation("wrong result", f"{entry}, but it is {actors.summary(job, output)}")
            if acknowledged:
                yield Violation("repeated result", f"{job.key} came after its acknowledgement")
    if not delivered:
        yield Violation("missing result", f"{job.key} never reached {job.owner}")


# Events and idleness


def _events(rig, jobs, stored):
    if [seq for seq, *_ in stored] != list(range(1, len(stored) + 1)):
        yield Violation("wrong history", "the stored events have a gap")
    histories = defaultdict(list)
    for _, kind, job_id, state, code in stored:
        histories[job_id].append((kind, state, code))
    for job in jobs:
        history = histories[job.id]
        counts = Counter(kind for kind, *_ in history)
        least = job.attempt - _never_ran(job)
        miscounted = counts["job.finished"] > 1 or not least <= counts["job.started"] <= job.attempt
        if history[-1:] != [("job.finished", job.state, job.exit_code)] or miscounted:
            yield Violation("wrong history", f"{job.key} is {job.state} after {history}")
    for journal in (rig.root / "subscribers").iterdir():
        name, seen = journal.name, [entry["event"] for entry in notes(journal)]
        if missing := sorted({event[0] for event in stored} - {event[0] for event in seen}):
            yield Violation("missing event", f"{name} missed {len(missing)}, from {missing[0]} on")
        elif seen != stored:
            yield Violation("wrong events", f"{name} saw repeats, disorder or other contents")


def _idle(rig):
    probes = notes(rig.root / "probes")
    for probe in probes:
        # Check the count too: a busy box that overlooks one task still says "busy".
        overlooked = probe["running"] is not None and probe["running"] < probe["alive"]
        if overlooked or (probe["exit_code"] == 0 and probe["alive"]):
            yield Violation("false idle", str(probe))
    at_rest = [probe for probe in probes if probe["name"].startswith("at rest")]
    if [probe["exit_code"] for probe in at_rest] != [0, 0]:
        yield Violation("false busy", str(at_rest))


# What is left


def _leak(process):
    with suppress(psutil.NoSuchProcess):
        return Violation("leaked process", f"{process.name()} {process.cmdline()[-3:]}")
    return Violation("leaked process", str(process))


def _busy_processes(rig):
    """With no job left, only the daemon, its launcher and idle keepers have reason to live."""
    census = rig.census()
    for name, most in _MOST_IDLE.items():
        if (count := Counter(census.values())[name]) > most:
            yield Violation("leaked process", f"{count} of {name} are alive")
    for process, name in census.items():
        with suppress(OSError):
            if name in _IDLE_DESCRIPTORS:
                if len(files := open_files(process.pid)) > _IDLE_DESCRIPTORS[name]:
                    yield Violation("leaked descriptor", f"{name} holds {files}")
            elif process.pid != rig.daemon.pid:
                yield _leak(process)


def _daemon_descriptors(rig):
    """Compare the daemon with a new one, which this leaves running."""
    used = _own_descriptors(rig)
    rig.stop_daemon()
    rig.serve()
    # It keeps one socket for its launcher, dead or alive.
    extra = used - Counter(socket=1) - _own_descriptors(rig)
    return [Violation("leaked descriptor", f"the daemon held {extra} too many")] if extra else []


def _own_descriptors(rig):
    """Count the daemon's descriptors by kind, once the count is steady.

    Each keeper's socket and each launcher's pidfd are left out.
    """
    with actors.connect(rig.home) as sva:
        sva.status()
    readings = []
    while len(readings) < 5 or any(reading != readings[-1] for reading in readings[-5:]):
        time.sleep(0.03)
        names = Counter(rig.census().values())
        kinds = Counter(path.partition(":")[0] for path in open_files(rig.daemon.pid))
        readings.append(
            kinds - Counter(socket=names["sva-keeper"], anon_inode=names["sva-launcher"])
        )
    return readings[-1]


def _markers(rig):
    home = rig.home.path
    left = [path for path in home.rglob(".*") if path.name in _MARKERS]
    # The spare folder holds empty files for the next job.
    left = [path for path in left if not path.parent.name.startswith("spare")]
    for path in (*left, *home.glob("keepers/*")):
        yield Violation("leaked marker", str(path.relative_to(home)))


def _crashes(rig):
    kills = [(b["victim"], b["pid"]) for b in rig.blows() if b["signal"] == signal.SIGKILL]
    for role, pid in Counter(rig.deaths) - Counter(kills):
        yield Violation("crash", f"{role} {pid} died, and nobody killed it")
    for log in (rig.log, rig.home.log):
        if log.exists() and (trace := log.read_text().partition("Traceback")[2]):
            yield Violation("crash", f"{log.name}: Traceback{trace[:2000]}")
