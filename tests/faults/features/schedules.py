"""Schedules that fire every second or two."""

import time
from contextlib import suppress

from msgspec.structs import replace

from supervisord_agent_client import NotFound
from supervisord_agent_client.home import Home

from .. import actors, tripwires
from ..evidence import Violation, grouped, seconds
from ..journal import note, notes
from ..orders import Order


class Timer(Order, frozen=True):
    """A schedule, whose name is `key`. With `job_id`, it is one firing of that schedule."""

    period: int = 1
    firings: int = 2
    """The client removes the schedule once it has this many results."""
    job_id: str = ""

    @property
    def title(self):
        return self.job_id

    @property
    def title_in_shell(self):
        return "$SVA_JOB_ID"  # All firings share the script.

    def stands_for(self, jobs):
        """Timing decides which instants fire, so `check` judges the list instead."""
        fired = [job for job in jobs if job.key.startswith(f"schedule/{self.key}/")]
        return [replace(self, key=job.key, job_id=job.id) for job in fired]

    def instant_after(self, moment):
        return (moment // self.period + 1) * self.period


def client(root, owner, batches):
    """Add one schedule, collect some of its results, remove it, and collect the rest."""
    [[timer]] = batches
    tripwires.wire_client("client")
    journal = f"{root}/clients/{owner}"
    earlier = grouped(notes(journal), lambda entry: entry["what"])
    saved = {entry["key"] for entry in earlier["result"]}
    with actors.connect(Home(), owner) as sva:
        if not earlier["removing"]:
            note(journal, what="adding", at=time.time())
            cron = f"*/{timer.period} * * * * *"
            sva.add_schedule(timer.key, cron, timer.script(root), "UTC", env=actors.ENVIRONMENT)
            note(journal, what="added", at=time.time())
            while len(saved) < timer.firings:
                saved.update(actors.collect(sva, journal, wait=None))
            note(journal, what="removing")
        with suppress(NotFound):  # It was removed just before the daemon or this client died.
            sva.remove_schedule(timer.key)
        note(journal, what="removed", at=time.time())
        owed = {job.key for job in sva.list()}
        while not owed <= saved:
            saved.update(actors.collect(sva, journal, wait=None))
    note(journal, what="finished")


def check(evidence):
    """A second firing for one instant has the first one's key, so it is a `double start`."""
    for owner, firings in _firings(evidence).items():
        adding, added, removed = (
            evidence.rig.journal(owner, what)[0]["at"] for what in ("adding", "added", "removed")
        )
        free_from, finished = added, None
        for case in sorted(firings, key=lambda case: case.history[0].seq):
            timer, created = case.order, case.history[0]
            instant = seconds(case.job.key.rpartition("/")[2])
            if instant % timer.period or not adding < instant <= created.at < removed:
                yield Violation("stray firing", f"at {created.at}, in {adding}-{removed}: {case}")
            if finished is not None and created.seq < finished.seq:
                yield Violation("stray firing", f"the previous job was unfinished: {case}")
            # However late the daemon is, it owes the first instant at which it was free to fire.
            if instant > (due := timer.instant_after(free_from)):
                yield Violation("missed firing", f"nothing fired for {due}, before {case}")
            finished = case.history[-1]
            free_from = finished.at


def count(evidence):
    firings = _firings(evidence)
    return {"schedules": len(firings), "schedule firings": sum(map(len, firings.values()))}


def _firings(evidence):
    with_history = [case for case in evidence.cases_of(Timer) if case.history]
    return grouped(with_history, lambda case: case.job.owner)
