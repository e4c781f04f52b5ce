"""Describing jobs to a model: first the state, then the output, then what to do next."""

import html
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from .. import passages
from ..protocol.conversation import (
    ANY_MASK,
    OUTPUT_LIMIT,
    SUMMARY_LIMIT,
    Listing,
    Notice,
    Report,
    Seen,
    Waited,
)
from ..protocol.records import Excerpt, Job
from ..text import collapse, one_line, shorten
from . import _remarks
from ._definitions import JobOutput
from ._remarks import Said, abridged, span

_NOTHING_NEW = "No new output since your last read."
_NO_JOBS = "You have no jobs, running or finished."
_MASKED = "Secrets are masked only in what you are shown: commands and files have the real values."
_OPENS_OUR_TAG = re.compile(r"<(?=\s*/?\s*task_notification)", re.IGNORECASE)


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
    notified: tuple[Job, ...] = ()
    """The jobs that it carries notifications of."""
    seen: Seen = field(default_factory=Seen, repr=False, compare=False)


def message(text: str, *, is_error: bool = False) -> ToolResult:
    text = _inert(text)
    return ToolResult(text, {"message": text}, is_error)


def job_result(
    report: Report,
    asked: JobOutput | None,
    on_call: Iterable[str],
    next_step: Iterable[str],
    said: Said,
    has_our_shell: bool,
) -> ToolResult:
    job, (output, remarks) = report.job, _output_of(report, asked, said)
    if output is None:
        output = _last(job.tail or "", job, OUTPUT_LIMIT)
        if not output:
            remarks.insert(0, "It printed nothing." if job.done else "No output so far.")
    if output.isspace():
        remarks.insert(0, "It printed only blank space.")
    about = job.id, job.state, job.attempt, job.prompts
    remarks += [*on_call, *said.once(about, _remarks.on_job(job, has_our_shell=has_our_shell))]
    return worded(job, status(job), output, remarks, said.once(about, next_step))


def worded(
    job: Job, headline: str, output: str, remarks: Iterable[str], next_step: Iterable[str]
) -> ToolResult:
    before, output, after = _inert(headline), _inert(output), [*map(_inert, remarks), *next_step]
    text = "\n".join(filter(None, [before, output.rstrip("\n"), *after]))
    structured: dict[str, object] = {
        "id": job.id,
        "state": job.state,
        "exit_code": job.exit_code,
        "message": " ".join(filter(None, [before, *after])),
        "tail": output,
    }
    if job.paused:
        structured["paused"] = True
    return ToolResult(text, structured, job=job)


def _inert(text: str) -> str:
    """Real notifications follow in the same result, so nothing else may look like one."""
    return _OPENS_OUR_TAG.sub("&lt;", text)


def _output_of(report: Report, asked: JobOutput | None, said: Said) -> tuple[str | None, list[str]]:
    """The output to show, or `None` for the job's tail, and the remarks on it."""
    job, excerpt = report.job, report.excerpt
    if report.view == "nothing_new":
        return "", [_NOTHING_NEW if job.output_bytes else "No output."]
    if report.matches:
        width = OUTPUT_LIMIT // len(report.matches.lines) - 1
        return collapse("\n".join(shorten(line, width) for line in report.matches.lines)), []
    if excerpt is None:
        return None, []
    remarks = said.once(job.id, _remarks.on_excerpt(excerpt, job))
    match report.view:
        case "screen":
            return excerpt.text, ["That is its screen now."]
        case "grep" if asked:
            text = passages.as_matches(excerpt, has_context=bool(asked.context))
            if not excerpt.lines:
                remarks.insert(0, f"No line of its output matches {asked.grep!r}.")
            elif (offset := excerpt.next_offset) < excerpt.size:
                remarks.append(f"For more, call job_output with the same grep and offset={offset}.")
            return text, remarks
        case "lines" if not excerpt.lines:
            return "", [f"It has no line {asked.line}." if asked and asked.line else "No output."]
        case "bytes" if excerpt.offset == excerpt.next_offset:
            return "", [
                f"Nothing at offset {excerpt.offset}: it has {excerpt.size} bytes.",
                *remarks,
            ]
        case "lines" | "bytes":
            return excerpt.text or passages.as_page(excerpt), [*_on_page(excerpt), *remarks]
        case "end":
            remarks.append("Earlier output is left out: job_output with line=1 has it.")
    text = passages.as_summary(excerpt)
    return text if text or excerpt.offset else None, remarks


def _on_page(page: Excerpt) -> Iterable[str]:
    first = following = None
    if page.lines and (last := page.lines[-1]).number:
        first, following = page.lines[0].number, last.number + last.count
    if first and following:
        yield f"Those are lines {first} to {following - 1}."
    else:
        yield f"Those are bytes {page.offset} to {page.next_offset} of {page.size}."
    if page.next_offset < page.size:
        at_hole = page.dropped and page.dropped[0] == page.next_offset
        more = f"offset={page.next_offset}" if at_hole or not following else f"line={following}"
        yield f"For more, call job_output with {more}."


def still_running(waited: Waited, remarks: list[str]) -> list[str]:
    if not waited.jobs:
        return ["You have no running job and no unread result: nothing to wait for."]
    count = waited.unfinished
    headline = f"{count} {'job is' if count == 1 else 'jobs are'} STILL RUNNING."
    return [*_listed(headline, waited.jobs), *remarks]


