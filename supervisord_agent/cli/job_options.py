"""The arguments that describe a job. The flags are built from `wire.JobSpec`, so both agree."""

import re
import sys
from collections.abc import Container
from typing import Any

import click
from msgspec import inspect

from supervisord_agent_client.protocol import wire

from .completion import job_ids, paths, queue_names
from .display.printing import tell
from .options import Decorator, Duration, JobId, Size, combined, env_option, pairs_option

# As with `env` and `timeout`, flags after the command's first word belong to the command.
TAKES_A_COMMAND = {"allow_interspersed_args": False}

_UNITS = {"duration": Duration(), "size": Size()}
_FLAG_OVERRIDES: dict[str, dict[str, Any]] = {
    "after": {"metavar": "ID", "type": JobId(), "shell_complete": job_ids},
    "after_any": {"metavar": "ID", "type": JobId(), "shell_complete": job_ids},
    "artifacts": {"metavar": "GLOB"},
    "cpu": {"metavar": "CORES"},
    "cwd": {"metavar": "DIR", "shell_complete": paths},
    "queue": {"metavar": "NAME", "shell_complete": queue_names},
    "ready_http": {"metavar": "URL"},
    "ready_log": {"metavar": "RE"},
    "workspace": {"metavar": "DIR", "shell_complete": paths},
    "writable": {"metavar": "PATH", "shell_complete": paths},
}


def job_arguments(without: Container[str] = (), hidden: Container[str] = ()) -> Decorator:
    spec = inspect.type_info(wire.JobSpec)
    assert isinstance(spec, inspect.StructType)
    return combined(
        click.argument(
            "command", nargs=-1, required=True, callback=_script_or_argv, shell_complete=paths
        ),
        *(
            click.option(
                f"--{field.name.replace('_', '-')}",
                hidden=field.name in hidden,
                **_flag_settings(field.type) | _FLAG_OVERRIDES.get(field.name, {}),
            )
            for field in spec.fields
            if isinstance(field.type, inspect.Metadata) and field.name not in without
        ),
        env_option,
        pairs_option("--label", "labels", "Attach a label. Can be repeated."),
    )


def _flag_settings(described: inspect.Metadata) -> dict[str, Any]:
    help = (described.extra_json_schema or {})["description"]
    if unit := (described.extra or {}).get("unit"):
        return {"help": help, "type": _UNITS[unit]}
    kind = described.type
    match kind.types[0] if isinstance(kind, inspect.UnionType) else kind:
        case inspect.BoolType():
            return {"help": help, "is_flag": True}
        case inspect.IntType():
            return {"help": help, "type": int, "metavar": "N"}
        case inspect.FloatType():
            return {"help": help, "type": float}
        case inspect.LiteralType(values=values):
            return {"help": help, "type": click.Choice(values)}
        case inspect.ListType():
            return {"help": f"{help} Can be repeated.", "multiple": True}
    return {"help": help}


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
