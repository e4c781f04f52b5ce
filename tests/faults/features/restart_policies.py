"""Services that come back by their restart policy."""

from ..evidence import Violation
from ..orders import AMPLE, FOREVER, Order

_LOCK_IS_HELD = 75


class Flapper(Order, frozen=True):
    """A service whose failing attempts leave a process behind, which holds the attempt's lock."""

    cancel_in: int = 1
    """If it is cancelled, that is once this attempt has been queued."""

    @property
    def before_output(self):
        return f"""
            exec 9> "$root/locks/$title"
            flock --nonblock --conflict-exit-code {_LOCK_IS_HELD} 9
            (($? == {_LOCK_IS_HELD})) && mark overlapped
            if ((attempt <= {self.failures})); then {FOREVER} & fi
        """

    @property
    def amid_output(self):
        """It settles after one clean exit, so that sva keeps the folder of every attempt."""
        settle = f"((attempt > {self.failures + 1})) && {FOREVER}"
        return f"{self.pause}\n{settle if self.options['restart'] == 'always' else ''}"

    def attend(self, sva, root, journal, job):
        while not job.done and job.attempt < self.cancel_in:
            job = sva.wait(job.id, 0.02)


def _flapper(key, policy, retry_delay=0.01, **fields):
    options = {"name": key, "service": True, "restart": policy, "retry_delay": retry_delay}
    return [Flapper(key, options=options, **fields)]


def until_it_succeeds(key, failures, **fields):
    return _flapper(key, "on-failure", failures=failures, **fields)


def until_cancelled(key, failures, cancel_in):
    return _flapper(key, "always", failures=failures, cancel="at once", cancel_in=cancel_in)


def cancelled_in_its_pause(key):
    return _flapper(key, "on-failure", AMPLE, failures=1, cancel="at once", cancel_in=2)


def check(evidence):
    orphans = evidence.rig.orphans()
    for case in evidence.cases_of(Flapper):
        job, attempts = case.job, [mark.attempt for mark in case.marks]
        if attempts != sorted(attempts) or any(mark.what == "overlapped" for mark in case.marks):
            yield Violation("overlapping restart", str(case))
        always = case.order.options["restart"] == "always"
        if job.state != "cancelled" and (always or not job.ok):
            yield Violation("missed restart", str(case))
        if max(attempts, default=1) > job.attempt:
            yield Violation("needless restart", f"it ran after its end: {case}")
        for attempt in range(1, job.attempt):
            due = "ended" in case.reached(attempt) and (always or case.order.exit_code(attempt))
            if not due and case.folder(attempt) not in orphans:
                yield Violation("needless restart", f"after attempt {attempt} of {case}")
        for last, first in zip(case.marks, case.marks[1:], strict=False):
            too_soon = first.time - last.time < case.order.options["retry_delay"]
            if first.attempt != last.attempt and too_soon:
                yield Violation("needless restart", f"with no pause: {case}")


def count(evidence):
    return {"restarts by policy": sum(case.job.attempt - 1 for case in evidence.cases_of(Flapper))}
