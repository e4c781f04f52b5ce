"""`sva start` and `sva restart`."""

from typing import Any

import click

from supervisord_agent_client import Client, Job

from ..display.printing import print_result
from ..job_options import TAKES_A_COMMAND, job_arguments
from ..options import env_option, grace_option, with_client_and_json
from ..selection import RUNNING, Selection, for_each, selects_jobs, tell_none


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
@env_option
@with_client_and_json
def restart(client: Client, selection: Selection, as_json: bool, **options: Any) -> int:
    """Stop jobs and start them anew, and print the new ids.

    The new job has the old one's name. A service keeps its environment, and a task gets yours.

    --all and the filters select running jobs, unless you give --state. `--state failed` runs your
    failed jobs again, but not those that have been restarted before.
    """
    if options["key"] is not None and not selection.is_one_job:
        raise click.UsageError("--key stands for one new job. Give it with one ID and no filter.")
    if not (jobs := selection.jobs(client, RUNNING, without_replaced=True)):
        tell_none(selection, "running")

    def restart_one(old: Job) -> None:
        job = client.restart(old.id, **options)
        print_result(job, as_json, job.id)

    return for_each(jobs, restart_one, as_json)
