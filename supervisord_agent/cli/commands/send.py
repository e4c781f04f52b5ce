"""`sva send` and `sva attach`."""

import math
import os
import re
from contextlib import AbstractContextManager

import click

from supervisord_agent_client import Client, Invalid, Job
from supervisord_agent_client.text import clean

from .. import tty
from ..display import phrases
from ..display.printing import given, hint, print_bytes, print_json, tell
from ..display.streaming import Gaps, Show, stream
from ..exit_codes import EXIT_CODES, SVA_FAILED, exit_code
from ..options import WithClient, id_argument, json_option, wait_option

_MODES_WINDOW = 1 << 20
_RECENT_WINDOW = 16 << 10
_RECENT_LINES = 20


@click.command(cls=WithClient)
@id_argument
@click.argument("text", required=False)
@click.option("-n", "--no-enter", is_flag=True, help="Do not press Enter after TEXT.")
@click.option(
    "-k",
    "--keys",
    metavar="KEY",
    multiple=True,
    help="Press this instead of Enter: tab, esc, up, ctrl-c. Can be repeated.",
)
@click.option("--eof", is_flag=True, help="Then end the job's input.")
@wait_option("0", "Print what the job writes for this long.")
def send(
    client: Client,
    id: str,
    text: str | None,
    no_enter: bool,
    keys: tuple[str, ...],
    eof: bool,
    wait: float,
) -> int:
    """Type a line into a job that has --stdin or --pty.

    A TEXT of `-` sends stdin as it is.
    """
    if text is None and not keys and not eof:
        raise click.UsageError("There is nothing to send. Give TEXT, `-`, --keys or --eof.")
    if text == "-":
        job = client.send(id)
        for data in tty.read_stdin():
            client.send(job.id, data)
        if eof or keys:
            client.send(job.id, eof=eof, keys=keys)
    else:
        if text is not None and not (keys or no_enter or text.endswith("\n")):
            keys = ("enter",)
        job = client.send(id, os.fsencode(text or ""), eof, keys=keys)
    gaps = Gaps()
    if given.json:
        print_json(client.wait(job.id, wait) if wait else job)
    elif wait:
        reply = client.follow(job.id, job.output_bytes, wait=wait, attempt=job.attempt)
        for chunk in gaps.noting(reply, job.attempt):
            print_bytes(chunk)
    return SVA_FAILED if gaps.found else 0


def _control_key(ctx: click.Context, param: click.Parameter, name: str) -> str:
    if match := re.fullmatch(r"(?:ctrl[-+]|c-|\^)([a-z\\\]^_])", name.lower()):
        return match[1]
    raise click.BadParameter(f"{name!r} is not a control key. Write it like ctrl-q.")


@click.command(cls=WithClient, without=[json_option], epilog=EXIT_CODES)
@id_argument
@click.option(
    "--detach-key",
    metavar="KEY",
    default=f"ctrl-{tty.DETACH_KEY}",
    callback=_control_key,
    help="The key that leaves the job running.",
)
def attach(client: Client, id: str, detach_key: str) -> int:
    """Take over a job's input from this terminal.

    What you type goes to the job alone, and is in its output only if the job echoes it. A job with
    --pty gets every key but the detach key. A job with --stdin gets whole lines: Ctrl-D ends its
    input, and Ctrl-C detaches. The result stays in its owner's inbox.
    """
    if not os.isatty(0):
        raise Invalid(f"Stdin is not a terminal. Pipe input to {hint('send', id, '-')} instead.")
    job = client.get(id)
    if job.done:
        raise Invalid(f"Job {job.id} has ended. {hint('logs', job.id)} prints its output.", job.id)
    if not job.stdin:
        raise Invalid(
            f"Job {job.id} takes no input, since it has neither --pty nor --stdin. "
            f"Watch it with {hint('logs', '-f', job.id)}.",
            job.id,
        )
    attached: AbstractContextManager[Show]
    if job.pty:
        attached = tty.handed_over(client, job, detach_key)
    else:
        tell(f"attached to job {job.id}. Ctrl-C detaches, and Ctrl-D ends its input.")
        attached = tty.stdin_forwarded(client, job)
    gaps = Gaps()
    try:
        with attached as show:
            offset = _catch_up(client, job, show)
            job = stream(client, job, math.inf, show, gaps, offset, pace=False)
    except KeyboardInterrupt:
        tell(f"detached. Job {job.id} runs on.")
    else:
        tell(phrases.summary(job))
    return exit_code(job, gaps.found)


def _catch_up(client: Client, job: Job, show: Show) -> int:
    """Show the job's recent output or its screen, and return the offset to continue from."""
    start = max(0, job.output_bytes - _MODES_WINDOW)
    earlier = client.read(job.id, start, 2 * _MODES_WINDOW, attempt=job.attempt)
    lines = clean(earlier[-_RECENT_WINDOW:]).split("\n")[-_RECENT_LINES:]
    if isinstance(show, tty.Display) and job.state == "running":
        show.catch_up(earlier)
        if (screen := client.screen(job.id)).full_screen:
            lines = screen.text.rstrip().split("\n")
            show(b"\x1b[H\x1b[2J")
            # The text has no colours or cursor, so resize twice to make the program redraw.
            client.resize(job.id, screen.rows, max(1, screen.columns - 1))
            tty.resize(client, job)
    show(("\r\n" if job.pty else "\n").join(lines).encode())
    return earlier.next_offset
