"""Single sentences that tell a model what a job's state and output do not."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ..protocol.conversation import Cancelled, Login
from ..protocol.records import Excerpt, Job, Leftover
from ..text import one_line

_MOST_NAMED = 3
_COMMAND_SHOWN = 60
_QUIET_SECONDS = 10
_QUIET_SECONDS_OF_A_WATCHER = 2
_IDLE_CPU_PERCENT = 5
_SHORT_SCRIPT = 2000
_NOISE_SHOWN = 200  # An error from bash begins with the path of its file.
_LOSSES = {
    "crlf": "lines of the diff end in CR LF, and the CR is not shown",
    "cr": "lines end in a lone CR, so each one hides the one before it",
    "encoding": "bytes that are not UTF-8 are shown as \ufffd",
}
_NO_MATCH = {("grep", 1), ("rg", 1)}
_HITS_THE_SANDBOX = re.compile(
    r"(?i)read-only file system|network is unreachable|could not resolve|name resolution"
    r"|could not write config file"
)
_CHANGES_STATE = re.compile(
    r"(cd|pushd|popd|export|unset|source|\.|alias|deactivate|umask"
    r"|(nvm|conda|mamba|micromamba|pyenv) (use|activate|deactivate|shell))( .*)?|(\w+=\S* ?)+"
)


def failed_stages(job: Job) -> Iterator[str]:
    failed = [each for each in job.failed_stages if (each.program, each.exit_code) not in _NO_MATCH]
    if stages := failed[:_MOST_NAMED]:
        named = [
            f"{quoted(each.program) if each.program else f'stage {each.position}'} "
            f"failed with exit code {each.exit_code}"
            for each in stages
        ]
        yield f"Inside a pipeline, {' and '.join(named)}."


def sandbox(job: Job) -> Iterator[str]:
    if job.sandbox and job.state == "failed" and _HITS_THE_SANDBOX.search(job.tail or ""):
        paths = one_line(", ".join([job.workspace or job.cwd, *job.writable]))
        network = "has no network, and " if job.sandbox == "offline" else ""
        yield (
            f"It ran in a sandbox that {network}can write only to {paths} and a /tmp that lasts "
            "for one command. Git's config and hooks, and agents' settings, are read-only even "
            "there. Only the user can change that."
        )


def leftovers(job: Job) -> Iterator[str]:
    if job.leftovers is None and job.leftover_pids:
        pids = ", ".join(map(str, job.leftover_pids[:_MOST_NAMED]))
        yield f"It left processes running (PID {pids}), which job_cancel ends."
    if own := [each for each in job.leftovers or () if not each.detached]:
        yield f"It left processes running ({processes(own)}), which job_cancel ends."
    if daemons := [each for each in job.leftovers or () if each.detached]:
        yield f"It started a daemon ({processes(daemons)}), which other commands may share."


def processes(found: Sequence[Leftover]) -> str:
    named = [f"{quoted(each.command)} as PID {each.pid}" for each in found[:_MOST_NAMED]]
    if more := len(found) - len(named):
        return f"{', '.join(named)} and {more} more"
    return ", ".join(named)


def held_output(job: Job) -> Iterator[str]:
    if job.usage and job.usage.held_by and not job.pty:
        yield (
            f"Its output is piped to {quoted(job.usage.held_by)}, which holds it back until the "
            "end, so there may be more than you see."
        )


def may_never_end(job: Job) -> str | None:
    """Why a task looks like a server or a watcher, if it does."""
    if (usage := job.usage) is None or usage.held_by:
        return None
    if usage.ports:
        return "It listens on a port"
    quiet = f"It has gone quiet for {usage.quiet_seconds:.0f} s"
    if usage.watches_files and usage.quiet_seconds >= _QUIET_SECONDS_OF_A_WATCHER:
        return f"{quiet} and is watching files"
    is_idle = usage.quiet_seconds >= _QUIET_SECONDS and usage.cpu_percent < _IDLE_CPU_PERCENT
    return quiet if is_idle else None


def overlap(earlier: Sequence[Job]) -> Iterator[str]:
    if named := [f"{job.id} ({job.name or quoted(job.command)})" for job in earlier[:_MOST_NAMED]]:
        jobs = " and job ".join(named)
        yield f"This started while job {jobs} ran; to wait for a job, use `after`."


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
    if lost := [_LOSSES[each] for each in excerpt.losses if each in _LOSSES]:
        yield f"Some {', and some '.join(lost)}: to see the bytes, run `cat -v {job.dir}/output`."


def on_login(login: Login) -> str:
    job = login.job
    if login.problem == "noise":
        first = (job.tail or "").strip().partition("\n")[0][:_NOISE_SHOWN]
        return f"The user's login files printed {first!r} as they loaded (job {job.id})."
    why = "took too long" if login.problem == "slow" else "did not finish"
    return f"The user's login files {why} (job {job.id}), and `fresh` tries them again."


def on_cancel(cancelled: Cancelled) -> Iterator[str]:
    if cancelled.stopped:
        yield f"Stopped {processes(cancelled.stopped)}."
    elif cancelled.had_ended:
        yield "It had already ended, so nothing was stopped."


def timeout_unit(timeout: float | None) -> Iterator[str]:
    if timeout and timeout >= 5000 and timeout % 1000 == 0:
        yield f"`timeout` is in seconds, so {timeout:.0f} is {timeout / 3600:.1f} hours."


def state_is_lost(job: Job) -> Iterator[str]:
    """For a call without a session, whose command did nothing but change the shell's state."""
    if not job.ok or job.output_bytes:  # A `source` may have been run for what it prints.
        return
    if (changes := _state_changes(job.command)) and all(changes):
        yield "Each call is a fresh shell, so this does not last: put it in the same command."


def state_is_not_kept(job: Job) -> Iterator[str]:
    """For a call in a session. Nobody expects a server's or a terminal's `cd` to carry over."""
    is_task = not (job.is_service or job.ready or job.pty)
    if not job.done and is_task and any(_state_changes(job.command)):
        yield "It outlasted this call, so its directory and variables will not carry over."


def _state_changes(script: str) -> list[bool]:
    """For each command, whether it changes the shell's state. Empty if that is hard to tell."""
    if len(script) < _SHORT_SCRIPT:
        with suppress(ValueError):
            return [_changes_state(each) for each in re.split(r"&&|[;\n]", script) if each.strip()]
    return []


def _changes_state(command: str) -> bool:
    words = [re.sub(r"\s", "_", word) for word in shlex.split(command)]
    return bool(_CHANGES_STATE.fullmatch(" ".join(words))) and not re.search(r"[|&>]", command)


def quoted(command: str) -> str:
    return f"`{one_line(abridged(command, _COMMAND_SHOWN))}`"


def abridged(text: str, width: int) -> str:
    """Cut between words."""
    if len(text) <= width:
        return text
    return f"{text[: width + 1].rpartition(' ')[0] or text[:width]}…"
