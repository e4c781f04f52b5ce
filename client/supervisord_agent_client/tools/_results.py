"""Describing jobs to a model: first the state, then the output, then what to do next."""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from ..masking import Mask
from ..protocol.errors import Invalid
from ..protocol.records import Job
from ..text import EARLIER_CUT, collapse, one_line
from . import _remarks

OUTPUT_LIMIT = 20_000
"""Characters of output in one result."""
SUMMARY_LIMIT = 2_000
"""Characters of output in one notification."""
_MASKED = "Secrets are masked only in what you are shown: commands and files have the real values."
_AWAIT_IT = (
    "This is not its result. Do not start it again: call job_wait, or do other work "
    "until its <task_notification> comes."
)
_COMMAND_LIMIT = 300
_MOST_NAMED = 10
_DAEMONS_CUT = re.compile(rf"\A(\[{EARLIER_CUT}[^;\n]*); see [^\n]*\]")
_OPENS_OUR_TAG = re.compile(r"<(?=/?task_notification)", re.IGNORECASE)


@dataclass(frozen=True)
class ToolResult:
    """`text` and `structured` each hold the whole result, since a harness may show only one."""

    text: str
    structured: dict[str, object]
    is_error: bool = False
    """The tool call was refused or failed. A command's non-zero exit code does not set this."""
    job: Job | None = None
    """The job that this result is about."""
    endings: tuple[str, ...] = ()
    """The ids to `acknowledge` once this result is saved."""


def message(text: str, *, is_error: bool = False) -> ToolResult:
    return ToolResult(text, {"message": text}, is_error)


def is_from_older_daemon(error: Invalid) -> bool:
    return "at `op`" in str(error)


def job_result(job: Job, output: str | None = None, *remarks: str) -> ToolResult:
    """The job as `shell` reports it, with its tail unless other `output` is given."""
    if output is None:
        output = last(job.tail or "", job)
        if not output:
            remarks = ("It printed nothing." if job.done else "No output so far.", *remarks)
    output = _OPENS_OUR_TAG.sub("&lt;", output)  # Real notifications follow in the same text.
    if output.isspace():
        remarks = ("It printed only blank space.", *remarks)
    before, after = status(job), [*remarks, *_notes(job), *_next_step(job)]
    text = "\n".join(filter(None, [before, output.rstrip("\n"), *after]))
    structured: dict[str, object] = {
        "id": job.id,
        "state": job.state,
        "exit_code": job.exit_code,
        "message": " ".join([before, *after]),
        "tail": output,
    }
    if job.paused:
        structured["paused"] = True
    return ToolResult(text, structured, job=job)


def for_non_owner(result: ToolResult, job: Job) -> ToolResult:
    """Remove the promise of a notification, because only the job's owner gets one."""
    return _advised(
        result,
        "This is not its result. The job is someone else's, so no notification will come: "
        f'call job_wait with job_ids=["{job.id}"].',
    )


def for_harness(result: ToolResult, *, is_woken: bool) -> ToolResult:
    """Say what happens if the model ends its turn while the job runs."""
    if is_woken:
        how = "do other work or end your turn, and its <task_notification> will wake you."
    else:
        how = "call job_wait before you end your turn, because nothing will wake you."
    return _advised(result, f"This is not its result. Do not start it again: {how}")


def _advised(result: ToolResult, advice: str) -> ToolResult:
    reworded = str(result.structured["message"]).replace(_AWAIT_IT, advice)
    return replace(
        result,
        text=result.text.replace(_AWAIT_IT, advice),
        structured=result.structured | {"message": reworded},
    )


def masked(result: ToolResult, mask: Mask) -> ToolResult:
    if (text := mask.apply(result.text)) == result.text:
        return result
    structured = result.structured | {
        name: mask.apply(value)
        for name in ("message", "tail")
        if isinstance(value := result.structured.get(name), str)
    }
    structured["message"] = f"{structured['message']} {_MASKED}"
    return replace(result, text=f"{text}\n{_MASKED}", structured=structured)


def with_notifications(result: ToolResult, notes: list[str], held_back: int) -> ToolResult:
    if held_back:
        notes = [*notes, f"More jobs have finished ({held_back}). Call job_wait for their results."]
    return replace(
        result,
        text="\n\n".join([result.text, *notes]),
        structured=result.structured | {"notifications": notes},
    )


def notification(job: Job, output: str | None = None) -> str:
    """A `<task_notification>` for a job that has ended or waits for input. Values are escaped.

    It has the end of the job's tail, unless other `output` is given.
    """
    note = " ".join(filter(None, [job.reason, *_notes(job), *_next_step(job)]))
    # Escape before cutting, because escaping could push the text over the limit.
    summary = _escaped(output or "") or last(_escaped(job.tail or ""), job, SUMMARY_LIMIT)
    fields = {
        "task_id": job.id,
        "name": _escaped(job.name or ""),
        "status": _news(job),
        "exit_code": "" if job.exit_code is None else str(job.exit_code),
        "command": _escaped(_shortened(job.command)),
        "summary": summary.rstrip() or "It printed nothing.",
        "note": _escaped(note),
        "output_file": _escaped(f"{job.dir}/output"),
    }
    lines = [f"<{tag}>{value}</{tag}>" for tag, value in fields.items() if value]
    return "\n".join(["<task_notification>", *lines, "</task_notification>"])


