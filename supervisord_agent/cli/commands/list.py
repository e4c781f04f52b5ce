"""`sva list`, for one machine or several, and its live form `sva top`."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec

import click
import msgspec
from click.core import ParameterSource

from supervisord_agent_client import Client, Invalid, Job, SvaError
from supervisord_agent_client.protocol.records import UNFINISHED_STATES

from ..completion import job_ids
from ..display import phrases, render
from ..display.printing import tell
from ..exit_codes import SVA_FAILED
from ..options import find_job, home_option, host_option, json_option, owner_option
from ..selection import MOST_LISTED, WITH_LEFTOVERS, Filters, Selection, list_all, selects_jobs

Found = list[tuple[str | None, Job]]
"""Jobs, each with its host."""


@click.command("list")
@selects_jobs(changes=False)
@click.option(
    "--before", metavar="ID", shell_complete=job_ids, help="Only jobs older than this one."
)
@click.option(
    "--limit",
    type=click.IntRange(1, MOST_LISTED),
    metavar="N",
    default=100,
    show_default=True,
    help="At most this many.",
)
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
    selection: Selection,
    before: str | None,
    limit: int | None,
    owner: str | None,
    home: str | None,
    hosts: tuple[str, ...],
    as_json: bool,
) -> int:
    """List jobs, newest first.

    The table has the newest 100, and every older job that is unfinished or has left processes
    running. With --limit, --before or --json, it has only the newest. --all lifts the limit.
    """
    source = click.get_current_context().get_parameter_source("limit")
    by_default = source is ParameterSource.DEFAULT
    if by_default and (selection.everything or selection.ids):
        limit = None
    keep_live = by_default and before is None and not as_json
    fetch = partial(_fetch, selection=selection, before=before, limit=limit, keep_live=keep_live)
    with ExitStack() as stack:
        clients = [
            stack.enter_context(Client(owner, home=home, host=host))
            for host in dict.fromkeys(hosts or [None])
        ]
        if len(clients) == 1:
            found, failed = [(clients[0].host, job) for job in fetch(clients[0])], False
        elif before is not None or selection.ids:
            raise click.UsageError("An ID or --before names a job of one host. Give one --host.")
        else:
            found, failed = _ask_hosts(clients, fetch, as_json)
    shown = [
        (host, job)
        for position, (host, job) in enumerate(found)
        if limit is None or position < limit or (keep_live and _is_live(job))
    ]
    if shown or not failed:
        _print(shown, as_json, with_hosts=len(clients) > 1)
    if len(shown) < len(found) and not as_json:
        what = "older finished jobs" if keep_live else "older jobs"
        tell(f"{what} are left out. --all {'' if by_default else 'without --limit '}lists them.")
    return SVA_FAILED if failed else 0


def _fetch(
    client: Client, selection: Selection, before: str | None, limit: int | None, keep_live: bool
) -> list[Job]:
    """The jobs to show, newest first, and at least one more if any is left out."""
    filters = selection.filters(client)
    filters["before"] = before and find_job(client, before).id
    if limit is None:
        newest = list_all(client, filters)
    else:
        newest = client.list(**filters, limit=min(limit + 1, MOST_LISTED))
    if not newest:
        selection.check_queues(client)
    if limit is None or not keep_live or len(newest) <= limit:
        return newest
    filters["before"] = newest[-1].id
    live = _live(client, filters)
    others = client.list(**filters, limit=min(len(live) + 1, MOST_LISTED))
    rest = {job.id: job for job in live + others}.values()
    return newest + sorted(rest, key=lambda job: job.created_at, reverse=True)


def _live(client: Client, filters: Filters) -> list[Job]:
    wanted = filters["state"] or UNFINISHED_STATES
    states = [each for each in UNFINISHED_STATES if each in wanted]
    jobs = list_all(client, filters | {"state": states}) if states else []
    return jobs + list_all(client, filters | WITH_LEFTOVERS)


def _is_live(job: Job) -> bool:
    """Unfinished, or with leftovers that are not known to have ended."""
    return not job.done or (bool(job.leftover_pids) and job.leftovers != [])


def _ask_hosts(
    clients: list[Client], fetch: Callable[[Client], list[Job]], as_json: bool
) -> tuple[Found, bool]:
    """If a host fails, still list the other hosts' jobs. With `--json`, print only the error."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(len(clients))
    answers = {client.host: pool.submit(fetch, client) for client in clients}
    found: Found = []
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
    return found, failed


def _print(found: Found, as_json: bool, with_hosts: bool) -> None:
    if not with_hosts:
        render.print_jobs([job for _, job in found], as_json, if_none="no jobs found.")
        return
    records = [{"host": host} | msgspec.to_builtins(job) for host, job in found]
    rows = ({"HOST": host} | render.job_row(job) for host, job in found)
    notes = (phrases.note(job) for _, job in found)
    render.print_listing(records, as_json, rows, "no jobs found.", notes)


@click.command()
@owner_option
@home_option
@host_option
def top(owner: str | None, home: str | None, host: str | None) -> int:
    """Watch jobs and their output, live.

    It shows every owner's, unless --owner names one. Arrows select a job, `c` cancels it, `r`
    restarts it, `p` pauses or resumes it, `/` filters, and `q` quits.
    """
    if find_spec("textual") is None:
        raise Invalid(
            "`sva top` needs the extra supervisord-agent[top]. Install sva again from its clone, "
            "as with `uv tool install --force '.[all]'`."
        )
    if not (os.isatty(0) and os.isatty(1)):
        raise Invalid("`sva top` needs a terminal. Use `sva list` or `sva events` in a script.")
    from supervisord_agent_client import AsyncClient

    from ..top.app import Top

    app = Top(AsyncClient(owner, home=home, host=host), only_owner=owner or None)
    if (failure := app.run()) is not None:
        raise failure
    return SVA_FAILED if app.return_code else 0
