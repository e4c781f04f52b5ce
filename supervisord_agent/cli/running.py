"""Commands that start jobs and wait for their results."""

import math
import shlex
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from supervisord_agent_client import (
    Client,
    Job,
    NotFound,
    OutputExpired,
    SvaError,
    Unavailable,
    wire,
)
from supervisord_agent_client.records import Stream

from . import display
from .common import (
    EXIT_CODES,
    NEVER_STARTED,
    STILL_GOING,
    exit_code,
    json_option,
    print_json,
    report,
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
    if options["key"] is None:
        options["key"] = wire.new_token()
    job = None
    try:
        job = client.start(command, attend=True, **options)
        job = client.wait(job.id, wait) if as_json else _stream(client, job, wait)
    except KeyboardInterrupt:
        return _interrupted(job, as_json, key=options["key"])
    if as_json:
        print_json(job)
    elif not job.done or job.reason or job.leftover_pids:
        tell(display.summary(job))
    return _collect(client, job)


def _stream(client: Client, job: Job, wait: float) -> Job:
    """Print the output as it comes. A job that is returned finished has been printed whole."""
    printed: dict[Stream, int] = {}

    def copy(stream: Stream, wait: float) -> None:
        chunks = client.follow(job.id, printed.get(stream, 0), stream, wait)
        printed[stream] = copy_out(chunks, to_stderr=stream == "stderr")

    def copy_stderr() -> None:
        with suppress(SvaError):  # The main thread meets the same trouble, and reports it.
            copy("stderr", wait)

    helper = threading.Thread(target=copy_stderr, daemon=True)
    try:
        if job.stderr == "separate":
            helper.start()
        copy("output", wait)
        if job.stderr == "separate":
            helper.join()
        job = client.get(job.id)
        if job.done and wait != math.inf:  # It may have ended after the wait ran out.
            for stream in list(printed):
                copy(stream, 0)
    except OutputExpired as error:
        tell(str(error))
        return client.wait(job.id, wait)
    return job


def _interrupted(job: Job | None, as_json: bool, key: str | None = None) -> int:
    """Asks the daemon nothing, since it may be the reason for the Ctrl-C."""
    if job is not None:
        advice = f"`sva wait {job.id}` waits again, and `sva cancel {job.id}` stops it."
    elif key is not None:
        advice = f"`sva pickup --seal {shlex.quote(key)}` tells whether it started."
    else:
        advice = "Run this again to go on waiting."
    if as_json and job is not None:
        print_json(job)
    else:
        report(
            Unavailable(f"Stopped watching; the job is not affected. {advice}", key=key), as_json
        )
    return STILL_GOING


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


def _await(client: Client, find: Callable[[], Job], wait: float, as_json: bool) -> int:
    job = None
    try:
        job = find()
        if not job.done and wait:
            job = client.wait(job.id, wait)
    except KeyboardInterrupt:
        return _interrupted(job, as_json)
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
    return _await(client, lambda: client.get(id), wait, as_json)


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

    def find() -> Job:
        if (job := client.pick_up(key, seal=seal)) is None:
            message = f"The key {key!r} of owner {client.owner!r} never started a job."
            report(NotFound(message, key=key), as_json)
            sys.exit(NEVER_STARTED)
        return job

    return _await(client, find, wait, as_json)
