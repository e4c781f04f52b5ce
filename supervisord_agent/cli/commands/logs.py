"""`sva logs`: a job's raw output."""

import re

import click

from supervisord_agent_client import Client, Invalid

from ..completion import id_argument
from ..display.job_log import Part
from ..display.merged_logs import print_logs
from ..display.printing import print_bytes
from ..options import with_client


@click.command()
@id_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@click.option(
    "-n", "--tail", type=click.IntRange(min=0), metavar="N", help="Start N lines before the end."
)
@click.option("--grep", metavar="RE", help="Only lines that match this regular expression.")
@click.option("--stderr", is_flag=True, help="Print stderr, of a job that keeps it separate.")
@click.option(
    "--attempt", type=click.IntRange(min=1), metavar="N", help="Print this attempt, not the newest."
)
@click.option("--screen", is_flag=True, help="Print what the job's terminal shows, as text.")
@with_client
def logs(
    client: Client,
    id: str,
    follow: bool,
    tail: int | None,
    grep: str | None,
    stderr: bool,
    attempt: int | None,
    screen: bool,
) -> None:
    """Print a job's output, byte for byte."""
    if screen:
        if follow or stderr or (tail, grep, attempt) != (None, None, None):
            raise click.UsageError("--screen prints one whole screen. Leave out the other flags.")
        print_bytes(client.screen(id).text.rstrip().encode() + b"\n")
        return
    try:
        pattern = None if grep is None else re.compile(grep)
    except (re.error, OverflowError) as error:
        raise Invalid(f"--grep {grep!r} is not a regular expression: {error}. Fix it.") from None
    part = Part("stderr" if stderr else "output", attempt, tail, pattern)
    print_logs(client, [client.get(id)], follow=follow, part=part, prefix=False)
