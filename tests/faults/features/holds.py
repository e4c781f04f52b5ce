"""Holds: no job starts while one is in force, and none waits for one that has ended."""

import subprocess
import sys
import time
from bisect import bisect_right
from contextlib import contextmanager

from supervisord_agent_client.home import Home

from .. import actors
from ..evidence import Violation, seconds
from ..journal import note, notes
from ..orders import AMPLE

_EXPIRY = 0.5
_LEAST_HELD = 0.2


@contextmanager
def _expired(sva):
    end = seconds(sva.idle(hold=_EXPIRY, wait=None).held_until)
    yield end
    time.sleep(max(0, end - time.time()) + 0.001)


@contextmanager
def _released(sva):
    yield seconds(sva.idle(hold=AMPLE, wait=None).held_until)
    sva.release()


@contextmanager
def _command_ended(sva):
    with _pause_command():
        yield time.time() + AMPLE


@contextmanager
def _killed(sva):
    with _pause_command() as process:
        yield time.time() + AMPLE
        process.kill()


@contextmanager
def _pause_command():
    """An `sva idle --exec` whose command has begun, and ends when its input does."""
    idle = ["idle", "--json", "--until-idle", "--exec", "echo held >&2; read || true"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    while True:  # Between daemons, it sometimes cannot tell.
        with subprocess.Popen([sys.executable, "-m", "supervisord_agent", *idle], **pipes) as sva:
            for line in sva.stderr:
                if line == b"held\n":
                    yield sva
                    return
                sys.stderr.buffer.write(line)
                sys.stderr.flush()


# Each takes a hold, yields the time at which it expires, and sees it end.
ENDINGS = {
    "expired": _expired,
    "released": _released,
    "whose command ended": _command_ended,
    "whose process was killed": _killed,
}


def holder(root, ending):
    """Pause the queues to make a busy box idle. Once they resume, only the hold stops jobs."""
    with actors.connect(Home()) as sva:
        queues = [queue.name for queue in sva.queues()]
        for queue in queues:
            sva.pause_queue(queue)
        with ENDINGS[ending](sva) as expiry:
            began = time.time()
            note(f"{root}/holds", what="began")
            for queue in queues:
                sva.resume_queue(queue)
            time.sleep(_LEAST_HELD)
            held = _waiting_for_a_hold(sva)
            span = [began, min(expiry, time.time())]
        stuck = _waiting_for_a_hold(sva)
        note(f"{root}/holds", what="ended", ending=ending, span=span, held=len(held), stuck=stuck)
        if stuck:
            sva.release()


def _waiting_for_a_hold(sva):
    queued = sva.list("queued", all_owners=True)
    return [job.key for job in queued if "hold" in job.waiting_for.split()]


def is_in_force(root):
    return [entry["what"] for entry in notes(root / "holds")[-1:]] == ["began"]


def check(evidence):
    holds = _holds(evidence)
    for hold in holds:
        if hold["stuck"]:
            yield Violation("stuck hold", f"jobs still waited for it: {hold}")
    edges = [edge for hold in holds if hold["span"][0] < hold["span"][1] for edge in hold["span"]]
    for case in evidence.cases.values():
        moments = [event.at for event in case.history if event.type == "job.started"]
        if case.order.kind == "task":  # A service that had started may go on.
            moments += [mark.time for mark in case.marks]
        if any(bisect_right(edges, moment) % 2 for moment in moments):
            yield Violation("broken hold", f"it ran during a hold: {case}")


def count(evidence):
    holds = _holds(evidence)
    return {"holds": len(holds), "jobs kept queued by a hold": sum(hold["held"] for hold in holds)}


def _holds(evidence):
    return [entry for entry in notes(evidence.rig.root / "holds") if entry["what"] == "ended"]
