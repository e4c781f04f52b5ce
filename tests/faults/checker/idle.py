"""What `sva idle` said, against the tasks that the kernel had alive."""

from ..evidence import Violation
from ..journal import notes


def check(evidence):
    probes = notes(evidence.rig.root / "probes")
    for probe in probes:
        # Check the count too: a busy box that overlooks one task still says "busy".
        overlooked = probe["running"] is not None and probe["running"] < probe["alive"]
        if overlooked or (probe["exit_code"] == 0 and probe["alive"]):
            yield Violation("false idle", str(probe))
    at_rest = [probe for probe in probes if probe["name"].startswith("at rest")]
    if [probe["exit_code"] for probe in at_rest] != [0, 0]:
        yield Violation("false busy", str(at_rest))


def count(evidence):
    return {"idle probes": len(notes(evidence.rig.root / "probes"))}
