"""`sva show`, `logs` and `download`: a job's details, its raw output and its result files."""

import re
from collections import Counter
from typing import Any

import click

from supervisord_agent_client import Client, Invalid, Job

from ..completion import paths
from ..display import render
from ..display.logs import Log, Part
from ..display.printing import print_bytes, print_result, print_tail
from ..exit_codes import SVA_FAILED
from ..options import WithClient, id_argument, json_option
from ..selection import UNFINISHED, Selection, selects_jobs


@click.command(cls=WithClient)
@id_argument
def show(client: Client, id: str) -> None:
    """Show all about a job, by its id or name."""
    job = client.get(id)
    print_result(job, *render.details(job), *([""] if job.tail else []))
    print_tail(job)


@click.command(cls=WithClient)
@id_argument
@click.argument("path", required=False)
@click.option(
    "-o",
    "--to",
    metavar="DIR",
    shell_complete=paths,
    default=".",
    help="The folder to copy into or, for one PATH, the file to write.",
)
def download(client: Client, id: str, path: str | None, to: str) -> None:
    """Copy a finished job's result files.

    PATH is one file, as `sva show` lists it. Without it, all are copied, each in its own folders.
    """
    copies = client.download_all(id, to) if path is None else [client.download(id, path, to)]
    names = [str(copy) for copy in copies]
    print_result(names, *names)


@click.command(cls=WithClient, without=[json_option])
@selects_jobs(changes=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the jobs end.")
@click.option(
    "-n", "--tail", type=click.IntRange(min=0), metavar="N", help="Start N lines before the end."
)
@click.option("--grep", metavar="RE", help="Only lines that match this regex, colours aside.")
@click.option("--stderr", is_flag=True, help="Print stderr, of a job that keeps it separate.")
@click.option(
    "--attempt", type=click.IntRange(min=1), metavar="N", help="Print this attempt, not the newest."
)
@click.option("--screen", is_flag=True, help="Print what the job's terminal shows, as text.")
def logs(
    client: Client, selection: Selection, follow: bool, grep: str | None, screen: bool, **rest: Any
) -> int:
    """Print jobs' output.

    One job's output is printed byte for byte. With several IDs or a filter, each line starts with
    its job's name or id. -f follows a service through restarts, and with only --all or --queue it
    leaves out finished jobs.
    """
    try:
        pattern = None if grep is None else re.compile(grep)
    except (re.error, OverflowError) as error:
        raise Invalid(f"--grep {grep!r} is not a regular expression: {error}. Fix it.") from None
    part = Part(pattern=pattern, **rest)
    if screen:
        if follow or part != Part():
            raise click.UsageError("--screen prints one whole screen. Leave out the other flags.")
        if not selection.is_one_job:
            raise click.UsageError("--screen prints one job's screen. Give one ID and no filter.")
        (job,) = selection.jobs(client)
        print_bytes(client.screen(job.id).text.rstrip().encode() + b"\n")
        return 0
    default = UNFINISHED if follow and not selection.is_batch else {}
    if not (jobs := selection.jobs(client, default, without_replaced=follow)):
        selection.tell_none("unfinished" if default else "")
    uses = Counter(job.name for job in jobs)

    def name_of(job: Job) -> str:
        return job.name if job.name and uses[job.name] == 1 else job.id

    log = Log(client, jobs, part, None if selection.is_one_job else name_of)
    log.print(follow)
    return SVA_FAILED if log.gaps.found else 0
