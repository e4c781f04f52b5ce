"""`sva wait`, `sva pickup` and `sva ready`."""

import sys
from collections.abc import Callable
from typing import Any

import click

from supervisord_agent_client import Client, Job, NotFound

from ..completion import id_argument
from ..display import phrases, render, status_line
from ..display.printing import print_json, report, tell
from ..exit_codes import EXIT_CODES, NEVER_STARTED, collect, interrupted
from ..options import wait_option, with_client_and_json


def _wait_and_print(
    client: Client, find: Callable[[], Job], wait: float, as_json: bool, or_input: bool = False
) -> int:
    job = None
    try:
        job = find()
        if not job.done and wait:
            if status_line.is_visible() and not as_json:
                job = status_line.wait(client, job, wait, or_input)
            else:
                job = client.wait(job.id, wait, or_input=or_input)
    except KeyboardInterrupt:
        return interrupted(job, as_json)
    if as_json:
        print_json(job)
    else:
        render.print_tail(job)
        tell(phrases.summary(job))
    return collect(client, job)


@click.command(epilog=EXIT_CODES)
@id_argument
@wait_option("forever", "Stop waiting after this long. The job runs on.")
@click.option("--or-input", is_flag=True, help="Also stop waiting when the job needs input.")
@with_client_and_json
def wait(client: Client, id: str, wait: float, or_input: bool, as_json: bool) -> int:
    """Wait for a job, and print the end of its output.

    ID is a job's id or name. Once printed, your own result leaves your inbox.
    """
    return _wait_and_print(client, lambda: client.get(id), wait, as_json, or_input)


@click.command(epilog=EXIT_CODES)
@click.argument("key")
@wait_option("0", "Wait this long for the job to end, or `forever`.")
@click.option("--seal", is_flag=True, help="If the key never started, refuse it from now on.")
@with_client_and_json
def pickup(client: Client, key: str, wait: float, seal: bool, as_json: bool) -> int:
    """Get the result of the job that a key started.

    It never starts anything. Once printed, the result leaves your inbox.
    """

    def find() -> Job:
        if (job := client.pick_up(key, seal=seal)) is None:
            message = f"The key {key!r} of owner {client.owner!r} never started a job."
            report(NotFound(message, key=key), as_json)
            sys.exit(NEVER_STARTED)
        return job

    return _wait_and_print(client, find, wait, as_json)


@click.command()
@id_argument
@click.option("--log", metavar="RE", help="A line of its output matches this.")
@click.option("--port", type=int, metavar="N", help="It listens on this TCP port.")
@click.option("--http", metavar="URL", help="It answers this URL with a status below 400.")
@click.option("--status", type=int, metavar="N", help="The status that --http must get instead.")
@click.option("--fail", metavar="RE", help="Give up when a line matches this.")
@wait_option("60s", "Give up after this long, or never with `forever`.")
@with_client_and_json
def ready(client: Client, id: str, as_json: bool, **conditions: Any) -> int:
    """Wait until a server is ready.

    Exits 0 once all that is given holds. Otherwise it prints the end of the output and the
    reason, and exits 1. With no condition, it uses those that the service was started with, such
    as --ready-port.
    """
    job = client.wait_ready(id, **conditions)
    if as_json:
        print_json(job)
    elif job.ready:
        tell(f"job {job.id} is ready.")
    else:
        render.print_tail(job)
        tell(f"job {job.id} ({job.state}): {job.reason}")
    return 0 if job.ready else 1
