"""Whether the box can be paused, with or without a daemon to ask."""

from datetime import UTC, datetime
from typing import NamedTuple

from supervisord_agent.files import hold
from supervisord_agent.files.job_folder import folders_with_sockets
from supervisord_agent.store.activity import Activity
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import Idle


class Survey(NamedTuple):
    jobs: Activity
    leftovers: int
    """How many finished jobs still have processes."""
    woke_at: str
    """When the box booted, or was last paused."""
    held_until: str | None


def survey(jobs: Activity, home: str) -> Survey:
    leftovers = sum(folder.has_leftovers() for folder in folders_with_sockets(home))
    return Survey(jobs, leftovers, timestamp(-hold.awake_for(home)), hold.until(home))


def decide(survey: Survey, strict: bool, quiet: float) -> Idle:
    jobs = survey.jobs
    counted = [
        (jobs.running, "job", "running"),
        (jobs.startable, "job", "queued"),
        (jobs.unread, "result", f"unread from the last {jobs.grace:g} s"),
        (jobs.unrelayed, "result", "not yet relayed"),
        (jobs.services * strict, "service", "running"),
        (survey.leftovers * strict, "job", "with leftover processes"),
    ]
    reasons = [f"{n} {noun}{'s' * (n > 1)} {state}" for n, noun, state in counted if n]
    if jobs.next_due is not None and jobs.next_due <= timestamp():
        reasons.append("a schedule is due")
    # A box that has just booted or resumed has not been quiet: its user has had no time yet.
    last_activity = max(jobs.last_finished, survey.woke_at)
    if quiet and not reasons and last_activity > timestamp(-quiet):
        since = (datetime.now(UTC) - datetime.fromisoformat(last_activity)).total_seconds()
        reasons.append(f"quiet for only {max(0, since):.0f} s of {quiet:g} s")
    return Idle(
        idle=not reasons,
        running=jobs.running,
        queued=jobs.queued,
        reasons=reasons,
        next_due=jobs.next_due,
        unread=jobs.unread,
        services=jobs.services,
        leftovers=survey.leftovers,
        held_until=survey.held_until,
    )
