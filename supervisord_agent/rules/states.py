"""The states of a job and the transitions between them.

A job is accepted as `running` if it waits for nothing and no job is ahead of it, and otherwise as
`queued`. Once `running` is committed, the command may have started. So the job is queued again only
if that was asked for: for a retry, after an attempt whose result is known, or by a service's
restart policy. A final state never changes.
"""

import signal

from supervisord_agent.files.formats import Cancellation, ExitRecord
from supervisord_agent_client import FailedStage, Job, State
from supervisord_agent_client.protocol.records import EventType
from supervisord_agent_client.text import one_line

TRANSITIONS: dict[State | None, set[State]] = {
    None: {"queued", "running"},
    "queued": {"running", "cancelled", "skipped"},
    "running": {"queued", "succeeded", "failed", "timed_out", "cancelled", "lost"},
}
_EVENT_ON_ENTERING: dict[State, EventType] = {"queued": "job.queued", "running": "job.started"}

LONGEST_RETRY_PAUSE = 600.0
_KILLED = 128 + signal.SIGKILL


def event_for(old: State | None, new: State) -> EventType:
    """The type of the event that announces a transition. An unlisted one raises."""
    if new not in TRANSITIONS.get(old, ()):
        raise ValueError(f"a job cannot go from {old} to {new}")
    return _EVENT_ON_ENTERING.get(new, "job.finished")


def is_retried(job: Job, outcome: State) -> bool:
    return outcome in ("failed", "timed_out") and job.attempt <= job.retries


def retry_pause(first: float, failed_attempt: int, longest: float = LONGEST_RETRY_PAUSE) -> float:
    return min(first * 2.0 ** min(failed_attempt - 1, 60), max(first, longest))


def keeps_launch_spec(job: Job) -> bool:
    """Whether the job may yet need its environment. A service keeps it for a restart by hand."""
    may_be_retried = job.state == "running" and job.attempt <= job.retries
    return job.is_service or job.state == "queued" or may_be_retried


def outcome(job: Job, exit_record: ExitRecord) -> tuple[State, str | None]:
    """The final state, and the reason where the exit code does not say it all."""
    match exit_record["why"]:
        case "cancelled":
            return "cancelled", exit_record.get("reason") or _why_cancelled(job, exit_record)
        case "timed_out":
            return "timed_out", f"Stopped at its time limit of {job.timeout:g} s."
        case "not_started":
            return "failed", f"Could not start: {exit_record.get('error')}"
    if (limit := exit_record.get("memory_limit_hit")) is not None:
        return "failed", f"Out of memory: killed at its limit of {limit / 2**20:g} MiB."
    code = exit_record.get("exit_code")
    state: State = "succeeded" if code == 0 else "failed"
    if (number := exit_record.get("signal")) is not None:
        on_memory = f" {_on_memory(exit_record)}" if number == signal.SIGKILL else ""
        return state, f"Ended by signal {number} ({signal.strsignal(number)}).{on_memory}"
    if suggests_sigkill(code, job.failed_stages):
        return state, f"Exit code {_KILLED} usually means SIGKILL. {_on_memory(exit_record)}"
    return state, None


def suggests_sigkill(exit_code: int | None, stages: list[FailedStage]) -> bool:
    return _KILLED in (exit_code, *(stage.exit_code for stage in stages))


def _on_memory(exit_record: ExitRecord) -> str:
    """The kernel does not say whom it killed, and programs such as earlyoom go uncounted."""
    match exit_record.get("oom_kills"):
        case None:
            cause = "A common cause is a lack of memory"
        case 0:
            cause = "This machine's out-of-memory killer did not send it"
        case _:
            cause = "It probably ran out of memory, as the kernel killed a process for that"
    peak = exit_record.get("max_rss", 0) / 2**20
    return f"{cause}. Its largest process peaked at {peak:,.0f} MiB." if peak else f"{cause}."


def _why_cancelled(job: Job, exit_record: ExitRecord) -> str:
    cancellation = exit_record.get("cancellation", {})
    if "pid" in exit_record:
        when = "" if "by" in cancellation else " on request"
    elif job.restart and job.attempt > 1:
        when = " while it waited for its restart"
    else:
        when = f" before {'it' if job.attempt == 1 else 'its retry'} started"
    return in_words("Cancelled", cancellation, when)


def in_words(verb: str, cancellation: Cancellation, when: str = "") -> str:
    """As in: Cancelled by ann with `sva restart`, to run again as job jq4n8w2c0e."""
    by, reason, next_id = map(cancellation.get, ("by", "reason", "next_id"))
    who = f" by {one_line(str(by))}" if by else ""
    sequel = f", to run again as job {next_id}" if next_id else ""
    why = f' The reason given: "{one_line(str(reason))}".' if reason else ""
    return f"{verb}{who}{when}{sequel}.{why}"