def _news(job: Job) -> str:
    if job.is_crash_looping:
        return "crash_loop"
    return "needs_input" if job.needs_input and not job.done else job.state


def listing(jobs: Iterable[Job]) -> str:
    return "\n".join(
        f"- {' '.join([status(job), *_remarks.leftovers(job)])} "
        f"Command: `{one_line(_shortened(job.command))}` in {one_line(job.cwd)}"
        for job in jobs
    )


def status(job: Job) -> str:
    subject = f"Job {job.id}" + (f" ({job.name})" if job.name else "")
    if job.done:
        was = "was " if job.state in ("cancelled", "lost", "skipped") else ""
        line = f"{subject} {was}{job.state.replace('_', ' ')}"
        if job.exit_code is not None:
            line += f" with exit code {job.exit_code}"
        if job.duration is not None:
            line += f" after {job.duration:.1f} s"
        return f"{line}. {job.reason}" if job.reason else f"{line}."
    if job.state == "queued":
        obstacle = f" It waits for {job.waiting_for}." if job.waiting_for else ""
        if job.restart and job.attempt > 1:
            return f"{subject} is DOWN, and will be restarted. {job.reason}{obstacle}"
        return f"{subject} is STILL QUEUED and has not started.{obstacle}"
    if job.paused:
        return f"{subject} is PAUSED, and so is its time limit."
    if job.waiting_for:
        return f"{subject} is HELD UP. It waits for {job.waiting_for}."
    if job.needs_input:
        prompt = f" at {_shortened(job.prompt)!r}" if job.prompt else ""
        return f"{subject} is still running, and WAITING FOR INPUT{prompt}."
    ports = ", ".join(map(str, job.usage.ports if job.usage else ()))
    listens = f", listening on port {ports}" if ports else ""
    if job.ready or job.is_service:
        return f"{subject} is {'READY and ' if job.ready else ''}running as a {job.kind}{listens}."
    age = datetime.now(UTC) - datetime.fromisoformat(job.started_at or job.created_at)
    return f"{subject} is STILL RUNNING after {max(0, age.total_seconds()):.0f} s{listens}."


def _notes(job: Job) -> Iterable[str]:
    yield from _remarks.failed_stages(job)
    yield from _remarks.held_output(job)
    yield from _remarks.sandbox(job)
    if job.state == "timed_out":
        yield "If it needs longer, run it with a larger `timeout`."
    if job.state == "lost":
        yield "Check what it did before you run it again."
    yield from _remarks.leftovers(job)
    if job.artifacts:
        files = [f"{file['location']} ({file['size']:,} bytes)" for file in job.artifacts]
        if more := files[_MOST_NAMED:]:
            files[_MOST_NAMED:] = [f"and {len(more)} more, which `sva show {job.id}` lists"]
        yield f"Result files: {one_line(', '.join(files))}."


def _next_step(job: Job) -> Iterable[str]:
    if job.done:
        return
    if job.paused:
        yield (
            f"It does nothing until someone runs `sva resume {job.id}`. Do not start it again, and "
            "unless you paused it, ask the user before you resume it."
        )
    elif job.needs_input:
        yield "Answer with job_send, or end it with job_cancel."
    elif job.is_crash_looping and not job.ready:
        yield (
            f"It has crashed {job.crashes} times in a row, and is restarted each time. Mend the "
            "cause, or stop it with job_cancel."
        )
    elif job.ready or job.is_service:
        yield "It keeps running: read it with job_output, and stop it with job_cancel."
    elif sign := _remarks.may_never_end(job):
        yield (
            f"{sign}, so it may never end: if it is a server or a watcher, use it as it is and "
            "stop it with job_cancel, and otherwise call job_wait. Do not start it again."
        )
    else:
        yield _AWAIT_IT


def last(text: str, job: Job, limit: int = OUTPUT_LIMIT) -> str:
    """The end of the job's `text`, under a line that says what was cut and how to get it."""
    text = collapse(text)
    if len(text) <= limit:
        # Reword the daemon's note: point to job_output, and say that repeat counts are partial.
        return _DAEMONS_CUT.sub(r"\1, and counts are of that end. job_output has the rest.]", text)
    kept = text[-limit:]
    # Drop the partial first line, unless it is long.
    kept = kept[kept.find("\n", 0, limit // 10) + 1 :]
    return (
        f"[Cut: these are the last {len(kept):,} characters of {job.output_bytes:,} bytes. "
        f"For the rest, call job_output with grep or offset.]\n{kept}"
    )


def _shortened(text: str) -> str:
    return _remarks.abridged(text, _COMMAND_LIMIT)


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)
