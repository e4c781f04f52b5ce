"""`sva start` and `sva restart`."""

from typing import Any

import click

from supervisord_agent_client import Client

from ..completion import id_argument
from ..display.printing import print_result, tell
from ..job_options import TAKES_A_COMMAND, job_arguments
from ..options import env_option, grace_option, with_client_and_json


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
@id_argument
@grace_option
@click.option("--key", help="Restart at most once: the same key again returns the same new job.")
@env_option
@click.option(
    "--with-skipped",
    is_flag=True,
    help="Also queue again the jobs that were skipped because of it.",
)
@with_client_and_json
def restart(client: Client, id: str, as_json: bool, **options: Any) -> None:
    """Stop a job and start it anew, and print the new id.

    The new job has the old one's name. A service keeps its environment, and a task gets yours, with
    the --env that it was given. It does not wait for the old job's --after.
    """
    job = client.restart(id, **options)
    for warning in job.warnings:
        tell(warning)
    if job.requeued:
        tell(f"queued again after it: {', '.join(job.requeued)}.")
    print_result(job, as_json, job.id)
