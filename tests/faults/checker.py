"""The invariants, checked against what jobs, clients and killers noted for themselves.

The truth comes from the witness files, the journals and the kernel. What the product says is only
ever the claim under test.
"""

import signal
import sqlite3
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from . import actors
from .journal import notes
from .tripwires import open_files

_SETTLING = 30
_TERM, _KILL = 128 + signal.SIGTERM, 128 + signal.SIGKILL
_MARKERS = (".start", ".cancelled", ".running", ".exit")
# Stdin, stdout, stderr, the daemon's socket, and the two ends of the pipe for SIGCHLD.
_IDLE_KEEPER_DESCRIPTORS = 6


class Violation(NamedTuple):
    kind: str
    detail: str


class Verdict(NamedTuple):
    violations: list[Violation]
    jobs: list
    events: list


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
    violations += _daemon_descriptors(rig)
    with actors.connect(rig.home) as sva:
        for owner in rig.orders:
            actors.collect(sva.for_owner(owner), rig.root / "clients" / owner, wait=0)
        jobs = _all_jobs(sva)
    rig.probe("at rest").ended(actors.PATIENCE)
    rig.stop_daemon()
    violations += _eventually(lambda: [_leak(process) for process in rig.processes()])
    rig.probe("at rest, with no daemon").ended(actors.PATIENCE)
    events = _stored_events(rig)
    violations += [
        *_jobs(rig, jobs),
        *_events(rig, jobs, events),
        *_idle(rig),
        *_markers(rig),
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
    query = """SELECT seq, type, json_extract(record, '$.id'), json_extract(record, '$.state')
               FROM events ORDER BY seq"""
    with closing(sqlite3.connect(rig.home.database)) as db:
        return [list(row) for row in db.execute(query)]


# Jobs and their results


def _jobs(rig, jobs):
    by_key = defaultdict(list)
    for job in jobs:
        by_key[job.owner, job.key].append(job)
    orphans = {blow["orphan"] for blow in rig.blows() if blow["signal"] == signal.SIGKILL}
    for owner, orders in rig.orders.items():
        journal = notes(rig.root / "clients" / owner)
        for order in orders:
            witness = order.witness(rig.root)
            found = by_key.pop((owner, order.key), [])
            ids = {job.id for job in found} | {
                e["id"] for e in journal if e["what"] == "accepted" and e["key"] == order.key
            }
            if witness.count("started") > 1 or len(ids) > 1:
                yield Violation("double start", f"{order.key}: jobs {ids}, witness {witness}")
            elif not found or not found[0].done:
                yield Violation("forgotten job", f"{order.key}: {found}")
            else:
                job, path = found[0], Path(found[0].dir, "output")
                output = path.read_text() if path.exists() else ""
                yield from _ending(order, job, witness, orphans)
                yield from _output(order, job, witness, output)
                yield from _delivery(job, output, journal)
    for strays in by_key.values():
        yield Violation("invented job", f"nobody ordered {strays}")


def _ending(order, job, witness, orphans):
    own_code = {order.code} if "ended" in witness else set()
    stopped = own_code | {_KILL} | (set() if order.ignores_term and witness else {_TERM})
    possible = {"failed" if order.code else "succeeded": own_code, "lost": {None}}
    if order.cancel:
        possible["cancelled"] = stopped if witness else stopped | {None}
    if "timeout" in order.options:
        possible["timed_out"] = stopped
    if job.exit_code not in possible.get(job.state, ()):
        yield Violation("wrong ending", f"{order}: {job.state}, {job.exit_code}, witness {witness}")
    if job.state == "lost" and job.dir not in orphans:
        yield Violation("needless loss", f"{order.key}: nobody killed the keeper of {job.id}")


def _output(order, job, witness, output):
    whole = order.output()
    least = len(whole) if "ended" in witness else len(order.key) + 1 if "printed" in witness else 0
    if job.state == "lost":  # What was in the pipe went with the keeper.
        least = 0
    if not whole.startswith(output) or not least <= len(output) == job.output_bytes:
        yield Violation(
            "wrong output",
            f"{order.key}: {len(output)} bytes, reported as {job.output_bytes}, witness {witness}",
        )


def _delivery(job, output, journal):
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
    for _, kind, job_id, state in stored:
        histories[job_id].append((kind, state))
    for job in jobs:
        history = histories[job.id]
        counts = Counter(kind for kind, _ in history)
        unannounced = job.pid is not None and not counts["job.started"]
        repeated = counts["job.finished"] > 1 or counts["job.started"] > job.attempt
        if history[-1:] != [("job.finished", job.state)] or unannounced or repeated:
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
        # The count too, since a busy box that overlooks one task still says "busy".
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
    for process in rig.processes():
        with suppress(psutil.NoSuchProcess, OSError):
            if process.name() == "sva-keeper":
                if len(files := open_files(process.pid)) > _IDLE_KEEPER_DESCRIPTORS:
                    yield Violation("leaked descriptor", f"a keeper holds {files}")
            elif process.name() != "sva-launcher" and process.pid != rig.daemon.pid:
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
    """By kind, once the count is steady, less a socket a keeper and a pidfd a launcher."""
    with actors.connect(rig.home) as sva:
        sva.status()
    readings = []
    while len(readings) < 5 or any(reading != readings[-1] for reading in readings[-5:]):
        time.sleep(0.03)
        launchers, keepers = len(rig.processes("sva-launcher")), len(rig.processes("sva-keeper"))
        kinds = Counter(path.partition(":")[0] for path in open_files(rig.daemon.pid))
        readings.append(kinds - Counter(socket=keepers, anon_inode=launchers))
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
