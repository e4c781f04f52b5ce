"""Commands that start jobs."""

import os
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import click

from supervisord_agent_client import Client, Invalid, Job, SvaError, wire

from . import phrases
from .common import (
    EXIT_CODES,
    env_option,
    grace_option,
    json_option,
    print_bytes,
    print_json,
    tell,
    wait_option,
    with_client,
)
from .completion import id_argument
from .job_options import job_arguments
from .outcome import collect, interrupted
from .streaming import Show, stream

# As with `env` and `timeout`, flags after the command's first word are the command's.
_TAKES_A_COMMAND = {"allow_interspersed_args": False}
_job_arguments = job_arguments()


@click.command(context_settings=_TAKES_A_COMMAND, epilog=EXIT_CODES)
@wait_option("forever", "Stop waiting after this long. The job runs on.")
@click.option(
    "-i", "--interactive", is_flag=True, help="Forward stdin. With --pty, hand over this terminal."
)
@_job_arguments
@json_option
@with_client
def run(
    client: Client, command: Any, wait: float, interactive: bool, as_json: bool, **options: Any
) -> int:
    """Run a command as a job, and show its output.

    One COMMAND argument is a bash script, `-` reads the script from stdin, and several arguments
    are an exact argv. Ctrl-C ends only the wait.
    """
    if interactive and options["retries"]:
        raise Invalid("-i cannot give its input again to a retry. Redirect a file in the command.")
    if interactive and not options["pty"]:
        options["stdin"] = True
    if options["key"] is None:
        options["key"] = wire.new_token()
    job = None
    try:
        job = client.start(command, attend=True, **options)
        if job.state == "queued" and not as_json:
            tell(f"job {job.id} is queued. {job.waiting_for or ''}".rstrip())
        with _input(client, job, interactive, as_json) as show:
            job = client.wait(job.id, wait) if as_json else stream(client, job, wait, show)
    except KeyboardInterrupt:
        return interrupted(job, as_json, key=options["key"])
    if as_json:
        print_json(job)
    elif not job.done or job.reason or job.leftover_pids or job.artifacts or job.attempt > 1:
        tell(phrases.summary(job))
    return collect(client, job)


def _input(
    client: Client, job: Job, interactive: bool, as_json: bool
) -> AbstractContextManager[Show]:
    """Sees to the job's input while we wait, and gives the way to show its output."""
    if interactive and not job.done:
        from . import forwarding, terminal

        if job.pty and os.isatty(0) and not as_json:
            return terminal.handed_over(client, job)
        return forwarding.stdin_forwarded(client, job)
    if job.pty or job.stdin:
        threading.Thread(target=_tell_of_a_prompt, args=(client, job), daemon=True).start()
    return nullcontext(print_bytes)


def _tell_of_a_prompt(client: Client, job: Job) -> None:
    with suppress(SvaError):  # The main thread meets the same trouble, and reports it.
        if (job := client.wait(job.id, or_input=True)).needs_input:
            tell(phrases.summary(job))


@click.command(context_settings=_TAKES_A_COMMAND)
@_job_arguments
@json_option
@with_client
def start(client: Client, command: Any, as_json: bool, **options: Any) -> None:
    """Start a job in the background, and print its id.

    One COMMAND argument is a bash script, `-` reads the script from stdin, and several arguments
    are an exact argv.
    """
    _print_started(client.start(command, **options), as_json)


@click.command()
@id_argument
@grace_option
@click.option("--key", help="Restart at most once: the same key again returns the same new job.")
@env_option
@json_option
@with_client
def restart(client: Client, id: str, as_json: bool, **options: Any) -> None:
    """Stop a job and start it anew, and print the new id.

    The new job has the old one's name. A service keeps its environment, and a task gets yours.
    """
    _print_started(client.restart(id, **options), as_json)


def _print_started(job: Job, as_json: bool) -> None:
    if as_json:
        print_json(job)
    else:
        click.echo(job.id)
