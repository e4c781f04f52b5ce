"""The options and argument types that commands share."""

import functools
import math
from collections.abc import Callable
from typing import Any, get_args

import click

from supervisord_agent_client import Client, Invalid, Job, NotFound
from supervisord_agent_client.units import parse_duration

from .display.printing import tell

Command = Callable[..., int | None]
Decorator = Callable[[Command], Command]


class Parsed(click.ParamType[float]):
    """A value that `parse` reads. That also gets the flag, for its errors."""

    def __init__(self, name: str, parse: Callable[[str, str], float]) -> None:
        self.name, self._parse = name, parse

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        return self._parse(value, param.opts[0] if param else self.name)


def _parse_duration(given: str, flag: str) -> float:
    return math.inf if (flag, given) == ("--wait", "forever") else parse_duration(given, flag)


DURATION = Parsed("duration", _parse_duration)


class JobId(click.types.StringParamType):
    """An argument that names a job. `with_client` expands its short forms."""


def find_job(client: Client, typed: str) -> Job:
    job = client.find(typed)
    if typed != job.id and job.owner != client.owner:
        tell(f"{typed} is job {job.id} of owner {job.owner!r}.")
    return job


def _expanded(client: Client, typed: str) -> str:
    """The whole id, or the name of one of our jobs. An unknown job is left to the command."""
    try:
        job = find_job(client, typed)
    except NotFound:
        return typed
    return typed if (client.owner, typed) == (job.owner, job.name) else job.id


def parse_pairs(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"{value!r} has no '='. Write NAME=VALUE.")
    return dict(value.split("=", 1) for value in values)


def combined(*decorators: Decorator) -> Decorator:
    """One decorator that acts like these, written one above the other."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def choices_option(flag: str, name: str, literal: object, help: str) -> Decorator:
    """A flag that can be repeated, and takes the values of a `Literal` type."""
    values = get_args(literal)
    return click.option(
        flag,
        name,
        type=click.Choice(values),
        multiple=True,
        metavar=flag.removeprefix("--").upper(),
        help=f"{help}: {', '.join(values)}. Can be repeated.",
    )


def pairs_option(flag: str, name: str, help: str) -> Decorator:
    return click.option(
        flag, name, metavar="NAME=VALUE", multiple=True, callback=parse_pairs, help=help
    )


def wait_option(default: str, help: str) -> Decorator:
    return click.option("--wait", type=DURATION, default=default, show_default=True, help=help)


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


def _only_one(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> str | None:
    if len(set(values)) > 1:
        raise click.UsageError(f"This command takes one {param.opts[0]}. Run it once for each.")
    return values[0] if values else None


# Click would keep the last of several values, and drop the others in silence.
_single_option = functools.partial(click.option, multiple=True, callback=_only_one)

home_option = _single_option(
    "--home", metavar="DIR", help="The daemon's folder. [default: $SVA_HOME]"
)
host_option = _single_option(
    "--host", metavar="NAME", help="Use this ssh host or nats:// box. [default: $SVA_HOST]"
)
owner_option = _single_option(
    "--owner", metavar="NAME", help="Whose jobs and inbox. [default: $SVA_OWNER]"
)
grace_option = click.option(
    "--grace",
    type=DURATION,
    default="5s",
    show_default=True,
    help="The time between TERM and KILL.",
)


def with_client(command: Command) -> Command:
    """Adds `--owner`, `--home` and `--host`, and passes a `Client` as the first argument."""

    @owner_option
    @home_option
    @host_option
    @functools.wraps(command)
    def connected(
        owner: str | None, home: str | None, host: str | None, **arguments: Any
    ) -> int | None:
        with Client(owner, home=home, host=host) as client:
            for param in click.get_current_context().command.params:
                if isinstance(param.type, JobId) and (typed := arguments[param.name]):
                    arguments[param.name] = (
                        _expanded(client, typed)
                        if isinstance(typed, str)
                        else tuple(_expanded(client, each) for each in typed)
                    )
            return command(client, **arguments)

    return connected


with_client_and_json = combined(json_option, with_client)


def check_exec(command: str) -> None:
    """Refuse an `--exec` that could not run."""
    import shutil  # Imported late, because it loads three compressors.

    if not command.strip():
        raise Invalid("--exec is empty. Give a command, or leave it out.")
    if shutil.which("bash") is None:
        raise Invalid("--exec runs its command in bash, which is not on the PATH. Install bash.")


def named_owner() -> str | None:
    """The owner given with `--owner`, for commands that otherwise cover all owners."""
    return click.get_current_context().params["owner"] or None


class ListByDefault(click.Group):
    """A group that runs its `list` command when none is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        bare = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        if bare and not ctx.resilient_parsing:
            args = ["list", *args]
        return super().parse_args(ctx, args)
