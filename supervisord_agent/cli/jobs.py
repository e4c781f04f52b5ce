"""Commands that look at jobs and stop them."""

from typing import Any, get_args

import click

from supervisord_agent_client import Client, State
from supervisord_agent_client.text import one_line

from . import display, phrases
from .common import (
    grace_option,
    json_option,
    named_owner,
    pairs_option,
    print_json,
    tell,
    with_client,
)
from .completion import id_argument, ids_argument, job_ids


@click.command("list")
@click.option(
    "--state",
    type=click.Choice(get_args(State)),
    multiple=True,
    metavar="STATE",
    help=f"Only these: {', '.join(get_args(State))}. Can be repeated.",
)
@pairs_option("--label", "labels", "Only jobs with this label. Can be repeated.")
@click.option(
    "--before", metavar="ID", shell_complete=job_ids, help="Only jobs older than this one."
)
@click.option("--limit", type=int, default=100, show_default=True, help="At most this many.")
@json_option
@with_client
def list_jobs(client: Client, as_json: bool, **filters: Any) -> None:
    """List jobs, newest first.

    It shows every owner's, unless --owner names one.
    """
    jobs = client.list(all_owners=named_owner() is None, **filters)
    display.print_jobs(jobs, as_json, if_none="no jobs found.")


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
