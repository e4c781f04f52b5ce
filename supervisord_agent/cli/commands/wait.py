"""Waiting for jobs and their results: `sva wait`, `pickup`, `ready`, `inbox` and `ack`."""

import os
import sys
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

import click

from supervisord_agent_client import Client, Job, NotFound
from supervisord_agent_client.text import one_line

from ..completion import job_ids
from ..display import phrases, render
from ..display.printing import given, hint, print_bytes, print_result, print_tail, report, tell
from ..display.streaming import tail_has_a_gap
from ..exit_codes import EXIT_CODES, NEVER_STARTED, STILL_GOING, acknowledge, collect, interrupted
from ..options import DURATION, JobId, WithClient, find_job, id_argument, wait_option
from ..selection import IN_OWN_INBOX, UNFINISHED, Selection, list_all, selects_jobs

# `wait_any` looks up every job that it is given and returns one, so give it only a few.
# With --or-input it must watch them all, because any of them may ask.
_MOST_WATCHED = 32
_MOST_WATCHED_FOR_INPUT = 20_000
_EXIT_CODES_OF_SEVERAL = "For several: 0 if all succeeded, 75 if one is still going, otherwise 1."

_REDRAW_EVERY = 1.0
# With wrapping off, the terminal cuts a long line itself, whatever its characters' widths.
_REDRAW = "\r\x1b[K\x1b[?7l{}\x1b[?7h\r"


def _wait_and_print(
    client: Client, find: Callable[[], Job], wait: float, or_input: bool = False
) -> int:
    job = None
    try:
        job = find()
        if not job.done and wait:
            job = _wait_for_one(client, job, wait, or_input)
    except KeyboardInterrupt:
        return interrupted(job)
    print_tail(job)
    print_result(job, note=phrases.summary(job))
    return collect(client, job, tail_has_a_gap(client, job))


@click.command(cls=WithClient, epilog=f"For one job: {EXIT_CODES}\n\n{_EXIT_CODES_OF_SEVERAL}")
@selects_jobs(changes=False)
@wait_option("forever", "Stop waiting after this long. The jobs run on.")
@click.option("--or-input", is_flag=True, help="Also stop waiting when a job needs input.")
def wait(client: Client, selection: Selection, wait: float, or_input: bool) -> int:
    """Wait for jobs, and print how they ended.

    For one ID, it prints the end of the output. Otherwise it prints a line for each job. Once
    printed, your own results leave your inbox.

    --all and --queue select unfinished jobs, and the results in your inbox. The other filters also
    count every job that has ended, unless it was restarted. Only an ID or --name selects a service.
    """
    if selection.is_one_job:
        (id,) = selection.ids
        return _wait_and_print(client, lambda: client.get(find_job(client, id).id), wait, or_input)
    try:
        jobs = _wait_for_all(client, _awaited(client, selection), wait, or_input)
    except KeyboardInterrupt:
        return interrupted(None)
    if not all(job.done for job in jobs):
        return STILL_GOING  # Acknowledge nothing, so that the next `wait --all` sees each failure.
    acknowledge(client, jobs)
    if failed := [job for job in jobs if not job.ok]:
        why = hint("logs", "--tail", "20", *(job.id for job in failed[:5]))
        tell(f"{len(failed)} of {phrases.counted(len(jobs), 'job')} did not succeed. See {why}.")
    return 1 if failed else 0


def _awaited(client: Client, selection: Selection) -> list[Job]:
    defaults = [] if selection.is_batch else [UNFINISHED, IN_OWN_INBOX]
    jobs = selection.jobs(client, *defaults, without_replaced=True)
    if not (selection.ids or selection.names):
        jobs = [job for job in jobs if not job.is_service]
    if not jobs and (selection.labels or selection.names):  # A typo must not pass for success.
        raise NotFound(f"No job to wait for matches. {hint('list')} shows the jobs.")
    if not jobs:
        tell("there is nothing to wait for.")
    return jobs


def _wait_for_all(client: Client, jobs: list[Job], wait: float, or_input: bool) -> list[Job]:
    """Print each job as it ends, and the others once the wait is over. Returns them all."""
    deadline = time.monotonic() + wait
    pending = dict.fromkeys(job.id for job in jobs)
    printed = []
    while pending:
        watched = islice(pending, _MOST_WATCHED_FOR_INPUT if or_input else _MOST_WATCHED)
        job = client.wait_any(watched, max(0, deadline - time.monotonic()), or_input=or_input)
        due = [job] if job.done else list_all(client, {"ids": list(pending), "all_owners": True})
        for each in reversed(due):
            print_result(each, phrases.named_summary(each))
            printed.append(each)
        if not job.done:
            break
        del pending[job.id]
    return printed


