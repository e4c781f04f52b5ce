"""Commands that start, await, look at and stop jobs."""

import os
import threading
from contextlib import suppress
from typing import Any, get_args

import click

from supervisord_agent_client import Client, Job, OutputExpired, State, SvaError

from ..text import one_line
from . import display
from .common import (
    EXIT_CODES,
    NEVER_STARTED,
    STILL_GOING,
    Duration,
    exit_code,
    json_option,
    named_owner,
    pairs_option,
    print_json,
    tell,
    wait_option,
    with_client,
)
from .job_options import job_arguments
from .logs import copy_out

# As with `env` and `timeout`, flags after the command's first word are the command's.
_TAKES_A_COMMAND = {"allow_interspersed_args": False}


@click.command(context_settings=_TAKES_A_COMMAND, epilog=EXIT_CODES)
@wait_option("forever", "Stop waiting after this long. The job runs on.")
@job_arguments
@json_option
@with_client
def run(client: Client, command: Any, wait: float, as_json: bool, **options: Any) -> int:
    """Run a command as a job, and show its output.

    One COMMAND argument is a bash script, `-` reads the script from stdin, and several arguments
    are an exact argv. Ctrl-C ends only the wait.
    """
    options["key"] = options["key"] if options["key"] is not None else os.urandom(12).hex()
    job = None
    try:
        job = client.start(command, attend=True, **options)
        if not as_json:
            _stream(client, job, wait)
        job = client.wait(job.id, wait if as_json else 0)
    except KeyboardInterrupt:
        if job is None:
            tell(f"the job may have started. `sva pickup --seal {options['key']}` settles it.")
            return STILL_GOING
        job = client.get(job.id)
    if as_json:
        print_json(job)
    elif not job.done or job.reason or job.leftover_pids:
        tell(display.summary(job))
    return _collect(client, job)


def _stream(client: Client, job: Job, wait: float) -> None:
    def copy_stderr() -> None:
        with suppress(SvaError):  # The main thread meets the same trouble, and reports it.
            copy_out(client.follow(job.id, stream="stderr", wait=wait), to_stderr=True)

    helper = threading.Thread(target=copy_stderr, daemon=True)
    if job.stderr == "separate":
        helper.start()
    try:
        copy_out(client.follow(job.id, wait=wait))
    except OutputExpired as error:
        tell(str(error))
        client.wait(job.id, wait)
    if job.stderr == "separate":
        helper.join()


def _collect(client: Client, job: Job) -> int:
    """The result has been printed, so the owner's inbox no longer needs it."""
    if job.done and job.owner == client.owner:
        try:
            client.ack(job.id)
        except SvaError as error:  # The job's code matters more than the bookkeeping.
            tell(f"the result stays in the inbox. {error}")
    return exit_code(job)


@click.command(context_settings=_TAKES_A_COMMAND)
@job_arguments
@json_option
@with_client
def start(client: Client, command: Any, as_json: bool, **options: Any) -> None:
    """Start a job in the background, and print its id.

    One COMMAND argument is a bash script, `-` reads the script from stdin, and several arguments
    are an exact argv.
    """
    job = client.start(command, **options)
    if as_json:
        print_json(job)
    else:
        click.echo(job.id)


def _await(client: Client, job: Job, wait: float, as_json: bool) -> int:
    if not job.done and wait:
        try:
            job = client.wait(job.id, wait)
        except KeyboardInterrupt:
            job = client.get(job.id)
    if as_json:
        print_json(job)
    else:
        display.print_tail(job)
        tell(display.summary(job))
    return _collect(client, job)


@click.command(epilog=EXIT_CODES)
@click.argument("id")
@wait_option("forever", "Stop waiting after this long. The job runs on.")
@json_option
@with_client
def wait(client: Client, id: str, wait: float, as_json: bool) -> int:
    """Wait for a job, and print the end of its output.

    ID is a job's id or name. Once printed, your own result leaves your inbox.
    """
    return _await(client, client.get(id), wait, as_json)


@click.command(epilog=EXIT_CODES)
@click.argument("key")
@wait_option("0", "Wait this long for the job to end, or `forever`.")
@click.option("--seal", is_flag=True, help="If the key never started, refuse it from now on.")
@json_option
@with_client
def pickup(client: Client, key: str, wait: float, seal: bool, as_json: bool) -> int:
    """Get the result of the job that a key started.

    It never starts anything. Once printed, the result leaves your inbox.
    """
    job = client.pick_up(key, seal=seal)
    if job is not None:
        return _await(client, job, wait, as_json)
    message = f"The key {key!r} of owner {client.owner!r} never started a job."
    if as_json:
        print_json({"error": {"code": "not_found", "message": message}})
    else:
        tell(message)
    return NEVER_STARTED


@click.command("list")
@click.option(
    "--state",
    type=click.Choice(get_args(State)),
    multiple=True,
    metavar="STATE",
    help=f"Only these: {', '.join(get_args(State))}. Can be repeated.",
)
@pairs_option("--label", "labels", "Only jobs with this label. Can be repeated.")
@click.option("--before", metavar="ID", help="Only jobs older than this one.")
@click.option("--limit", type=int, default=100, show_default=True, help="At most this many.")
@json_option
@with_client
def list_jobs(client: Client, as_json: bool, **filters: Any) -> None:
    """List jobs, newest first: every owner's, unless --owner names one."""
    jobs = client.list(all_owners=named_owner() is None, **filters)
    if as_json:
        print_json(jobs)
    elif jobs:
        display.print_table(jobs)
    else:
        tell("no jobs found.")


@click.command()
@click.argument("id")
@json_option
@with_client
def show(client: Client, id: str, as_json: bool) -> None:
    """Show all about a job, by its id or name."""
    (print_json if as_json else display.print_details)(client.get(id))


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option(
    "--grace",
    type=Duration(),
    default="5s",
    show_default=True,
    help="The time between TERM and KILL.",
)
@json_option
@with_client
def cancel(client: Client, ids: tuple[str, ...], grace: float, as_json: bool) -> None:
    """Stop jobs, with every process that they started."""
    from concurrent.futures import ThreadPoolExecutor

    known = [client.get(each).id for each in ids]  # First, so that a typo cancels nothing.
    with ThreadPoolExecutor(max_workers=64) as pool:  # The grace periods run side by side.
        jobs = list(pool.map(lambda each: client.cancel(each, grace), known))
    if as_json:
        print_json(jobs[0] if len(jobs) == 1 else jobs)
    else:
        for job in jobs:
            click.echo(one_line(display.summary(job)))


@click.command()
@click.argument("id")
@click.argument("sig", metavar="SIGNAL")
@json_option
@with_client
def signal(client: Client, id: str, sig: str, as_json: bool) -> None:
    """Send a signal, such as INT or 10, to a job's process group."""
    job = client.signal(id, sig)
    if as_json:
        print_json(job)
    elif job.done:
        tell(display.summary(job))


COMMANDS = [run, start, wait, pickup, list_jobs, show, cancel, signal]
