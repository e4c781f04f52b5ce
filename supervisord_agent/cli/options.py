"""The options and argument types that commands share."""

import functools
import math
from collections.abc import Callable, Collection
from typing import Any, get_args

import click

from supervisord_agent_client import Client, Invalid, Job, NotFound
from supervisord_agent_client.units import parse_duration

from .completion import job_ids
from .display.printing import given, tell

Command = Callable[..., int | None]
Decorator = Callable[[Command], Command]


class Parsed(click.ParamType[float]):
    """A value that `parse` reads. `parse` also gets the flag's name, to use in its errors."""

    def __init__(self, name: str, parse: Callable[[str, str], float]) -> None:
        self.name, self._parse = name, parse

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        return self._parse(value, param.opts[0] if param else self.name)


def _parse_duration(typed: str, flag: str) -> float:
    return math.inf if (flag, typed) == ("--wait", "forever") else parse_duration(typed, flag)


DURATION = Parsed("duration", _parse_duration)


class JobId(click.types.StringParamType):
    """An argument that names a job. `WithClient` expands its short forms."""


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


def repeated_option(flag: str, name: str, help: str, **settings: Any) -> Decorator:
    settings.setdefault("metavar", "NAME")
    return click.option(flag, name, multiple=True, help=f"{help} Can be repeated.", **settings)


def choices_option(flag: str, name: str, literal: object, help: str) -> Decorator:
    """A flag that can be repeated, and takes the values of a `Literal` type."""
    values, metavar = get_args(literal), flag.removeprefix("--").upper()
    help = f"{help}: {', '.join(values)}."
    return repeated_option(flag, name, help, type=click.Choice(values), metavar=metavar)


pairs_option = functools.partial(repeated_option, metavar="NAME=VALUE", callback=parse_pairs)


def wait_option(default: str, help: str) -> Decorator:
    return click.option("--wait", type=DURATION, default=default, help=help)


def _note(ctx: click.Context, param: click.Parameter, value: object) -> object:
    setattr(given, param.name, value)
    return value


def _only_one(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> object:
    if len(set(values)) > 1:
        raise click.UsageError(f"This command takes one {param.opts[0]}. Run it once for each.")
    return _note(ctx, param, values[0] if values else None)


# Click would keep the last of several values, and drop the others in silence.
_single_option = functools.partial(click.option, multiple=True, callback=_only_one)

json_option = click.option(
    "--json",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_note,
    help="Print only JSON on stdout.",
)
home_option = _single_option(
    "--home", metavar="DIR", help="The daemon's folder. [default: $SVA_HOME]"
)
host_option = combined(
    _single_option(
        "--host", metavar="NAME", help="Use this ssh host or nats:// box. [default: $SVA_HOST]"
    ),
    _single_option(
        "--via",
        metavar="CMD",
        help="Reach a box through a command, like 'docker exec -i box'. [default: $SVA_VIA]",
    ),
)
owner_option = _single_option(
    "--owner", metavar="NAME", help="Whose jobs and inbox. [default: $SVA_OWNER]"
)
grace_option = click.option(
    "--grace", type=DURATION, default="5s", help="The time between TERM and KILL."
)
reason_option = click.option("--reason", help="Say why. The job's result has this for its owner.")
id_argument = click.argument("id", type=JobId(), shell_complete=job_ids)


class WithClient(click.Command):
    """A command that gets a `client`. It has the shared flags, except those in `without`."""

    def __init__(
        self, without: Collection[object] = (), autostart: bool = True, **settings: Any
    ) -> None:
        super().__init__(**settings)
        self._autostart = autostart
        for add_option in (json_option, owner_option, home_option, host_option):
            if add_option not in without:
                add_option(self)

    def invoke(self, ctx: click.Context) -> Any:
        flags = {name: ctx.params.pop(name, None) for name in ("owner", "home", "host", "via")}
        with Client(**flags, autostart=self._autostart) as client:
            for param in self.params:
                if isinstance(param.type, JobId) and (typed := ctx.params[param.name]):
                    ctx.params[param.name] = (
                        _expanded(client, typed)
                        if isinstance(typed, str)
                        else tuple(_expanded(client, each) for each in typed)
                    )
            ctx.params["client"] = client
            return super().invoke(ctx)


def check_exec(command: str) -> None:
    """Refuse an `--exec` that could not run."""
    import shutil  # Imported late, because it loads three compressors.

    if not command.strip():
        raise Invalid("--exec is empty. Give a command, or leave it out.")
    if shutil.which("bash") is None:
        raise Invalid("--exec runs its command in bash, which is not on the PATH. Install bash.")


class ListByDefault(click.Group):
    """A group that runs its `list` command when none is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        bare = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        if bare and not ctx.resilient_parsing:
            args = ["list", *args]
        return super().parse_args(ctx, args)
