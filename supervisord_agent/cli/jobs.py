"""Commands that look at a job or stop it."""

import click

from supervisord_agent_client import Client
from supervisord_agent_client.text import one_line

from . import display, phrases
from .common import grace_option, json_option, print_json, tell, with_client
from .completion import id_argument, ids_argument


@click.command()
@id_argument
@json_option
@with_client
def show(client: Client, id: str, as_json: bool) -> None:
    """Show all about a job, by its id or name."""
    (print_json if as_json else display.print_details)(client.get(id))


@click.command()
@ids_argument
@grace_option
@json_option
@with_client
def cancel(client: Client, ids: tuple[str, ...], grace: float, as_json: bool) -> None:
    """Stop jobs, with every process that they started."""
    from concurrent.futures import ThreadPoolExecutor

    known = [client.get(each).id for each in ids]  # First, so that a typo cancels nothing.
    # The grace periods run side by side. Closing the client frees the threads after a Ctrl-C.
    pool = ThreadPoolExecutor(max_workers=64)
    for job in pool.map(lambda each: client.cancel(each, grace), known):
        if as_json:
            print_json(job)
        else:
            click.echo(one_line(phrases.summary(job)))


@click.command()
@id_argument
@click.argument("sig", metavar="SIGNAL")
@json_option
@with_client
def signal(client: Client, id: str, sig: str, as_json: bool) -> None:
    """Send a signal, such as INT or 10, to a job's process group."""
    job = client.signal(id, sig)
    if as_json:
        print_json(job)
    elif job.done:
        tell(phrases.summary(job))
