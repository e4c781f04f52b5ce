"""`sva list`: the jobs of one machine, or of several."""

from contextlib import ExitStack
from typing import Any, get_args

import click
import msgspec

from supervisord_agent_client import Client, Job, State, SvaError

from ..completion import job_ids
from ..display import phrases, render
from ..display.printing import tell
from ..exit_codes import SVA_FAILED
from ..options import home_option, json_option, owner_option, pairs_option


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
@owner_option
@home_option
@click.option(
    "--host",
    "hosts",
    metavar="NAME",
    multiple=True,
    help="List the jobs of this ssh host. Can be repeated. [default: $SVA_HOST]",
)
def list_jobs(
    owner: str | None, home: str | None, hosts: tuple[str, ...], as_json: bool, **filters: Any
) -> int:
    """List jobs, newest first.

    It shows every owner's, unless --owner names one.
    """
    filters["all_owners"] = not owner
    with ExitStack() as stack:
        clients = [
            stack.enter_context(Client(owner, home=home, host=host))
            for host in dict.fromkeys(hosts or [None])
        ]
        if len(clients) > 1:
            return _list_several(clients, filters, as_json)
        render.print_jobs(clients[0].list(**filters), as_json, if_none="no jobs found.")
    return 0


def _list_several(clients: list[Client], filters: dict[str, Any], as_json: bool) -> int:
    """If a host fails, still list the other hosts' jobs. With `--json`, print only the error."""
    from concurrent.futures import ThreadPoolExecutor

    if filters["before"] is not None:
        raise click.UsageError("--before names a job of one host. Give a single --host.")
    pool = ThreadPoolExecutor(len(clients))
    answers = {client.host: pool.submit(client.list, **filters) for client in clients}
    found: list[tuple[str | None, Job]] = []
    failed = False
    for host, answer in answers.items():
        try:
            found += ((host, job) for job in answer.result())
        except SvaError as error:
            if as_json:
                raise
            tell(f"the jobs of {host} are missing. {error}")
            failed = True
    found.sort(key=lambda pair: pair[1].created_at, reverse=True)
    del found[filters["limit"] :]
    if found or not failed:
        records = [{"host": host} | msgspec.to_builtins(job) for host, job in found]
        rows = ({"HOST": host} | render.job_row(job) for host, job in found)
        notes = (phrases.note(job) for _, job in found)
        render.print_listing(records, as_json, rows, "no jobs found.", notes)
    return SVA_FAILED if failed else 0
