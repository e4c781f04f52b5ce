"""`sva start` and `sva restart`."""

from typing import Any

import click

from supervisord_agent_client import Client, Job

from ..display import phrases
from ..display.printing import print_result, tell
from ..job_options import TAKES_A_COMMAND, job_arguments, job_flags
from ..options import grace_option, with_client_and_json
from ..selection import UNFINISHED, Selection, for_each, selects_jobs, tell_none


@click.command(context_settings=TAKES_A_COMMAND)
@job_arguments()
@with_client_and_json
def start(client: Client, command: Any, as_json: bool, **options: Any) -> None:
    """Start a job in the background, and print its id.

    One COMMAND argument is a bash script, `-` reads the script from stdin, and several arguments
    are an exact argv.
    """
    job = client.start(command, **options)
    print_result(job, as_json, job.id)


@click.command()
@selects_jobs(changes=True)
@grace_option
@click.option("--key", help="Restart at most once: the same key again returns the same new job.")
@job_flags()["extra_env"]
@click.option(
    "--with-skipped",
    is_flag=True,
    help="Also queue again the jobs that were skipped because of it.",
)
@with_client_and_json
def restart(client: Client, selection: Selection, as_json: bool, **options: Any) -> int:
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
    if not jobs:
        tell_none(selection, "running")
    if options["with_skipped"]:  # Earlier jobs first, since their restarts may queue later ones.
        jobs.sort(key=lambda job: job.created_at)
    replaced: set[str | None] = set()

    def restart_one(old: Job) -> None:
        if old.id in replaced:
            return
        job = client.restart(old.id, **options)
        for warning in job.warnings:
            tell(warning)
        if requeued := list(map(client.get, job.requeued)):
            replaced.update(each.previous_id for each in requeued)
            labels = ", ".join(map(phrases.label, requeued))
            tell(f"queued again, to run after the new job: {labels}.")
        print_result(job, as_json, job.id)

    return for_each(jobs, restart_one, as_json)
