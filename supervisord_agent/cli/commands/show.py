"""`sva show`, `logs` and `download`: a job's details, its raw output and its result files."""

import re
from collections import Counter
from functools import partial
from typing import Any

import click

from supervisord_agent_client import Client, Invalid, Job

from ..completion import paths
from ..display import render
from ..display.logs import EARLIER_LINES, Later, Log, Part
from ..display.printing import print_bytes, print_result, print_tail, tell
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
@click.option(
    "-f", "--follow", is_flag=True, help="Keep printing until the jobs end, or with --all for good."
)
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
    its job's name or id. -f follows a service through restarts. With a filter, it also picks up
    jobs that start later, and shows each command above its output.

    \b
      sva logs -f --all                 follow along with all that runs, until Ctrl-C
      sva logs -f --all --queue heavy   the same, for one queue
      sva logs -f --label batch=7       a whole batch, until its last job has ended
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
    later = None
    if follow and not selection.ids:
        # Subscribe before listing, so that no job is missed in between.
        passes = partial(selection.passes, owner=client.owner)
        later = Later(client.events(), passes, is_endless=selection.everything)
    if later and later.is_endless:
        listed = selection.jobs(client, UNFINISHED, without_replaced=True)
        jobs = [job for job in listed if not job.done]
        part = part._replace(tail=EARLIER_LINES if part.tail is None else part.tail)
        earlier = f" Those that run already begin at their last {part.tail} lines." if jobs else ""
        tell(f"showing jobs as they run, until Ctrl-C.{earlier}")
    else:
        default = UNFINISHED if follow and not selection.is_batch else {}
        if not (jobs := selection.jobs(client, default, without_replaced=follow)):
            selection.tell_none("unfinished" if default else "")
            if later:
                tell("with --all, -f waits for jobs that start later.")
    uses = Counter(job.name for job in jobs)

    def name_of(job: Job) -> str:
        return job.name if job.name and uses[job.name] <= 1 else job.id

    log = Log(client, jobs, part, None if selection.is_one_job else name_of, later)
    log.print(follow)
    return SVA_FAILED if log.gaps.found else 0
