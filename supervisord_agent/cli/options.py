"""The options and argument types that commands share, and how the shell completes them."""

import functools
import math
import re
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

import click

from supervisord_agent_client import Client, Invalid, Job, NotFound, SvaError
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.protocol.records import UNFINISHED_STATES
from supervisord_agent_client.units import parse_duration, parse_size

from .display.printing import escaped, given, tell

Command = Callable[..., int | None]
Decorator = Callable[[Command], Command]

_CALL_TIMEOUT = 2.0
# Bash inserts suggestions unquoted, so a name with other characters could run as shell code.
_PLAIN_WORD = r"\w[\w@%+./-]*"


class Parsed(click.ParamType[float]):
    """A value that `parse` reads. That also gets the flag, for its errors."""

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


def _parse_pairs(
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


pairs_option = functools.partial(repeated_option, metavar="NAME=VALUE", callback=_parse_pairs)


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
host_option = _single_option(
    "--host", metavar="NAME", help="Use this ssh host or nats:// box. [default: $SVA_HOST]"
)
owner_option = _single_option(
    "--owner", metavar="NAME", help="Whose jobs and inbox. [default: $SVA_OWNER]"
)
grace_option = click.option(
    "--grace", type=DURATION, default="5s", help="The time between TERM and KILL."
)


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
        flags = {name: ctx.params.pop(name, None) for name in ("owner", "home", "host")}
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


def _completer(words_of: Callable[[Client], dict[str, str]]) -> Callable[..., list[Any]]:
    """`words_of` returns suggestions and their descriptions. It is asked only if a daemon runs."""

    def complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        words = {}
        flags = {name: ctx.params.get(name) for name in ("owner", "home", "host")}
        with suppress(SvaError), Client(**flags, autostart=False, patience=_CALL_TIMEOUT) as client:
            # Skip remote hosts: ssh could be slow, or ask for a passphrase while the user types.
            if client.host is None and not ctx.params.get("hosts") and client.daemon_listens():
                words = words_of(client)
        return [
            CompletionItem(word, help=escaped(description[:60]))
            for word, description in words.items()
            if word.startswith(typed) and re.fullmatch(_PLAIN_WORD, word)
        ]

    return complete


@_completer
def job_ids(client: Client) -> dict[str, str]:
    newest = client.list(all_owners=True)
    unfinished = client.list(UNFINISHED_STATES, all_owners=True)
    words: dict[str, str] = {}
    for job in newest + unfinished:
        own_name = job.name if job.owner == client.owner else None
        for word in filter(None, (own_name, job.id)):
            words.setdefault(word, f"{job.state}: {job.command}")
    return words


@_completer
def queue_names(client: Client) -> dict[str, str]:
    return {queue.name: f"{queue.queued} queued" for queue in client.queues()}


@_completer
def schedule_names(client: Client) -> dict[str, str]:
    return {each.name: f"{each.cron}: {each.command}" for each in client.schedules()}


paths = click.Path().shell_complete  # The shell itself completes file names.
id_argument = click.argument("id", type=JobId(), shell_complete=job_ids)

_PAIRS = {"metavar": "NAME=VALUE", "multiple": True, "callback": _parse_pairs}
# Arguments of `click.option`, by the option's kind or else its type.
_SETTINGS: dict[object, dict[str, Any]] = {
    "duration": {"type": DURATION},
    "size": {"type": Parsed("size", parse_size)},
    "path": {"metavar": "PATH", "shell_complete": paths},
    "job": {"metavar": "ID", "type": JobId(), "shell_complete": job_ids},
    "queue": {"metavar": "NAME", "shell_complete": queue_names},
    "variables": _PAIRS,
    "labels": _PAIRS,
    bool: {"is_flag": True},
    int: {"metavar": "N", "type": int},
    float: {"type": float},
}


def job_arguments(*, for_schedule: bool = False) -> Decorator:
    """The command, and the flags that describe its job. They come from `wire.JobSpec`."""
    command = click.argument(
        "command", nargs=-1, required=True, callback=_script_or_argv, shell_complete=paths
    )
    flags = []
    for name, plain_type, option in wire.job_options():
        # A schedule gives its jobs their keys and names.
        if option.help is None or (for_schedule and name in ("key", "name")):
            continue
        settings = _SETTINGS.get(option.kind or plain_type, {}).copy()
        if option.metavar:
            settings["metavar"] = option.metavar
        if get_origin(plain_type) is Literal:
            settings["type"] = click.Choice(sorted(get_args(plain_type)))
        elif get_origin(plain_type) is list:
            settings["multiple"] = True
        settings["help"] = option.help + (" Can be repeated." if "multiple" in settings else "")
        settings["hidden"] = for_schedule and not option.in_schedules  # The daemon says why not.
        flags.append(click.option(option.flag or f"--{name.replace('_', '-')}", name, **settings))
    return combined(command, *flags)


def _script_or_argv(
    ctx: click.Context, param: click.Parameter, words: tuple[str, ...]
) -> str | bytes | list[str]:
    if ctx.resilient_parsing:  # Completion must not read stdin or print.
        return list(words)
    if words == ("-",):
        return sys.stdin.buffer.read()
    if len(words) > 1 and (variable := re.match(r"[A-Za-z_]\w*=", words[0])):
        tell(
            f"several arguments are an exact argv, so {variable[0]}... is taken for a program. "
            f"To set a variable, give --env {variable[0]}VALUE, or quote the whole command."
        )
    return words[0] if len(words) == 1 else list(words)
