"""`sva show` and `sva download`: one job's details, and its result files."""

import click

from supervisord_agent_client import Client

from ..completion import id_argument, paths
from ..display import render
from ..display.printing import print_result
from ..options import with_client_and_json


@click.command()
@id_argument
@with_client_and_json
def show(client: Client, id: str, as_json: bool) -> None:
    """Show all about a job, by its id or name."""
    job = client.get(id)
    print_result(job, as_json, *render.details(job))
    if job.tail and not as_json:
        click.echo()
        render.print_tail(job)


@click.command()
@id_argument
@click.argument("path", required=False)
@click.option(
    "-o",
    "--to",
    metavar="DIR",
    shell_complete=paths,
    default=".",
    help="The folder to copy into or, for one PATH, the file to write. [default: here]",
)
@with_client_and_json
def download(client: Client, id: str, path: str | None, to: str, as_json: bool) -> None:
    """Copy a finished job's result files.

    PATH is one file, as `sva show` lists it. Without it, all are copied, each in its own folders.
    """
    copies = client.download_all(id, to) if path is None else [client.download(id, path, to)]
    names = [str(copy) for copy in copies]
    print_result(names, as_json, *names)
