"""`sva start` and `sva run`."""

import fcntl
import os
import termios
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import click

from supervisord_agent_client import Client, Invalid, Job, SvaError
from supervisord_agent_client.protocol import wire

from ..display import phrases
from ..display.printing import given, hint, print_bytes, print_result, tell
from ..display.streaming import Gaps, Show, stream, tail_has_a_gap
from ..exit_codes import EXIT_CODES, collect, interrupted
from ..job_options import job_arguments
from ..options import WithClient, wait_option

# As with `env` and `timeout`, flags after the command's first word belong to the command.
_TAKES_A_COMMAND = {"allow_interspersed_args": False}


@click.command(cls=WithClient, context_settings=_TAKES_A_COMMAND)
@job_arguments()
def start(client: Client, command: Any, **options: Any) -> None:
    """Start a job in the background, and print its id.

    One COMMAND argument is a bash script, `-` reads the script from stdin, and several arguments
    are an exact argv.
    """
    job = client.start(command, **options)
    print_result(job, job.id)


@click.command(cls=WithClient, context_settings=_TAKES_A_COMMAND, epilog=EXIT_CODES)
@wait_option("forever", "Stop waiting after this long. The job runs on.")
@click.option(
    "-i", "--interactive", is_flag=True, help="Forward stdin. With --pty, hand over this terminal."
)
@job_arguments()
def run(client: Client, command: Any, wait: float, interactive: bool, **options: Any) -> int:
    """Run a command as a job, and show its output.

    One COMMAND argument is a bash script, `-` reads the script from stdin, and several arguments
    are an exact argv. Ctrl-C ends only the wait.
    """
    if interactive and options["retries"]:
        raise Invalid("-i cannot give its input again to a retry. Redirect a file in the command.")
    if interactive and options["restart"]:
        raise Invalid("-i cannot give its input again after a restart. Use --stdin and `sva send`.")
    if interactive and not options["pty"]:
        options["stdin"] = True
    is_given_a_key = options["key"] is not None
    if not is_given_a_key:
        options["key"] = wire.new_token()
    hinted = interactive or _hint_at_unread_input()
    job, gaps = None, Gaps()
    try:
        if interactive and is_given_a_key and not (options["pty"] and os.isatty(0)):
            _refuse_to_repeat_input(client, options["key"])
        job = client.start(command, attend=True, **options)
        if job.state == "queued" and not given.json:
            tell(f"job {job.id} is {phrases.obstacle(job) or 'queued'}.")
        with _connect_input(client, job, interactive) as show:
            if given.json:
                job = client.wait(job.id, wait)
                gaps.found = tail_has_a_gap(client, job)
            else:
                job = stream(client, job, wait, show, gaps, pace=True)
    except KeyboardInterrupt:
        return interrupted(job, key=options["key"])
    if not hinted:
        _hint_at_unread_input()  # The other end of the pipe may have been slow to start.
    unusual = not job.done or job.reason or job.leftover_pids or job.artifacts or job.attempt > 1
    print_result(job, note=phrases.summary(job) if unusual or gaps.found else "")
    return collect(client, job, gaps.found)


def _refuse_to_repeat_input(client: Client, key: str) -> None:
    if (job := client.pick_up(key)) is not None and not job.done:
        raise Invalid(
            f"The key {key!r} already started job {job.id}, which would get this input a second "
            f"time. Go on with {hint('send', job.id, '-')}, or use {hint('wait', job.id)}.",
            job.id,
            key,
        )


def _hint_at_unread_input() -> bool:
    """Warn if data waits on stdin. An empty pipe is common, and gets no warning."""
    with suppress(OSError):
        if not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4))):
            tell("the job does not get this stdin. Use `sva run -i` to forward it.")
            return True
    return False


def _connect_input(client: Client, job: Job, interactive: bool) -> AbstractContextManager[Show]:
    """Handle the job's input during the wait. The context yields a function that shows output."""
    if interactive and not job.done:
        from .. import tty

        if job.pty and os.isatty(0) and not given.json:
            return tty.handed_over(client, job)
        return tty.stdin_forwarded(client, job)
    if job.stdin:
        threading.Thread(target=_report_prompt, args=(client, job), daemon=True).start()
    return nullcontext(print_bytes)


def _report_prompt(client: Client, job: Job) -> None:
    with suppress(SvaError):  # The main thread gets the same error, and reports it.
        if (job := client.wait(job.id, or_input=True)).needs_input:
            click.echo(err=True)  # The prompt did not end with a newline.
            tell(phrases.summary(job))
