"""A queue whose slots change while it is in use, and jobs that are moved ahead in it."""

import math
import time
from contextlib import suppress
from pathlib import Path
from shlex import quote

from supervisord_agent_client import Invalid
from supervisord_agent_client.home import Home

from .. import actors
from ..evidence import Violation
from ..journal import note, notes
from ..orders import Order

QUEUE = "elastic"
"""It is in no settings file, so `resizer` must run before any job is put in it."""
SIZES = (1, 2, 3)


class Promoted(Order, frozen=True):
    """Its client raises its priority above that of all other kinds of job."""

    def attend(self, sva, root, journal, job):
        with suppress(Invalid):  # It has started.
            sva.set_priority(job.id, 9)
            note(journal, what="promoted", key=self.key, at=time.time())
        Path(root, "ticks", self.key).touch()


def promoted(key, code=0):
    """More jobs than the queue ever has slots, which run until the last has been promoted."""
    wait = f'until [[ -e "$root"/ticks/{quote(key)} ]]; do sleep 0.01; done'
    fields = {"pause": wait, "options": {"queue": QUEUE}}
    ahead = [Order(f"{key} {number}", code, **fields) for number in range(max(SIZES) + 1)]
    return [*ahead, Promoted(key, code, **fields)]


def resizer(root, slots):
    with actors.connect(Home()) as sva:
        found = next((queue.slots for queue in sva.queues() if queue.name == QUEUE), None)
        asked = time.time()
        told = sva.set_queue(QUEUE, slots).slots
        times = {"asked": asked, "answered": time.time()}
        note(f"{root}/resizes", found=found, slots=slots, told=told, **times)


def check(evidence):
    resizes, last_set = notes(evidence.rig.root / "resizes"), None
    for resize in resizes:
        if (resize["found"], resize["told"]) != (last_set, resize["slots"]):
            yield Violation("lost queue change", f"{last_set} slots were set before {resize}")
        last_set = resize["slots"]
    starts = sorted(
        (event, case)
        for case in evidence.cases.values()
        if case.order.options.get("queue") == QUEUE
        for event in case.history
        if event.type == "job.started"
    )
    yield from _slots(starts, resizes)
    yield from _order(starts)


def count(evidence):
    promoted = [case for case in evidence.cases_of(Promoted) if case.noted("promoted")]
    return {"resizes": len(notes(evidence.rig.root / "resizes")), "promotions": len(promoted)}


def _slots(starts, resizes):
    """Fewer slots stop no job, so the limit holds only at the moment of each start."""
    ends = [resize["answered"] for resize in resizes[1:]] + [math.inf]
    running = []
    for event, case in starts:
        running = [each for each in running if each.marks and each.marks[-1].time > event.at]
        running.append(case)
        spans = zip(resizes, ends, strict=True)
        slots = max(resize["slots"] for resize, end in spans if resize["asked"] < event.at < end)
        if len(running) > slots:
            yield Violation("too many at once", f"{len(running)} ran in {slots} slots: {case}")


def _order(starts):
    last_ordinary_start = 0
    for event, case in starts:
        if not isinstance(case.order, Promoted):
            last_ordinary_start = event.at
        elif any(entry["at"] < last_ordinary_start for entry in case.noted("promoted")):
            yield Violation("wrong order", f"a job of lower priority started before {case}")
