"""Writing to stdout and stderr."""

import os
import select
import sys

import click
import msgspec

from supervisord_agent_client import Job, SvaError
from supervisord_agent_client.hosts import shown
from supervisord_agent_client.protocol import wire


class _SharedFlags:
    """Flags that many commands have. They are global because other threads lack click's context."""

    json: bool = False
    host: str | None = None
    via: str | None = None
    home: str | None = None
    owner: str | None = None


given = _SharedFlags()


def hint(
    command: str, *arguments: str, flags: tuple[str, ...] = ("host", "via", "home", "owner")
) -> str:
    """A command to suggest, with the flags that the user gave to reach these jobs."""
    import shlex

    words = []
    for name in flags:
        if value := getattr(given, name):
            words += [f"--{name}", "..." if name == "via" else shown(value)]  # It may hold secrets.
    return f"`{shlex.join(['sva', command, *words, *arguments])}`"


def print_bytes(data: bytes, *, to_stderr: bool = False) -> None:
    """Not through `sys.stdout`, which with PYTHONUNBUFFERED drops the rest of a short write."""
    descriptor, rest = (sys.stderr if to_stderr else sys.stdout).fileno(), memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Another process that shares it has made it non-blocking.
            select.select([], [descriptor], [])


def print_json(value: object) -> None:
    print_bytes(msgspec.json.encode(value) + b"\n")


def print_result(value: object, *lines: str, note: str = "") -> None:
    """Print `value` for `--json`. For people, print the lines escaped, and `tell` the note."""
    if given.json:
        print_json(value)
        return
    for line in lines:
        click.echo(escaped(line))
    if note:
        tell(note)


def print_tail(job: Job) -> None:
    """For people only, since a job's JSON has its tail."""
    if job.tail and not given.json:
        print_bytes(job.tail.removesuffix("\n").encode() + b"\n")


def escaped(text: str) -> str:
    if text.isprintable():  # Nearly always, so `sva run` need not compile that module's regexes.
        return text
    from supervisord_agent_client.text import one_line

    return one_line(text)


def report(error: SvaError) -> None:
    message = " ".join(map(shown, str(error).split(" ")))  # It may quote a URL with a secret.
    failure = wire.Failure(error.code, escaped(message), error.job_id, error.key)
    print_result({"error": failure}, note=message)


def tell(message: str) -> None:
    """Print a message from sva itself. It goes to stderr, since stdout is for the job's output."""
    click.echo(f"sva: {escaped(message)}", err=True)
