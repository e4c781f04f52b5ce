"""Writing to stdout and stderr."""

import os
import select
import sys

import click
import msgspec

from supervisord_agent_client import SvaError
from supervisord_agent_client.hosts import shown
from supervisord_agent_client.protocol import wire


def hint(command: str, *arguments: str, given: tuple[str, ...] = ("host", "home", "owner")) -> str:
    """A command to suggest, with the flags that the user gave to reach these jobs."""
    import shlex

    context = click.get_current_context(silent=True)
    values = context.params if context else {}
    flags = [word for name in given if values.get(name) for word in (f"--{name}", values[name])]
    return f"`{shlex.join(['sva', command, *map(shown, flags), *arguments])}`"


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


def print_result(value: object, as_json: bool, *lines: str) -> None:
    """Print `value` for `--json`, and otherwise the lines, made safe for a terminal."""
    if as_json:
        print_json(value)
    else:
        click.echo("\n".join(map(escaped, lines)))


def escaped(text: str) -> str:
    if text.isprintable():  # Nearly always, so `sva run` need not compile that module's regexes.
        return text
    from supervisord_agent_client.text import one_line

    return one_line(text)


def report(error: SvaError, as_json: bool) -> None:
    message = " ".join(map(shown, str(error).split(" ")))  # It may quote a URL with a secret.
    if as_json:
        print_json({"error": wire.Failure(error.code, escaped(message), error.job_id, error.key)})
    else:
        tell(message)


def tell(message: str) -> None:
    """Print a message from sva itself. It goes to stderr, since stdout is for the job's output."""
    click.echo(f"sva: {escaped(message)}", err=True)
