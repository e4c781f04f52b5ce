"""`sva cancel` and `sva signal`."""

import click

from supervisord_agent_client import Client
from supervisord_agent_client.text import one_line

from ..completion import id_argument, ids_argument
from ..display import phrases
from ..display.printing import print_json, print_result, tell
from ..options import grace_option, with_client_and_json


@click.command()
@ids_argument
@grace_option
@click.option(
    "--signal",
    "sig",
    metavar="SIGNAL",
    help="Send this, such as INT, to the main process first. The rest get TERM once it has "
    "exited, or after --grace.",
)
@with_client_and_json
def cancel(
    client: Client, ids: tuple[str, ...], grace: float, sig: str | None, as_json: bool
) -> None:
    """Stop jobs, with every process that they started."""
    from concurrent.futures import ThreadPoolExecutor

    known = [client.get(each).id for each in ids]  # Look up all first: a typo must cancel nothing.
    # Threads let the grace periods overlap. After a Ctrl-C, closing the client ends them.
    pool = ThreadPoolExecutor(max_workers=64)
    for job in pool.map(lambda each: client.cancel(each, grace, signal=sig), known):
        print_result(job, as_json, one_line(phrases.summary(job)))


@click.command()
@id_argument
@click.argument("sig", metavar="SIGNAL")
@with_client_and_json
def signal(client: Client, id: str, sig: str, as_json: bool) -> None:
    """Send a signal, such as INT or 10, to a job's process group."""
    job = client.signal(id, sig)
    if as_json:
        print_json(job)
    elif job.done:
        tell(phrases.summary(job))
