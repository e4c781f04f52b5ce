"""Single sentences that tell a model what a job's state and output do not.

Each must change what the model should do next. Advice about a job is given only once.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from ..protocol.conversation import Cancelled, Ran, Since, Waited
from ..protocol.records import Excerpt, Job, Leftover
from ..text import one_line, shorten
from ._definitions import SessionShell, Shell

IF_WOKEN = {
    None: "Do not start it again: call job_wait, or do other work until its <task_notification> "
    "comes.",
    True: "Do not start it again: do other work or end your turn, and its <task_notification> "
    "will wake you.",
    False: "Do not start it again: call job_wait before you end your turn, because nothing will "
    "wake you.",
}
IF_IT_HANGS = "If it hangs, job_cancel interrupts it, as Ctrl-C would, and gets its report."
CHECK_FIRST = "Check what it did before you run it again."
_WAIT_ENDED = f"That silence ended the wait. {IF_IT_HANGS}"
_NOT_KEPT = "Any change that it made to the directory or variables was not kept."
_MOST_NAMED = 3
_MOST_FILES = 10
_COMMAND_LIMIT = 300
_COMMAND_SHOWN = 60
_MOST_REMEMBERED = 2000
_QUIET_SECONDS_OF_A_SERVER = 2
_QUIET_SECONDS_WORTH_TELLING = 5
_SHORT_SCRIPT = 2000
_NOISE_SHOWN = 200  # An error from bash begins with the path of its file.
_LOSSES = {
    "crlf": "lines of the diff end in CR LF, and the CR is not shown",
    "cr": "lines end in a lone CR, so each one hides the one before it",
    "encoding": "bytes that are not UTF-8 are shown as \ufffd",
}
_HITS_THE_SANDBOX = re.compile(
    r"(?i)read-only file system|network is unreachable|could not resolve|name resolution"
    r"|could not write config file"
)
_HITS_A_LAUNCHER = re.compile(f"{_HITS_THE_SANDBOX.pattern}|operation not permitted")
_CHANGES_STATE = re.compile(
    r"(cd|pushd|popd|export|unset|source|\.|alias|deactivate|umask"
    r"|(nvm|conda|mamba|micromamba|pyenv) (use|activate|deactivate|shell))( .*)?|(\w+=\S* ?)+"
)


class Said:
    """The advice that a conversation has had."""

    def __init__(self) -> None:
        self._said: dict[tuple[object, str], None] = {}

    def once(self, about: object, sentences: Iterable[str]) -> list[str]:
        new = [each for each in sentences if (about, each) not in self._said]
        self._said |= dict.fromkeys((about, each) for each in new)
        while len(self._said) > _MOST_REMEMBERED:
            del self._said[next(iter(self._said))]
        return new


def failed_stages(job: Job) -> Iterator[str]:
    if stages := " and ".join(map(str, job.broken_stages[:_MOST_NAMED])):
        yield f"Inside a pipeline, {one_line(stages)}."


def on_job(job: Job, *, has_our_shell: bool) -> Iterator[str]:
    yield from failed_stages(job)
    if job.usage and job.usage.held_by and not job.pty:
        yield (
            f"Its output is piped to {_quoted(job.usage.held_by)}, which holds it back until the "
            "end, so there may be more than you see."
        )
    yield from on_confinement(job)
    if job.state == "timed_out" and has_our_shell:
        yield "If it needs longer, run it with a larger `timeout`."
    if job.state == "lost":
        yield CHECK_FIRST
    yield from leftovers(job)
    if job.artifacts:
        files = [f"{file['location']} ({file['size']:,} bytes)" for file in job.artifacts]
        if more := files[_MOST_FILES:]:
            files[_MOST_FILES:] = [f"and {len(more)} more, which `sva show {job.id}` lists"]
        yield f"Result files: {one_line(', '.join(files))}."


def on_confinement(job: Job) -> Iterator[str]:
    if job.sandbox and job.state == "failed" and _HITS_THE_SANDBOX.search(job.tail or ""):
        paths = one_line(", ".join([job.workspace or job.cwd, *job.writable]))
        network = "has no network, and " if job.sandbox == "offline" else ""
        yield (
            f"It ran in a sandbox that {network}can write only to {paths} and a /tmp that lasts "
            "for one command. Git's config and hooks, and agents' settings, are read-only even "
            "there. Only the user can change that."
        )
    if job.launcher and job.state == "failed" and _HITS_A_LAUNCHER.search(job.tail or ""):
        yield "It ran in the sandbox of your own shell tool. Only that tool can ask to leave it."


def leftovers(job: Job) -> Iterator[str]:
    if job.leftovers is None and job.leftover_pids:
        pids = ", ".join(map(str, job.leftover_pids[:_MOST_NAMED]))
        yield f"It left processes running (PID {pids}), which job_cancel ends."
    if own := [each for each in job.leftovers or () if not each.detached]:
        yield f"It left processes running ({_processes(own)}), which job_cancel ends."
    if daemons := [each for each in job.leftovers or () if each.detached]:
        yield f"It started a daemon ({_processes(daemons)}), which other commands may share."


def _processes(found: Sequence[Leftover]) -> str:
    named = [f"{_quoted(each.command)} as PID {each.pid}" for each in found[:_MOST_NAMED]]
    if more := len(found) - len(named):
        return f"{', '.join(named)} and {more} more"
    return ", ".join(named)


def next_step(
    job: Job, is_own: bool = True, meanwhile: str = IF_WOKEN[None], *, has_our_shell: bool
) -> Iterator[str]:
    if job.done:
        return
    if job.paused:
        yield (
            f"It does nothing until someone runs `sva resume {job.id}`. Do not start it again, and "
            "unless you paused it, ask the user before you resume it."
        )
    elif job.needs_input and has_our_shell:
        yield "Answer with job_send, or end it with job_cancel."
    elif job.needs_input:
        yield f"Ask the user to answer it with `sva attach {job.id}`, or end it with job_cancel."
    elif job.is_crash_looping and not job.ready:
        yield (
            f"It has crashed {job.crashes} times in a row, and is restarted each time. Mend the "
            "cause, or stop it with job_cancel."
        )
    elif job.ready or job.is_service:
        return
    elif _serves(job):
        yield (
            "If it is a server or a watcher, it will not end: use it as it is, and stop it with "
            "job_cancel. Otherwise call job_wait. Do not start it again."
        )
    elif is_own:
        yield f"This is not its result. {meanwhile}"
    else:
        yield (
            "This is not its result. The job is someone else's, so no notification will come: "
            f'call job_wait with job_ids=["{job.id}"].'
        )


def _serves(job: Job) -> bool:
    if (usage := job.usage) is None or usage.quiet_seconds < _QUIET_SECONDS_OF_A_SERVER:
        return False
    return bool(usage.ports or usage.watches_files)


def on_silence(job: Job) -> Iterator[str]:
    if (usage := job.usage) and usage.quiet_seconds >= _QUIET_SECONDS_WORTH_TELLING:
        where = f", in {_quoted(usage.program)}" if usage.program else ""
        yield f"Silent for {span(usage.quiet_seconds)}, at {usage.cpu_percent:.0f}% CPU{where}."


def on_since(since: Since | None) -> Iterator[str]:
    if since and (changed := since.changed):
        more = changed.count - len(changed.first)
        if files := one_line(", ".join(changed.first)) + (f" and {more} more" if more else ""):
            yield f"Files changed after it began, so it may be OUT OF DATE: {files}."
        else:
            yield "There are too many files to tell whether any changed after it began."
    if since and since.session == "did_not_take":
        yield "Its directory and variables do not carry over, because you have gone on since."
    if since and since.session == "lost":
        yield _NOT_KEPT


def on_excerpt(excerpt: Excerpt, job: Job) -> Iterator[str]:
    if excerpt.shortened_at is not None:
        yield f"Long lines are shortened: job_output with offset={excerpt.shortened_at} has them."
    if excerpt.dropped:
        start, stop = excerpt.dropped
        yield f"Output between bytes {start} and {stop} is no longer on disk."
    if excerpt.unsearched_at is not None:
        yield (
            "The search for errors stopped early: to go on, call job_output with grep and "
            f"offset={excerpt.unsearched_at}."
        )
    yield from on_losses(excerpt, job)


def on_losses(excerpt: Excerpt, job: Job) -> Iterator[str]:
    if lost := [_LOSSES[each] for each in excerpt.losses if each in _LOSSES]:
        yield f"Some {', and some '.join(lost)}: to see the bytes, run `cat -v {job.dir}/output`."


def on_wait(waited: Waited, pattern: str | None, said: Said) -> Iterator[str]:
    if waited.report and waited.outcome == "silent":
        yield from said.once(waited.report.job.id, [_WAIT_ENDED])
    if found := waited.report and waited.report.matches:
        if len(found.lines) == 1:
            yield f"That line matches {pattern!r}."
        else:
            yield f"Those lines match {pattern!r}, oldest first."
        if found.more:
            yield "Later output is not searched yet: ask again."
    elif waited.outcome == "stalled":
        yield (
            "Nothing here will end by itself. To wait all the same, as for a person to type, call "
            "job_wait with `wait`."
        )
    elif waited.outcome == "timeout" and pattern:
        yield f"No new line matches {pattern!r} yet."
        for job_id, line in waited.old_matches.items():
            yield (
                f"Job {job_id} has only an OLD match, printed before your last read: "
                f"{shorten(line, 200)!r}."
            )


def on_cancel(cancelled: Cancelled) -> Iterator[str]:
    if cancelled.stopped:
        yield f"Stopped {_processes(cancelled.stopped)}."
    elif cancelled.had_ended:
        yield "It had already ended, so nothing was stopped."


def on_set_up(ran: Ran, said: Said, can_start_afresh: bool = False) -> Iterator[str]:
    if ran.login and ran.login.problem == "noise":
        first = (ran.login.job.tail or "").strip().partition("\n")[0][:_NOISE_SHOWN]
        yield f"The user's login files printed {first!r} as they loaded (job {ran.login.job.id})."
    elif ran.login:
        why = "took too long" if ran.login.problem == "slow" else "did not finish"
        again = " `fresh` tries them again." if can_start_afresh else ""
        yield f"The user's login files {why} (job {ran.login.job.id}).{again}"
    if options := said.once(None, map(_quoted, dict.fromkeys(ran.unkept_options))):
        yield f"Options last for one call: put {', '.join(options)} in each command that needs it."


def on_shell(ran: Ran, job: Job, shell: Shell, said: Said) -> Iterator[str]:
    yield from on_set_up(ran, said, isinstance(shell, SessionShell))
    if shell.ready and not (job.ready or job.done):
        yield f"It is NOT READY: {(job.reason or '').removeprefix('Not ready yet: ')}"
    if ran.fell_silent:
        yield from said.once(job.id, [_WAIT_ENDED])
    if ran.replaced:
        yield f"It replaces job {ran.replaced}, which was stopped."
    for task in [each for each in ran.beside if not _serves(each)][:_MOST_NAMED]:
        label = f"{task.id} ({task.name or _quoted(task.command)})"
        yield from said.once(task.id, [f"This started while job {label} ran. `after` would wait."])
    if (timeout := shell.timeout) and timeout >= 5000 and timeout % 1000 == 0:
        yield f"`timeout` is in seconds, so {timeout:.0f} is {timeout / 3600:.1f} hours."
    if ran.wanted_a_terminal:
        yield (
            "It seems to have stopped at a prompt or for want of a terminal: run it with "
            "pty=true and answer with job_send, or give the answers as options."
        )


def now_in(cwd: str | None) -> str:
    return f"The directory is now {one_line(cwd or 'the one where you started')}."


def on_state(ran: Ran, job: Job, session: bool, told_cwd: str | None) -> Iterator[str]:
    """What became of the shell's directory and variables."""
    if ran.left_directory:
        yield "You are back in the directory where you started."
    elif ran.session_cwd != told_cwd:
        yield now_in(ran.session_cwd)
    if ran.lost_changes:
        yield _NOT_KEPT
    is_silent = job.ok and not job.output_bytes  # A `source` may have been run for what it prints.
    if not session and is_silent and _only_changes_state(job.command):
        yield "Each call is a fresh shell, so this does not last: put it in the same command."


def _only_changes_state(script: str) -> bool:
    if len(script) < _SHORT_SCRIPT:
        commands = [each for each in re.split(r"&&|[;\n]", script) if each.strip()]
        with suppress(ValueError):
            return bool(commands) and all(map(_changes_state, commands))
    return False


def _changes_state(command: str) -> bool:
    words = [re.sub(r"\s", "_", word) for word in shlex.split(command)]
    return bool(_CHANGES_STATE.fullmatch(" ".join(words))) and not re.search(r"[|&>]", command)


def _quoted(command: str) -> str:
    return f"`{one_line(abridged(command, _COMMAND_SHOWN))}`"


def abridged(text: str, width: int = _COMMAND_LIMIT) -> str:
    """Cut between words."""
    if len(text) <= width:
        return text
    return f"{text[: width + 1].rpartition(' ')[0] or text[:width]}…"


def span(seconds: float) -> str:
    if seconds < 120:
        return f"{max(0, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
