"""`sva events`, `sva inbox` and `sva ack`."""

import click

from supervisord_agent_client import Client
from supervisord_agent_client.text import one_line

from ..completion import ids_argument
from ..display import render
from ..display.printing import print_json, print_result
from ..options import Duration, named_owner, with_client_and_json


@click.command()
@click.option("--since", type=int, metavar="SEQ", help="Start after this event.")
@click.option("--no-follow", is_flag=True, help="Print the log so far, and stop.")
@with_client_and_json
def events(client: Client, since: int | None, no_follow: bool, as_json: bool) -> None:
    """Print events in order.

    It shows every owner's, unless --owner names one.
    """
    if since is None and no_follow:
        since = client.status().oldest_cursor
    for event in client.events(since, named_owner(), follow=not no_follow):
        job = event.job
        state = job.state if job.exit_code is None else f"{job.state} {job.exit_code}"
        line = f"{event.seq:>6}  {event.at[:19]}Z  {event.type:15}  {job.id}  {state:13}"
        print_result(event, as_json, one_line(f"{line}  {job.owner}  {job.command[:200]}"))


@click.command()
@click.option(
    "--wait",
    type=Duration(),
    default="0",
    is_flag=False,
    flag_value="forever",
    help="Wait for a result if there is none: this long, or without a limit.",
)
@with_client_and_json
def inbox(client: Client, wait: float, as_json: bool) -> None:
    """List your finished jobs that are not yet acknowledged."""
    jobs = client.inbox(wait)
    render.print_jobs(jobs, as_json, if_none=f"the inbox of {client.owner!r} is empty.")


@click.command()
@ids_argument
@with_client_and_json
def ack(client: Client, ids: tuple[str, ...], as_json: bool) -> None:
    """Take results out of your inbox."""
    client.ack(ids)
    if as_json:
        print_json({"acknowledged": ids})
