"""The arguments that describe a job. The flags are built from `wire.JobSpec`, so both agree."""

import re
import sys
from typing import Any, Literal, get_args, get_origin

import click

from supervisord_agent_client.protocol import wire
from supervisord_agent_client.units import parse_size

from .completion import job_ids, paths, queue_names
from .display.printing import tell
from .options import DURATION, Decorator, JobId, Parsed, combined, parse_pairs

_PAIRS = {"metavar": "NAME=VALUE", "multiple": True, "callback": parse_pairs}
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
