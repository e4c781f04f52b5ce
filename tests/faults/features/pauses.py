"""Pauses: no process of a paused job runs, its time limit waits, and sva says that it is paused."""

import math
import time
from contextlib import suppress
from pathlib import Path

from supervisord_agent_client import Invalid, OutputExpired

from ..evidence import Violation
from ..journal import note
from ..orders import PAUSABLE, Order


class Paused(Order, frozen=True):
    """A child in another session notes the time again and again, until its client has paused it."""

    held: float = 0.05
    """How long the pause lasts. A resume ends it, or else the order's cancel does."""

    @property
    def amid_output(self):
        ticker = 'until [[ -e "$0.enough" ]]; do echo $EPOCHREALTIME >> "$0"; sleep 0.01; done'
        return f"""setsid bash -c '{ticker}' "$root/ticks/$title" """

    def submit(self, sva, root, options):
        return sva.start(self.script(root), extra_env={PAUSABLE: "1"}, **options)

    def attend(self, sva, root, journal, job):
        with suppress(OutputExpired):
            next(sva.follow(job.id), None)
        while not (self.ticks(root) or sva.wait(job.id, 0.01).done):
            pass
        with suppress(Invalid):  # It is timing out, or a client that was killed has cancelled it.
            if not (job := sva.pause(job.id)).done:
                note(journal, what="paused", key=self.key, at=time.time(), told=job.paused)
                sva.wait(job.id, self.held)
        note(journal, what="resuming", key=self.key, at=time.time())
        if not self.cancel:
            Path(root, "ticks", f"{self.title}.enough").touch()
            note(journal, what="resumed", key=self.key, told=sva.resume(job.id).paused)

    def ticks(self, root):
        path = Path(root, "ticks", self.title)
        return list(map(float, path.read_text().split("\n")[:-1])) if path.exists() else []


def check(evidence):
    for case in evidence.cases_of(Paused):
        spans, ticks = _spans(case), case.order.ticks(case.root)
        if any(began < tick < ended for began, ended in spans for tick in ticks):
            yield Violation("broken pause", f"it ran within {spans}: {case}")
        yield from _reports(case)
        if case.job.state == "timed_out":
            started = next(event.at for event in case.history if event.type == "job.started")
            finished = case.history[-1].at
            paused = sum(max(0, min(ended, finished) - began) for began, ended in spans)
            if finished - started - paused < case.job.timeout:
                yield Violation("early time-out", f"it was paused for {paused} s: {case}")


def count(evidence):
    return {"pauses": sum(event.type == "job.paused" for event in evidence.events)}


def _spans(case):
    """When it was certainly paused. A client that was killed pauses it again."""
    spans, began = [], math.inf
    for entry in case.journal:
        if entry["what"] == "paused":
            began = min(began, entry["at"])
        elif entry["what"] == "resuming" and began < math.inf:
            spans.append((began, entry["at"]))
            began = math.inf
    return spans


def _reports(case):
    told_paused = [entry["told"] for entry in case.noted("paused")]
    told_resumed = [entry["told"] for entry in case.noted("resumed")]
    if not all(told_paused) or any(told_resumed) or case.job.paused:
        yield Violation("wrong pause", f"`paused` was wrong in {case.journal}, for {case}")
    announced = [each.type for each in case.history if each.type in ("job.paused", "job.resumed")]
    in_turn = (["job.paused", "job.resumed"] * len(announced))[: len(announced)]
    if announced != in_turn or (told_paused and not announced):
        yield Violation("wrong pause", f"the events were {announced} for {case}")
