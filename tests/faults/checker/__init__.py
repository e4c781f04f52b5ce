"""The invariants, checked against what jobs, clients and killers noted for themselves.

The truth comes from the witness files, the journals and the kernel. What the product says is only
ever the claim under test. Each subject is a module, here or in `features/`, whose `check` yields
violations and whose `count` says how much there was to check.
"""

import signal
import time
from collections import Counter
from typing import NamedTuple

from .. import actors
from ..evidence import Violation, gather
from ..features import FEATURES
from . import crashes, events, idle, jobs, leaks

_SETTLING = 30
_SUBJECTS = (jobs, events, idle, *FEATURES, crashes)


class Verdict(NamedTuple):
    violations: list[Violation]
    counts: Counter[str]


def check(rig):
    """Let the work in hand finish, shut the rig down, and judge all that happened on it."""
    rig.disarm()
    rig.thaw()
    rig.finish()
    rig.serve()
    _let_subscribers_catch_up(rig)
    violations = _eventually(lambda: [*leaks.busy_processes(rig)])
    with actors.connect(rig.home) as sva:
        for owner in rig.orders:
            actors.collect(sva.for_owner(owner), rig.root / "clients" / owner, wait=0)
        all_jobs = _all_jobs(sva)
    rig.probe("at rest").ended(actors.TIMEOUT)  # Asks the daemon that did the work.
    violations += leaks.daemon_descriptors(rig)
    violations += _eventually(lambda: [*leaks.markers(rig)])  # The daemon sweeps while it serves.
    rig.stop_daemon()
    violations += _eventually(lambda: [leaks.leak(process) for process in rig.census()])
    rig.probe("at rest, with no daemon").ended(actors.TIMEOUT)
    evidence, counts = gather(rig, all_jobs), Counter()
    violations += evidence.mismatches
    for subject in _SUBJECTS:
        violations += subject.check(evidence)
        counts.update(subject.count(evidence))
    return Verdict(violations, counts)


def _eventually(complaints):
    """What is still wrong after the product has had ample time to put it right."""
    deadline = time.monotonic() + _SETTLING
    while (found := complaints()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


def _let_subscribers_catch_up(rig):
    rig.subscribe("late")
    with actors.connect(rig.home) as sva:
        newest = sva.status().seq
    journals = [rig.root / "subscribers" / name for name in rig.subscribers]
    _eventually(lambda: rig.tend() or min(map(actors.cursor, journals)) < newest)
    for subscriber in rig.subscribers.values():
        subscriber.signal(signal.SIGKILL)
    rig.subscribers.clear()


def _all_jobs(sva):
    found = []
    while page := sva.list(all_owners=True, before=found[-1].id if found else None, limit=1000):
        found += page
    return found
