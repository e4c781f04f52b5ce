"""`sva run` with a slow reader, on a job that prints several times `max_output`."""

import hashlib
import math
import time

from supervisord_agent.cli.display.streaming import Gaps, stream
from supervisord_agent.cli.exit_codes import exit_code

from ..evidence import Violation, grouped
from ..journal import note, notes
from ..orders import Order

_KEPT_START = 4096


class Dump(Order, frozen=True):
    lines: int = 120_000
    nap: float = 0.02
    """How long the reader takes over each chunk."""

    def submit(self, sva, root, options):
        note(f"{root}/dumps", what="asked", key=self.key)
        return sva.start(self.script(root), attend=True, **options)

    def attend(self, sva, root, journal, job):
        """The steps of `sva run`. The program itself would start daemons that the rig lacks."""
        received, gaps = hashlib.sha256(), Gaps()

        def show(chunk):
            received.update(chunk)
            time.sleep(self.nap)

        ended = stream(sva, job, math.inf, show, gaps, pace=True)
        outcome = {"sha256": received.hexdigest(), "exit_code": exit_code(ended, gaps.found)}
        note(f"{root}/dumps", what="read", key=self.key, at=time.time(), **outcome)

    def comparable(self, output):
        return output[:_KEPT_START]


def check(evidence):
    runs = grouped(notes(evidence.rig.root / "dumps"), lambda entry: entry["key"])
    for case in evidence.cases_of(Dump):
        job, entries = case.job, runs[case.order.key]
        whole = hashlib.sha256("".join(case.order.output(1)).encode()).hexdigest()
        for position, entry in enumerate(entries):
            if entry["what"] == "read" and entry["sha256"] != whole:
                # A reader that was killed holds nothing up, so the next one can meet a gap.
                is_excused = (
                    position > 1 or job.state == "lost" or entry["at"] > case.cleanable_from
                )
                if not is_excused:
                    yield Violation("short run", f"its reader lived, and missed output of {case}")
                if entry["exit_code"] == 0:
                    yield Violation("silent loss", f"a run missed output of {case}, and exited 0")
        zeros = case.output(1).count("\0")
        # A keeper records a gap before it frees it, and it can be killed in between.
        is_unfreed = job.state == "lost" and zeros < job.dropped_bytes < job.output_bytes
        if job.dropped_bytes != zeros and not is_unfreed:
            yield Violation("unrecorded loss", f"{job.dropped_bytes} bytes are recorded for {case}")


def count(evidence):
    return {"slow runs": sum(bool(case.job.dropped_bytes) for case in evidence.cases_of(Dump))}


def read_until(evidence):
    """When each job's last reader had finished, by its id."""
    reads = (entry for entry in notes(evidence.rig.root / "dumps") if entry["what"] == "read")
    times = {entry["key"]: entry["at"] for entry in reads}
    return {case.job.id: times.get(case.order.key, math.inf) for case in evidence.cases_of(Dump)}
