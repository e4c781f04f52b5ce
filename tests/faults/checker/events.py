"""The log of events, and what each subscriber saw of it."""

from collections import Counter

from ..actors import CLEANED_AWAY
from ..evidence import Violation
from ..journal import notes


def check(evidence):
    log = evidence.events
    if [event.seq for event in log] != list(range(1, len(log) + 1)):
        yield Violation("wrong history", "the stored events have a gap")
    for case in evidence.cases.values():
        yield from _history(case)
    for journal in (evidence.rig.root / "subscribers").iterdir():
        yield from _subscriber(journal, log, evidence.last_deleted_event)


def count(evidence):
    return {"events": len(evidence.events)}


def _history(case):
    job, counts = case.job, Counter(event.type for event in case.history)
    least = job.attempt - case.never_ran
    miscounted = counts["job.finished"] > 1 or not least <= counts["job.started"] <= job.attempt
    last = [(event.type, event.state, event.exit_code) for event in case.history[-1:]]
    if last != [("job.finished", job.state, job.exit_code)] or miscounted:
        yield Violation("wrong history", f"{job.key} is {job.state} after {case.history}")


def _subscriber(journal, log, last_deleted):
    """It may skip only events that clean-up has deleted, and only if it was told so."""
    seen, excused = [], set()
    previous = 0
    for seq, kind, *rest in (entry["event"] for entry in notes(journal)):
        if kind == CLEANED_AWAY:
            excused.update(range(previous + 1, min(seq, last_deleted) + 1))
        else:
            seen.append((seq, kind, *rest))
        previous = seq
    owed = [event[:5] for event in log if event.seq not in excused]
    if missing := sorted({event[0] for event in owed} - {event[0] for event in seen}):
        yield Violation("missing event", f"{journal.name} missed {len(missing)} from {missing[0]}")
    elif seen != owed:
        yield Violation("wrong events", f"{journal.name} saw repeats, disorder or other contents")
