"""`sva cancel`, `signal`, `pause`, `resume` and `restart`."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import click

from supervisord_agent_client import Client, Job, SvaError, Unavailable

from ..display import phrases
from ..display.printing import print_result, report, tell
from ..exit_codes import SVA_FAILED
from ..options import WithClient, grace_option, id_argument, pairs_option, reason_option
from ..selection import RUNNING, UNFINISHED, WITH_LEFTOVERS, Selection, selects_jobs


def _for_each(selection: Selection, kind: str, jobs: list[Job], act: Callable[[Job], None]) -> int:
    """Act on each job in turn, and return the exit code. One refusal does not stop the others."""
    if not jobs:
        selection.tell_none(kind)
    code = 0
    for job in jobs:
        try:
            act(job)
        except Unavailable:
            raise
        except SvaError as error:
            error.job_id = error.job_id or job.id
            report(error)
            code = SVA_FAILED
    return code


@click.command(cls=WithClient)
@selects_jobs(changes=True)
@grace_option
@click.option(
    "--signal",
    metavar="SIGNAL",
    help="Send this, such as INT, to the main process first. The rest get TERM once it has "
    "exited, or after --grace.",
)
@reason_option
def cancel(client: Client, selection: Selection, **options: Any) -> int:
    """Stop jobs, with every process that they started.

    --all and the filters select queued and running jobs, services too, and finished jobs that have
    left processes running.
    """
    jobs = selection.jobs(client, UNFINISHED, WITH_LEFTOVERS)
    answers = cancel_in_parallel(client, jobs, by=phrases.caller("cancel"), **options)

    def print_outcome(job: Job) -> None:
        ended = answers[job.id].result()
        summary = phrases.summary if selection.is_one_job else phrases.named_summary
        print_result(ended, summary(ended))

    return _for_each(selection, "unfinished", jobs, print_outcome)


def cancel_in_parallel(client: Client, jobs: list[Job], **options: Any) -> dict[str, Future[Job]]:
    """Return each job's pending result, by its id."""
    # Threads let the grace periods overlap. After a Ctrl-C, closing the client ends them.
    pool = ThreadPoolExecutor(max_workers=64)
    answers = {}
    # Queued jobs go first, from the newest, so that the end of one job does not start another.
    for job in sorted(jobs, key=lambda job: (job.state == "queued", job.created_at), reverse=True):
        answers[job.id] = pool.submit(client.cancel, job.id, **options)
        if job.state == "queued" and isinstance(error := answers[job.id].exception(), Unavailable):
            raise error
    return answers


@click.command(cls=WithClient)
@id_argument
@click.argument("sig", metavar="SIGNAL")
def signal(client: Client, id: str, sig: str) -> None:
    """Send a signal, such as INT or 10, to a job's process group."""
    job = client.signal(id, sig)
    print_result(job, note=phrases.summary(job) if job.done else "")


@click.command(cls=WithClient)
@selects_jobs(changes=True)
def pause(client: Client, selection: Selection) -> int:
    """Freeze running jobs, and their time limits, until `sva resume`.

    Every process of the job is stopped. The job keeps its memory and its slot, and still counts as
    busy for `sva idle`. In --json, its state stays `running` and `paused` is true. You can cancel
    a paused job.

    To keep queued jobs from starting, use `sva queue pause`.
    """
    jobs = selection.jobs(client, RUNNING)
    return _for_each(selection, "running", jobs, lambda job: _print_change(job, client.pause))


@click.command(cls=WithClient)
@selects_jobs(changes=True)
def resume(client: Client, selection: Selection) -> int:
    """Let paused jobs go on from where they stopped.

    For a paused queue, use `sva queue resume`.
    """
    jobs = [job for job in selection.jobs(client, RUNNING) if job.paused or selection.ids]
    return _for_each(selection, "paused", jobs, lambda job: _print_change(job, client.resume))


def _print_change(old: Job, change: Callable[[str], Job]) -> None:
    job = change(old.id)
    has_resumed = old.paused and not (job.paused or job.done)
    line = f"job {phrases.label(job)} goes on." if has_resumed else phrases.named_summary(job)
    print_result(job, line)


@click.command(cls=WithClient)
@selects_jobs(changes=True)
@grace_option
@click.option("--key", help="Restart at most once: the same key again returns the same new job.")
@pairs_option("--env", "extra_env", "Add to the environment. It is stored until clean-up.")
@click.option(
    "--with-skipped", is_flag=True, help="Also queue again the jobs skipped because of it."
)
@reason_option
def restart(client: Client, selection: Selection, **options: Any) -> int:
    """Stop jobs and start them anew, and print the new ids.

    The new job has the old one's name. A service keeps its environment. A task gets yours, but
    keeps its --env and the variables that choose a target, such as AWS_PROFILE. It does not wait
    for the old job's --after.

    --all and the filters select running jobs, unless you give --state. `--state failed` runs your
    failed jobs again, but not those that have been restarted before.
    """
    if options["key"] is not None and not selection.is_one_job:
        raise click.UsageError("--key stands for one new job. Give it with one ID and no filter.")
    jobs = selection.jobs(client, UNFINISHED, without_replaced=True)
    if not (selection.ids or selection.states):  # A service in its back-off is queued.
        jobs = [job for job in jobs if job.state == "running" or (job.restart and job.attempt > 1)]
    if options["with_skipped"]:  # Earlier jobs first, since their restarts may queue later ones.
        jobs.sort(key=lambda job: job.created_at)
    replaced: set[str | None] = set()

    def restart_one(old: Job) -> None:
        if old.id in replaced:
            return
        job = client.restart(old.id, by=phrases.caller("restart"), **options)
        for warning in job.warnings:
            tell(warning)
        if requeued := list(map(client.get, job.requeued)):
            replaced.update(each.previous_id for each in requeued)
            labels = ", ".join(map(phrases.label, requeued))
            tell(f"queued again, to run after the new job: {labels}.")
        print_result(job, job.id)

    return _for_each(selection, "running", jobs, restart_one)
