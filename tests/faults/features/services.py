"""Services, readiness and restarts."""

import time
from contextlib import suppress

from supervisord_agent_client import OutputExpired

from ..evidence import Violation
from ..journal import note
from ..orders import FOREVER, Order, live_shells


class Server(Order, frozen=True):
    """A service or a task that warms up, prints that it is ready, and runs until it is stopped."""

    warm_up: str = ""
    replaces: str | None = None
    """The key of the job whose restart makes this one."""

    @property
    def title_in_shell(self):
        return "$TITLE"  # A restart keeps the script.

    @property
    def before_output(self):
        return f"{self.warm_up}\nmark warm"

    @property
    def may_be_cancelled(self):
        return True

    def submit(self, sva, root, options):
        variables = {"TITLE": self.title}
        if self.replaces is None:
            return sva.start(self.script(root), extra_env=variables, **options)
        grace = 0.05 if self.ignores_term else 5
        return sva.restart(sva.pick_up(self.replaces).id, grace, key=self.key, extra_env=variables)

    def attend(self, sva, root, journal, job):
        if self.replaces is not None:
            old = sva.pick_up(self.replaces)
            if not old.done or old.id in live_shells(root, self.kind).values():
                note(journal, what="overlapped", key=self.key)
                sva.cancel(old.id, grace=0)
        for wait in (0, None):
            with suppress(OutputExpired):
                answer = sva.wait_ready(job.id, log=self.title, wait=wait)
                told = {"ready": answer.ready, "gave_up": wait is None and not answer.done}
                note(journal, what="readiness", key=self.key, at=time.time(), **told)


def restarted(key, restarts, service=True, **fields):
    """The orders for a server and each of its restarts. The last one is cancelled."""
    keys = [f"{key} {number}" for number in range(restarts + 1)]
    fields |= {"pause": FOREVER, "options": {"name": key, "service": service}}
    return [
        Server(new, replaces=old, cancel="at once" if new == keys[-1] else None, **fields)
        for old, new in zip([None, *keys], keys, strict=False)
    ]


def check(evidence):
    for case in evidence.cases_of(Server):
        yield from _readiness(case)
        if old := evidence.cases.get(case.order.replaces):
            yield from _restart(old, case)


def count(evidence):
    cases = evidence.cases_of(Server)
    return {
        "services": sum(case.job.is_service for case in cases),
        "restarts": sum(case.job.previous_id is not None for case in cases),
        "ready events": sum(event.type == "job.ready" for event in evidence.events),
    }


def _readiness(case):
    warm = [mark.time for mark in case.marks if mark.what == "warm"]
    announced = [event.at for event in case.history if event.type == "job.ready"]
    answers = case.noted("readiness")
    told = [answer["at"] for answer in answers if answer["ready"]]
    if any(not warm or at < warm[0] for at in (*announced, *told)):
        yield Violation("wrong readiness", f"it was called ready before it was: {case}")
    if any(answer["gave_up"] and not answer["ready"] for answer in answers):
        yield Violation("wrong readiness", f"a wait with no limit gave up on {case}")
    if not bool(told) <= len(announced) <= 1:
        yield Violation("wrong readiness", f"{len(announced)} job.ready events for {case}")


def _restart(old, new):
    if new.noted("overlapped") or new.history[:1] < old.history[-1:]:
        yield Violation("wrong restart", f"{old} had not ended before {new}")
    kept = (old.job.id, old.job.name, old.order.kind, old.job.command)
    if (new.job.previous_id, new.job.name, new.job.kind, new.job.command) != kept:
        yield Violation("wrong restart", f"{new.job} is no successor of {old.job}")
