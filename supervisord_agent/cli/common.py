"""What the commands share: options, exit codes and ways to print."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import click
import msgspec

from supervisord_agent_client import Client, SvaError, wire
from supervisord_agent_client.units import parse_duration, parse_size

NEVER_STARTED = 66
STILL_GOING = 75
TIMED_OUT = 124
SVA_FAILED = 125
CANCELLED = INTERRUPTED = 130

EXIT_CODES = (
    "Exits with the job's code, or: 124 timed out, 130 cancelled, 75 still going, 66 the key "
    "never started, 125 lost, skipped or an error of sva's own."
)

Command = Callable[..., int | None]


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        if value == "forever" and param is not None and param.name == "wait":
            return math.inf
        return parse_duration(value, param.opts[0] if param else "The time")


class Size(click.ParamType[int]):
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return parse_size(value, param.opts[0] if param else "The size")


def _pairs(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"{value!r} has no '='. Write NAME=VALUE.")
    return dict(value.split("=", 1) for value in values)


def pairs_option(flag: str, name: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag, name, metavar="NAME=VALUE", multiple=True, callback=_pairs, help=help)


def wait_option(default: str, help: str) -> Callable[[Command], Command]:
    return click.option("--wait", type=Duration(), default=default, show_default=True, help=help)


def _note_json(ctx: click.Context, param: click.Parameter, wanted: bool) -> bool:
    ctx.obj["json"] = wanted  # For `program.run`, which reports errors.
    return wanted


json_option = click.option(
    "--json",
    "as_json",
    is_flag=True,
    is_eager=True,
    callback=_note_json,
    help="Print only JSON on stdout.",
)
home_option = click.option(
    "--home", metavar="DIR", help="The daemon's folder. [default: $SVA_HOME]"
)

host_option = click.option(
    "--host", metavar="NAME", help="Use the daemon of this ssh host. [default: $SVA_HOST]"
)
owner_option = click.option(
    "--owner", metavar="NAME", help="Whose jobs and inbox. [default: $SVA_OWNER]"
)
env_option = pairs_option("--env", "extra_env", "Add to the job's environment. Can be repeated.")
grace_option = click.option(
    "--grace",
    type=Duration(),
    default="5s",
    show_default=True,
    help="The time between TERM and KILL.",
)


def with_client(command: Command) -> Command:
    """Adds `--owner`, `--home` and `--host`, and passes their client as the first argument."""

    @owner_option
    @home_option
    @host_option
    @functools.wraps(command)
    def connected(
        owner: str | None, home: str | None, host: str | None, **arguments: object
    ) -> int | None:
        with Client(owner, home=home, host=host) as client:
            return command(client, **arguments)

    return connected


def named_owner() -> str | None:
    """The owner given with `--owner`, for commands that otherwise show everyone's."""
    return click.get_current_context().params["owner"] or None


def hint(command: str, *arguments: str, given: tuple[str, ...] = ("host", "home", "owner")) -> str:
    """A command to suggest, with the flags that the user gave to reach these jobs."""
    import shlex

    context = click.get_current_context(silent=True)
    values = context.params if context else {}
    flags = [word for name in given if values.get(name) for word in (f"--{name}", values[name])]
    return f"`{shlex.join(['sva', command, *flags, *arguments])}`"


def print_bytes(data: bytes, *, to_stderr: bool = False) -> None:
    stream = (sys.stderr if to_stderr else sys.stdout).buffer
    stream.write(data)
    stream.flush()


def print_json(value: object) -> None:
    print_bytes(msgspec.json.encode(value) + b"\n")


def _one_line(text: str) -> str:
    from supervisord_agent_client.text import one_line  # A quiet `sva run` is spared its patterns.

    return one_line(text)


def report(error: SvaError, as_json: bool) -> None:
    if as_json:
        print_json(
            {"error": wire.Failure(error.code, _one_line(str(error)), error.job_id, error.key)}
        )
    else:
        tell(str(error))


def tell(message: str) -> None:
    """A remark of sva's own. It goes to stderr, since stdout is the job's."""
    click.echo(f"sva: {_one_line(message)}", err=True)
