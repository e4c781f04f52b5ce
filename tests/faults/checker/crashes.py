"""Processes that died or logged a traceback, when the test had not killed them."""

import signal
from collections import Counter

from ..evidence import Violation


def check(evidence):
    rig = evidence.rig
    kills = [(b["victim"], b["pid"]) for b in rig.blows() if b["signal"] == signal.SIGKILL]
    for role, pid in Counter(rig.deaths) - Counter(kills):
        yield Violation("crash", f"{role} {pid} died, and nobody killed it")
    for log in (rig.log, rig.home.log):
        if log.exists() and (trace := log.read_text().partition("Traceback")[2]):
            yield Violation("crash", f"{log.name}: Traceback{trace[:2000]}")


def count(evidence):
    return Counter(
        f"{blow['victim']} {'kills' if blow['signal'] == signal.SIGKILL else 'stops'}"
        for blow in evidence.rig.blows()
    )
