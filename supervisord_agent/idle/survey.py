"""What keeps a box busy, and the verdict on it. The daemon and the offline check both use this."""

import sqlite3
from datetime import UTC, datetime

from supervisord_agent.files import hold, relay_cursor
from supervisord_agent.store import activity
from supervisord_agent.store.activity import MOST_NAMED, Activity, Tally
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import Idle

from .leftovers import Leftovers

# Work has pauses, as between two requests of a download.
_LEFTOVERS_GRACE = 10.0


def count_unrelayed(db: sqlite3.Connection, home: str) -> int:
    """Results that a relay has yet to send, which a pause would delay.

    Only recent ones count, so that an outage of the fleet cannot keep every box awake.
    """
    if (cursor := relay_cursor.read(home)) is None:
        return 0
    store_id, seq = (cursor.sent.store_id, cursor.sent.seq) if cursor.sent else ("", 0)
    return activity.results_after(db, store_id, seq, timestamp(-cursor.keep_awake))


def decide(jobs: Activity, leftovers: Leftovers, home: str, strict: bool, quiet: float) -> Idle:
    working = [job_id for job_id, rest in leftovers.items() if rest < max(_LEFTOVERS_GRACE, quiet)]
    counted = [
        (jobs.running, "job", "running"),
        (jobs.startable, "job", "queued"),
        (jobs.unread, "result", f"unread from the last {jobs.grace:g} s"),
        (Tally(jobs.unrelayed, []), "result", "not yet relayed"),
    ]
    if strict:
        counted.append((jobs.services, "service", "running"))
        counted.append((Tally(len(leftovers), [*leftovers]), "job", "with leftover processes"))
    else:
        counted.append((Tally(len(working), working), "job", "with leftover processes at work"))
    reasons = [_reason(tally, noun, state) for tally, noun, state in counted if tally.count]
    if jobs.next_due is not None and jobs.next_due <= timestamp():
        reasons.append("a schedule is due")
    # A box that has just booted or resumed has not been quiet: its user has had no time yet.
    last_activity = max(jobs.last_finished, timestamp(-hold.awake_for(home)))
    if quiet and not reasons and last_activity > timestamp(-quiet):
        since = (datetime.now(UTC) - datetime.fromisoformat(last_activity)).total_seconds()
        reasons.append(f"quiet for only {max(0, since):.0f} s of {quiet:g} s")
    return Idle(
        idle=not reasons,
        running=jobs.running.count,
        queued=jobs.queued,
        reasons=reasons,
        next_due=jobs.next_due,
        unread=jobs.unread.count,
        services=jobs.services.count,
        leftovers=len(leftovers),
        held_until=hold.until(home),
        working_leftovers=len(working),
    )


def _reason(tally: Tally, noun: str, state: str) -> str:
    reason = f"{tally.count} {noun}{'s' if tally.count > 1 else ''} {state}"
    if named := tally.labels[:MOST_NAMED]:
        reason += f": {', '.join(named)}"
        if others := tally.count - len(named):
            reason += f" and {others} more"
    return reason
