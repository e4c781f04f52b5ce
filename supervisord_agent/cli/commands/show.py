import click

from supervisord_agent_client import Client

from ..completion import id_argument
from ..display import render
from ..display.printing import print_json
from ..options import with_client_and_json


@click.command()
@id_argument
@with_client_and_json
def show(client: Client, id: str, as_json: bool) -> None:
    """Show all about a job, by its id or name."""
    job = client.get(id)
    if as_json:
        print_json(job)
    else:
        render.print_details(job)