def job_list(jobs: Listing, cwd: str | None) -> Iterator[str]:
    """`cwd` is the session's."""
    if cwd:
        yield f"Your shell is in {one_line(cwd)}."
    headline = f"Unfinished jobs ({jobs.unfinished_count}). Do not start them again: use job_wait."
    yield from _listed(headline, jobs.unfinished, cwd)
    yield from _listed("Finished, with processes still running:", jobs.with_leftovers, cwd)
    if not (jobs.unfinished or jobs.with_leftovers):
        yield "None of your jobs is running." if jobs.finished else _NO_JOBS
    headline = "The latest finished, and the failed, named and slow ones, newest first:"
    yield from _listed(headline, jobs.finished, cwd, jobs.outdated)


def _listed(
    headline: str, jobs: list[Job], cwd: str | None = None, outdated: Collection[str] = ()
) -> Iterator[str]:
    if jobs:
        yield headline
    for job in jobs:
        facts = [status(job), *_remarks.failed_stages(job), *_remarks.leftovers(job)]
        if job.finished_at:
            since = ", and files have changed since" if job.id in outdated else ""
            facts.append(f"It ended {span(_age(job.finished_at))} ago{since}.")
        place = "" if job.cwd == cwd else f" in {one_line(job.cwd)}"
        yield f"- {' '.join(facts)} Command: `{one_line(abridged(job.command))}`{place}"
        if job.tail:
            yield f"  Last line: {one_line(job.tail)}"


def with_remarks(result: ToolResult, sentences: Iterable[str]) -> ToolResult:
    if not (added := [*map(_inert, sentences)]):
        return result
    said = " ".join([str(result.structured["message"]), *added]).lstrip()
    text = "\n".join(filter(None, [result.text, *added]))
    return replace(result, text=text, structured=result.structured | {"message": said})


def on_masks(result: ToolResult) -> list[str]:
    return [_MASKED] if ANY_MASK.search(result.text) else []


def with_notifications(result: ToolResult, notes: list[str], held_back: int) -> ToolResult:
    if not notes:
        return result
    if held_back:
        notes = [*notes, f"More jobs have finished ({held_back}). Call job_wait for their results."]
    structured = result.structured | {"notifications": notes}
    return replace(result, text="\n\n".join([result.text, *notes]), structured=structured)


def with_unread(result: ToolResult, job_ids: list[str]) -> ToolResult:
    if not job_ids:
        return result
    note = f"These jobs have news: {', '.join(job_ids)}. Call job_wait for those that you started."
    return with_remarks(result, [note])


def notification(notice: Notice, has_our_shell: bool) -> str:
    """A `<task_notification>` for a job that has news. Values are escaped.

    It has the end of the job's tail, unless the notice has a summary. "" says that nothing is new.
    """
    job, output, since = notice.job, notice.summary, notice.since
    notes = [
        job.reason,
        *_remarks.on_job(job, has_our_shell=has_our_shell),
        *_remarks.on_since(since),
    ]
    if since and since.session == "took" and since.session_cwd not in (None, job.cwd):
        notes.append(_remarks.now_in(since.session_cwd))
    if job.done or job.needs_input or job.is_service:
        notes += _remarks.next_step(job, has_our_shell=has_our_shell)
    else:
        notes += [*_remarks.on_silence(job), _remarks.IF_IT_HANGS]
    note = " ".join(filter(None, notes))
    # Escape before cutting, because escaping could push the text over the limit.
    summary = _last(_escaped(job.tail or ""), job, SUMMARY_LIMIT)
    if output is not None:
        summary = _escaped(output) or _NOTHING_NEW
    state = "needs_input" if job.needs_input and not job.done else job.state
    fields = {
        "task_id": job.id,
        "name": _escaped(job.name or ""),
        "status": "crash_loop" if job.is_crash_looping else state,
        "exit_code": "" if job.exit_code is None else str(job.exit_code),
        "command": _escaped(abridged(job.command)),
        "summary": summary.rstrip() or "It printed nothing.",
        "note": _escaped(note),
        "output_file": _escaped(f"{job.dir}/output"),
    }
    lines = [f"<{tag}>{value}</{tag}>" for tag, value in fields.items() if value]
    return "\n".join(["<task_notification>", *lines, "</task_notification>"])


def status(job: Job) -> str:
    subject = f"Job {job.id}" + (f" ({job.name})" if job.name else "")
    if job.done:
        was = "was " if job.state in ("cancelled", "lost", "skipped") else ""
        line = f"{subject} {was}{job.state.replace('_', ' ')}"
        if job.exit_code is not None and job.state != "cancelled":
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
        prompt = f" at {abridged(job.prompt)!r}" if job.prompt else ""
        return f"{subject} is still running, and WAITING FOR INPUT{prompt}."
    ports = ", ".join(map(str, job.usage.ports if job.usage else ()))
    listens = f", listening on port {ports}" if ports else ""
    if job.ready or job.is_service:
        return f"{subject} is {'READY and ' if job.ready else ''}running as a {job.kind}{listens}."
    running = f"{subject} is STILL RUNNING after {span(_age(job.started_at or job.created_at))}"
    return " ".join([f"{running}{listens}.", *_remarks.on_silence(job)])


def _age(moment: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()


def _last(text: str, job: Job, limit: int) -> str:
    """The end of the job's `text`, under a line that says what was cut and how to get it."""
    text = collapse(text)
    if len(text) <= limit:
        return text
    kept = text[-limit:]
    # Drop the partial first line, unless it is long.
    kept = kept[kept.find("\n", 0, limit // 10) + 1 :]
    return (
        f"[Cut: these are the last {len(kept):,} characters of {job.output_bytes:,} bytes. "
        f"For the rest, call job_output with grep or offset.]\n{kept}"
    )


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)
