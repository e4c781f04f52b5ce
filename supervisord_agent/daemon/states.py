"""Every decision about a job's state, with no I/O.

A job is accepted as `running` when a slot is free and nobody is ahead of it, otherwise as
`queued`. `running` means released: from that commit on the command may have started, so the job
never returns to the queue. A final state has no way out.
"""

import enum
import signal

from supervisord_agent_client import Job, QueueFull, State

from ..evidence import Evidence
from ..keeper.formats import Ending
from ..settings import Settings

TRANSITIONS: dict[State | None, set[State]] = {
    None: {"queued", "running"},
    "queued": {"running", "cancelled"},
    "running": {"succeeded", "failed", "timed_out", "cancelled", "lost"},
}


def event_for(old: State | None, new: State) -> str:
    """The type of the event that announces a transition. An unlisted one raises."""
    if new not in TRANSITIONS.get(old, ()):
        raise ValueError(f"a job cannot go from {old} to {new}")
    return {"queued": "job.queued", "running": "job.started"}.get(new, "job.finished")


def admit(running: int, queued: int, settings: Settings) -> State:
    if running < settings.max_running and not queued:
        return "running"
    if queued < settings.max_queued:
        return "queued"
    raise QueueFull(
        f"{running} jobs are running and {queued} are queued, which is the limit. "
        "Wait for some to finish, cancel some, or raise max_queued in the settings."
    )


class Verdict(enum.Enum):
    """What to do about a job that is released and unfinished."""

    FINISH = enum.auto()
    CANCEL = enum.auto()
    ADOPT = enum.auto()
    START = enum.auto()
    LOSE = enum.auto()


def judge(evidence: Evidence, released_this_boot: bool) -> Verdict:
    if evidence.ending is not None:
        return Verdict.FINISH
    if evidence.withdrawn:
        return Verdict.CANCEL
    if evidence.keeper_alive:
        return Verdict.ADOPT
    # After a power cut a ticket proves nothing: its claim may not have reached the disk.
    if evidence.ticket and released_this_boot:
        return Verdict.START
    return Verdict.LOSE


def outcome(job: Job, ending: Ending) -> tuple[State, str | None]:
    """The final state, and the reason where the exit code does not say it all."""
    match ending["why"]:
        case "cancelled" if "pid" not in ending:
            return "cancelled", "Cancelled before it started."
        case "cancelled":
            return "cancelled", "Cancelled on request."
        case "timed_out":
            return "timed_out", f"Stopped at its time limit of {job.timeout:g} s."
        case "not_started":
            return "failed", f"Could not start: {ending.get('error')}"
    if (number := ending.get("signal")) is not None:
        return "failed", f"Ended by signal {number} ({signal.strsignal(number)})."
    return ("succeeded" if ending.get("exit_code") == 0 else "failed"), None
