"""The arguments of `run` and `start`. The flags come from the wire type, so they cannot drift."""

import sys
from typing import Any

import click
from msgspec import inspect

from supervisord_agent_client import wire

from .common import Command, Duration, pairs_option


def job_arguments(command: Command) -> Command:
    spec = inspect.type_info(wire.JobSpec)
    assert isinstance(spec, inspect.StructType)
    decorators = [
        click.argument("command", nargs=-1, required=True, callback=_script_or_argv),
        *(
            click.option(f"--{field.name.replace('_', '-')}", **_flag_settings(field.type))
            for field in spec.fields
            if isinstance(field.type, inspect.Metadata)
        ),
        pairs_option("--env", "extra_env", "Add to the job's environment. Can be repeated."),
        pairs_option("--label", "labels", "Attach a label. Can be repeated."),
    ]
    for decorate in reversed(decorators):
        command = decorate(command)
    return command


def _flag_settings(described: inspect.Metadata) -> dict[str, Any]:
    settings: dict[str, Any] = {"help": (described.extra_json_schema or {})["description"]}
    kind = described.type
    match kind.types[0] if isinstance(kind, inspect.UnionType) else kind:
        case inspect.BoolType():
            settings["is_flag"] = True
        case inspect.FloatType():
            settings["type"] = Duration()
        case inspect.LiteralType(values=values):
            settings["type"] = click.Choice(values)
    return settings


def _script_or_argv(
    ctx: click.Context, param: click.Parameter, words: tuple[str, ...]
) -> str | bytes | list[str]:
    if words == ("-",):
        return sys.stdin.buffer.read()
    return words[0] if len(words) == 1 else list(words)
