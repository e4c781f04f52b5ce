"""`sva list`, for one machine or several, and its live form `sva top`."""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from supervisord_agent_client import Client, Invalid, Job, SvaError
from supervisord_agent_client.protocol.records import UNFINISHED_STATES

from .. import options
from ..completion import job_ids
from ..display import render
from ..display.printing import given, tell
from ..exit_codes import SVA_FAILED
from ..options import find_job, repeated_option
from ..selection import MOST_LISTED, WITH_LEFTOVERS, Selection, list_all, selects_jobs

Found = list[tuple[str | None, Job]]
"""Jobs, each with its host."""


@click.command("list")
@selects_jobs(changes=False)
@click.option(
    "--before", metavar="ID", shell_complete=job_ids, help="Only jobs older than this one."
)
@click.option(
    "--limit", type=click.IntRange(1, MOST_LISTED), metavar="N", default=100, help="At most N jobs."
)
@options.json_option
@options.owner_option
@options.home_option
@repeated_option("--host", "hosts", "List the jobs of this ssh host, in place of $SVA_HOST.")
@repeated_option("--via", "vias", "List the jobs of the box that this reaches.", metavar="CMD")
def list_jobs(
    selection: Selection,
    before: str | None,
    limit: int,
    hosts: tuple[str, ...],
    vias: tuple[str, ...],
    **flags: Any,
) -> int:
    """List jobs, newest first.

    The table has the newest 100, and every older job that is unfinished or has left processes
    running. With --limit, --before or --json, it has only the newest. --all lifts the limit.
    """
    ctx = click.get_current_context()
    by_default = ctx.get_parameter_source("limit") is ParameterSource.DEFAULT
    if by_default and (selection.everything or selection.ids):
        limit = sys.maxsize
    keep_live = by_default and before is None and not given.json
    fetch = partial(_fetch, selection=selection, before=before, limit=limit, keep_live=keep_live)
    boxes: list[dict[str, Any]] = [{"host": host} for host in dict.fromkeys(hosts)]
    boxes += [{"via": via} for via in dict.fromkeys(vias)]
    clients = [ctx.with_resource(Client(**flags, **box)) for box in boxes or [{}]]
    if len(clients) == 1:
        found, failed = [(clients[0].host, job) for job in fetch(clients[0])], False
    elif before is not None or selection.ids:
        raise click.UsageError("An ID or --before names a job of one host. Give one --host.")
    else:
        found, failed = _ask_hosts(clients, fetch)
    shown = found[:limit] + [pair for pair in found[limit:] if keep_live and _is_live(pair[1])]
    if len(clients) == 1:
        jobs = [job for _, job in shown]
        render.print_listing(jobs, map(render.job_row, jobs), "no jobs found.")
    elif shown or not failed:
        records = [{"host": host} | msgspec.to_builtins(job) for host, job in shown]
        rows = ({"HOST": host} | render.job_row(job) for host, job in shown)
        render.print_listing(records, rows, "no jobs found.")
    if len(shown) < len(found) and not given.json:
        what = "older finished jobs" if keep_live else "older jobs"
        how = "--all" if by_default else "--all without --limit"
        tell(f"{what} are left out. {how} lists them.")
    return SVA_FAILED if failed else 0


def _fetch(
    client: Client, selection: Selection, before: str | None, limit: int, keep_live: bool
) -> list[Job]:
    """The jobs to show, newest first, and at least one more if any is left out."""
    filters = selection.filters
    filters["ids"] = [find_job(client, each).id for each in selection.ids] or None
    filters["before"] = before and find_job(client, before).id
    if not (newest := list_all(client, filters, limit + 1)):
        selection.check_queues(client)
    if not keep_live or len(newest) <= limit:
        return newest
    filters["before"] = newest[-1].id
    live = list_all(client, filters | WITH_LEFTOVERS)
    if states := set(selection.states or UNFINISHED_STATES).intersection(UNFINISHED_STATES):
        live += list_all(client, filters | {"state": states})
    older = {job.id: job for job in live + list_all(client, filters, len(live) + 1)}
    return newest + sorted(older.values(), key=lambda job: job.created_at, reverse=True)


def _is_live(job: Job) -> bool:
    """Unfinished, or with leftovers that are not known to have ended."""
    return not job.done or (bool(job.leftover_pids) and job.leftovers != [])


def _ask_hosts(clients: list[Client], fetch: Callable[[Client], list[Job]]) -> tuple[Found, bool]:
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
            if given.json:
                raise
            tell(f"the jobs of {host} are missing. {error}")
            failed = True
    found.sort(key=lambda pair: pair[1].created_at, reverse=True)
    return found, failed


@click.command()
@options.owner_option
@options.home_option
@options.host_option
def top(owner: str | None, home: str | None, host: str | None, via: str | None) -> int:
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

    app = Top(AsyncClient(owner, home=home, host=host, via=via), only_owner=owner or None)
    if (failure := app.run()) is not None:
        raise failure
    return SVA_FAILED if app.return_code else 0
