"""What holds for every job: one start, a true ending, its output, and a result for its owner."""

import os
import signal
from collections import Counter
from itertools import accumulate, groupby

from .. import actors
from ..evidence import Violation

_TERM, _KILL = 128 + signal.SIGTERM, 128 + signal.SIGKILL


def check(evidence):
    rig, cases = evidence.rig, evidence.cases
    orphans = rig.orphans()
    for case in cases.values():
        earlier = [cases[key] for key in case.order.after if key in cases]
        yield from _result(case, earlier, orphans)
        if "restart" not in case.order.options:  # `restart_policies` checks those.
            yield from _attempts(case, orphans)
        yield from _dependencies(case, earlier)
        yield from _output(case, orphans)
        yield from _delivery(case)
    yield from _unknown_witnesses(evidence)
    tasks = [case for case in cases.values() if case.order.kind == "task"]
    yield from _slots("max_running", rig.max_running, tasks)
    for queue, slots in rig.queues.items():
        members = [case for case in tasks if case.order.options.get("queue") == queue]
        yield from _slots(queue, slots, members)


def count(evidence):
    counts = Counter(f"jobs {job.state}" for job in evidence.jobs)
    counts["jobs"] = len(evidence.jobs)
    counts["retries"] = sum(job.attempt - 1 for job in evidence.jobs if not job.restart)
    return counts


def _unknown_witnesses(evidence):
    root = evidence.rig.root
    known = {order.witness(root).name for _, order in evidence.orders}
    for name in set(os.listdir(root / "witnesses")) - known:
        yield Violation("forgotten job", f"{name} ran, and sva has no such job")


def _result(case, earlier, orphans):
    order, job = case.order, case.job
    reached, code = case.reached(job.attempt), order.exit_code(job.attempt)
    own_code = {code} if "ended" in reached else set()
    stopped = own_code | {_KILL if order.ignores_term else _TERM}
    if not reached:  # It may not have begun to ignore TERM.
        stopped.add(_TERM)
    possible = {"failed" if code else "succeeded": own_code, "lost": {None}}
    if order.may_be_cancelled:
        possible["cancelled"] = stopped if reached else stopped | {None}
    if order.may_time_out:
        possible["timed_out"] = stopped
    if not all(each.job.ok for each in earlier):
        possible = {"skipped": {None}, "cancelled": {None} if order.may_be_cancelled else set()}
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


def _output(case, orphans):
    order, job = case.order, case.job
    for attempt in range(1, job.attempt + 1):
        output, lines, reached = case.output(attempt), order.output(attempt), case.reached(attempt)
        least = lines if "ended" in reached else lines[:1] if "printed" in reached else []
        is_last = attempt == job.attempt
        lost = job.state == "lost" if is_last else job.restart and case.folder(attempt) in orphans
        if lost:  # What was in the pipe went with the keeper.
            least = []
        least, found, most = map(order.comparable, ("".join(least), output, "".join(lines)))
        genuine = most.startswith(found) and found.startswith(least)
        if not genuine or (is_last and len(output) != job.output_bytes):
            yield Violation("wrong output", f"{len(output)} bytes from attempt {attempt} of {case}")


def _delivery(case):
    job = case.job
    # A retry that never ran shows the tail of the attempt before it.
    output = case.output(max(1, job.attempt - case.never_ran))
    truth = actors.summary(job, output.replace("\r", ""))
    delivered = acknowledged = False
    for entry in case.journal:
        if entry["what"] == "acknowledged":
            acknowledged = True
        elif entry["what"] == "result":
            delivered = True
            # The tail comes last, and says nothing once the output may have been cleaned up.
            compared = slice(-1 if entry["at"] > case.cleanable_from else None)
            if entry["told"][compared] != truth[compared]:
                yield Violation("wrong result", f"{entry}, but it is {truth}")
            if acknowledged:
                yield Violation("repeated result", f"{job.key} came after its acknowledgement")
    if not delivered:
        yield Violation("missing result", f"{job.key} never reached {job.owner}")
