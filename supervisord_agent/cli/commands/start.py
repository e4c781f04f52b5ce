"""`sva start` and `sva restart`."""

from typing import Any

import click

from supervisord_agent_client import Client, Job

from ..completion import id_argument
from ..display.printing import print_json
from ..job_options import TAKES_A_COMMAND, job_arguments
from ..options import env_option, grace_option, json_option, with_client


@click.command(context_settings=TAKES_A_COMMAND)
@job_arguments()
@json_option
@with_client
def start(client: Client, command: Any, as_json: bool, **options: Any) -> None:
    """Start a job in the background, and print its id.

    One COMMAND argument is a bash script, `-` reads the script from stdin, and several arguments
    are an exact argv.
    """
    _print_started(client.start(command, **options), as_json)


@click.command()
@id_argument
@grace_option
@click.option("--key", help="Restart at most once: the same key again returns the same new job.")
@env_option
@json_option
@with_client
def restart(client: Client, id: str, as_json: bool, **options: Any) -> None:
    """Stop a job and start it anew, and print the new id.

    The new job has the old one's name. A service keeps its environment, and a task gets yours.
    """
    _print_started(client.restart(id, **options), as_json)


def _print_started(job: Job, as_json: bool) -> None:
    if as_json:
        print_json(job)
    else:
        click.echo(job.id)
