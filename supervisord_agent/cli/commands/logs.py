"""`sva logs`: the raw output of jobs."""

import re
from collections import Counter

import click

from supervisord_agent_client import Client, Invalid, Job

from ..display.logs import Part, print_logs
from ..display.printing import print_bytes
from ..exit_codes import SVA_FAILED
from ..options import with_client
from ..selection import UNFINISHED, Selection, selects_jobs, tell_none


@click.command()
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
@with_client
def logs(
    client: Client,
    selection: Selection,
    follow: bool,
    tail: int | None,
    grep: str | None,
    stderr: bool,
    attempt: int | None,
    screen: bool,
) -> int:
    """Print jobs' output.

    One job's output is printed byte for byte. With several IDs or a filter, each line starts with
    its job's name or id. -f follows a service through restarts, and with only --all or --queue it
    leaves out finished jobs.
    """
    if screen:
        if follow or stderr or (tail, grep, attempt) != (None, None, None):
            raise click.UsageError("--screen prints one whole screen. Leave out the other flags.")
        if not selection.is_one_job:
            raise click.UsageError("--screen prints one job's screen. Give one ID and no filter.")
        (job,) = selection.jobs(client)
        print_bytes(client.screen(job.id).text.rstrip().encode() + b"\n")
        return 0
    try:
        pattern = None if grep is None else re.compile(grep)
    except (re.error, OverflowError) as error:
        raise Invalid(f"--grep {grep!r} is not a regular expression: {error}. Fix it.") from None
    part = Part("stderr" if stderr else "output", attempt, tail, pattern)
    default = UNFINISHED if follow and not selection.is_batch else {}
    if not (jobs := selection.jobs(client, default, without_replaced=follow)):
        tell_none(selection, "unfinished" if default else "")
    uses = Counter(job.name for job in jobs)

    def name_of(job: Job) -> str:
        return job.name if job.name and uses[job.name] == 1 else job.id

    complete = print_logs(client, jobs, part, follow, None if selection.is_one_job else name_of)
    return 0 if complete else SVA_FAILED
