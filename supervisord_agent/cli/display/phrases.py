"""Times, sizes and the state of a job, in words. Callers must escape the text with `one_line`."""

import os
import pwd
from contextlib import suppress
from datetime import UTC, datetime

from supervisord_agent_client import Job, Usage

from .printing import hint

_NOTABLE_QUIET = 10.0


def span(seconds: float) -> str:
    if seconds < 60:
        return f"{int(seconds)}s"
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    if hours == 0:
        return f"{minutes}m{int(seconds % 60):02}s"
    return f"{hours}h{minutes % 60:02}m" if hours < 48 else f"{hours // 24}d"


def size(count: int) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if (scaled := count / 2**power) >= 0.95:
            return f"{scaled:.{1 if scaled < 9.95 else 0}f} {unit}"
    return f"{count} B"


def counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def _seconds_to(moment: str) -> float:
    return (datetime.fromisoformat(moment) - datetime.now(UTC)).total_seconds()


def utc(moment: str) -> str:
    """A timestamp without its fraction of a second."""
    return f"{moment[:19]}Z"


def since(moment: str) -> str:
    return span(max(0, -_seconds_to(moment)))


def until(moment: str) -> str:
    return span(max(0, _seconds_to(moment)))


def took(job: Job) -> str:
    if job.state == "running" and job.started_at is not None:
        return since(job.started_at)
    if job.duration is None:
        return ""
    return f"{job.duration:.2f}s" if job.duration < 10 else span(job.duration)


def last_line(text: str) -> str:
    return text.rstrip().rpartition("\n")[2].strip().expandtabs()


def load(usage: Usage) -> str:
    ports = " ".join(map(str, usage.ports))
    quiet = usage.quiet_seconds >= _NOTABLE_QUIET
    return _join_nonempty(
        f"{usage.cpu_percent:.0f}% CPU",
        size(usage.memory),
        f"{'ports' if len(usage.ports) > 1 else 'port'} {ports}" if ports else "",
        f"no output for {span(usage.quiet_seconds)}" if quiet else "",
    )


def state(job: Job) -> str:
    """The state to show to people, which can also be "paused"."""
    return "paused" if job.paused else job.state


def obstacle(job: Job) -> str:
    """What keeps an unfinished job from going on, if anything does."""
    if job.needs_input:
        return f'needs input at "{job.prompt.strip()}"' if job.prompt else "needs input"
    return f"waiting for {job.waiting_for}" if job.waiting_for else ""


def broken_stage(job: Job) -> str:
    """Names a failed stage of a pipeline, which the job's state and exit code do not show."""
    return f"{stages[0]} in a pipeline" if (stages := job.broken_stages) else ""


def note(job: Job) -> str:
    """Details to show beside the job's state, such as "ready" or its CPU use. May be empty."""
    return _join_nonempty(
        "service" if job.is_service and not job.done else "",
        "ready" if job.ready and not job.done else "",
        f"priority {job.priority}" if job.priority and job.state == "queued" else "",
        _attempts(job) if job.attempt > 1 else "",
        obstacle(job),
        broken_stage(job),
        load(job.usage) if job.usage else "",
        counted(len(job.artifacts), "result file") if job.artifacts else "",
        counted(len(job.leftovers), "leftover process", "es") if job.leftovers else "",
    )


def _attempts(job: Job) -> str:
    if not job.restart:
        return f"attempt {job.attempt} of {job.retries + 1}"
    if job.is_crash_looping:
        return f"attempt {job.attempt}, {job.crashes} crashes in a row"
    in_a_loop = job.state == "queued" and job.quick_exits > 1
    return f"attempt {job.attempt}" + (f", {job.quick_exits} quick exits" if in_a_loop else "")


def caller(command: str) -> str:
    """Who runs this command, for the result of a job that it stops."""
    who = f"user {os.getuid()}"
    with suppress(KeyError):
        who = f"user {pwd.getpwuid(os.getuid()).pw_name}"
    if job_id := os.environ.get("SVA_JOB_ID"):  # Inside a job, the caller is not a person.
        who = f"job {job_id}"
    return f"{who} with `sva {command}`"


def label(job: Job) -> str:
    return f"{job.id} ({job.name})" if job.name else job.id


def named_summary(job: Job) -> str:
    """`summary` with the job's name, for a report on several jobs."""
    return f"job {label(job)} {outcome(job)}"


def summary(job: Job) -> str:
    """One line that gives the job's state, and what the user can do next."""
    return f"job {job.id} {outcome(job)}"


def outcome(job: Job) -> str:
    if job.paused:
        resume, cancel = hint("resume", job.id), hint("cancel", job.id)
        return f"is paused. Let it go on with {resume}, or stop it with {cancel}."
    if job.needs_input:
        attach, send = hint("attach", job.id), hint("send")
        return f"{obstacle(job)}. Answer with {attach}, or {send}."
    if not job.done:
        wait, cancel = hint("wait", job.id), hint("cancel", job.id)
        status = _join_nonempty(job.state, obstacle(job))
        return f"is still {status}. Wait with {wait}, or stop it with {cancel}."
    line = job.state.replace("_", " ")
    if job.exit_code is not None:
        line += f", exit code {job.exit_code}, after {took(job)}"
    if stage := broken_stage(job):
        line += f", {'but' if job.ok else 'and'} {stage}"
    if job.attempt > 1:
        line += f", on attempt {job.attempt}"
    line += f". {job.reason}" if job.reason else "."
    if job.dropped_bytes:
        line += f" {counted(job.dropped_bytes, 'byte')} of its output are not on disk."
    if job.leftover_pids:
        pids = ", ".join(map(str, job.leftover_pids))
        line += f" It left processes running ({pids}); {hint('cancel', job.id)} ends them."
    if job.artifacts:
        files = counted(len(job.artifacts), "result file")
        line += f" {hint('download', job.id)} copies its {files}."
    return line


def _join_nonempty(*parts: str) -> str:
    return ", ".join(filter(None, parts))