@click.command(cls=WithClient, epilog=EXIT_CODES)
@click.argument("key")
@wait_option("0", "Wait this long for the job to end, or `forever`.")
@click.option("--seal", is_flag=True, help="If the key never started, refuse it from now on.")
def pickup(client: Client, key: str, wait: float, seal: bool) -> int:
    """Get the result of the job that a key started.

    It never starts anything. Once printed, the result leaves your inbox.
    """

    def find() -> Job:
        if (job := client.pick_up(key, seal=seal)) is None:
            message = f"The key {key!r} of owner {client.owner!r} never started a job."
            report(NotFound(message, key=key))
            sys.exit(NEVER_STARTED)
        return job

    return _wait_and_print(client, find, wait)


@click.command(cls=WithClient)
@id_argument
@click.option("--log", metavar="RE", help="A line of its output matches this.")
@click.option("--port", type=int, metavar="N", help="It listens on this TCP port.")
@click.option("--http", metavar="URL", help="It answers this URL with a status below 400.")
@click.option("--status", type=int, metavar="N", help="The status that --http must get instead.")
@click.option("--fail", metavar="RE", help="Give up when a line matches this.")
@wait_option("60s", "Give up after this long, or never with `forever`.")
def ready(client: Client, id: str, **conditions: Any) -> int:
    """Wait until a server is ready.

    Exits 0 once all that is given holds. Otherwise it prints the end of the output and the
    reason, and exits 1. With no condition, it uses those that the service was started with, such
    as --ready-port. Once a service is ready, other jobs can be started --after it.
    """
    job = client.wait_ready(id, **conditions)
    if job.ready:
        print_result(job, note=f"job {job.id} is ready.")
        return 0
    print_tail(job)
    print_result(job, note=f"job {job.id} ({job.state}): {job.reason}")
    return 1


@click.command(cls=WithClient)
@click.option(
    "--wait",
    type=DURATION,
    default="0",
    is_flag=False,
    flag_value="forever",
    help="Wait for a result if there is none: this long, or without a limit.",
)
@click.option("--or-input", is_flag=True, help="Also list, and wait for, jobs that need input.")
def inbox(client: Client, wait: float, or_input: bool) -> None:
    """List your finished jobs that are not yet acknowledged.

    A result stays until `sva ack` takes it out. With --or-input, a job that waits at a prompt is
    listed until it gets its answer, from `sva send` or `sva attach`.
    """
    jobs = client.inbox(wait, or_input=or_input)
    if_none = f"the inbox of {client.owner!r} is empty."
    render.print_listing(jobs, map(render.job_row, jobs), if_none)


@click.command(cls=WithClient)
@click.argument(
    "ids", type=JobId(), nargs=-1, required=True, metavar="ID...", shell_complete=job_ids
)
def ack(client: Client, ids: tuple[str, ...]) -> None:
    """Take results out of your inbox."""
    client.ack(ids)
    print_result({"acknowledged": ids})


def _wait_for_one(client: Client, job: Job, seconds: float, or_input: bool) -> Job:
    """Wait, and meanwhile show how the job is doing on one line of the terminal."""
    if given.json or not _has_status_line():
        return client.wait(job.id, seconds, or_input=or_input)
    deadline = time.monotonic() + seconds
    try:
        while not (job.done or (or_input and job.needs_input)):
            if (left := deadline - time.monotonic()) <= 0:
                break
            status = f"{job.name or job.id} {phrases.state(job)} {phrases.took(job)}".rstrip()
            printed = "" if job.needs_input else phrases.last_line(job.tail or "")
            _draw(" · ".join(filter(None, (status, phrases.note(job), printed))))
            job = client.wait(job.id, min(left, _REDRAW_EVERY), or_input=or_input)
    finally:
        _draw("")
    return job


def _has_status_line() -> bool:
    """Whether stderr is a terminal that is not dumb, and this process is in its foreground."""
    try:
        return os.tcgetpgrp(2) == os.getpgrp() and os.environ.get("TERM") != "dumb"
    except OSError:
        return False


def _draw(line: str) -> None:
    if _has_status_line():
        print_bytes(_REDRAW.format(one_line(line[:500])).encode(), to_stderr=True)
