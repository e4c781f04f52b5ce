"""Turning a Python caller's arguments into a `wire.JobSpec`."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from ..home import StrPath, to_path
from ..protocol import wire
from ..protocol.errors import Invalid
from ..protocol.records import RestartPolicy, SandboxMode, Stderr
from ..units import Duration, parse_duration, parse_size
from .origin import Origin, current_directory, encode_environment, own_environment, own_umask

Command = str | bytes | Sequence[StrPath | bytes]


class SandboxOptions(TypedDict, total=False):
    sandbox: SandboxMode | None
    workspace: StrPath | bytes | None
    writable: StrPath | Sequence[StrPath] | None


class Options(SandboxOptions, total=False):
    """The keywords of `start` and `run`, for type checkers. `None` is the same as absent."""

    key: str | None
    name: str | None
    labels: Mapping[str, str] | None
    cwd: StrPath | bytes | None
    env: Mapping[str, str] | None
    extra_env: Mapping[str, str] | None
    umask: int | None
    timeout: Duration | None
    unique: bool | None
    stderr: Stderr | None
    service: bool | None
    restart: RestartPolicy | None
    ready_log: str | None
    ready_port: int | None
    ready_http: str | None
    stdin: bool | None
    pty: bool | None
    queue: str | None
    priority: int | None
    after: str | Sequence[str] | None
    after_any: str | Sequence[str] | None
    retries: int | None
    retry_delay: Duration | None
    delay: Duration | None
    memory: int | str | None
    cpu: float | None
    max_processes: int | None
    artifacts: str | Sequence[str] | None
    session: bool | None
    watch_pipelines: bool | None


def _finite(value: object, name: str) -> object:
    if isinstance(value, float) and not math.isfinite(value):  # JSON would make it null.
        raise Invalid(f"{name} must be a finite number, not {value}. Leave it out for no limit.")
    return value


def listed_paths(given: StrPath | Sequence[StrPath]) -> list[StrPath]:
    return [given] if isinstance(given, str | bytes | os.PathLike) else list(given)


def _memory(value: object, name: str) -> int:
    if (size := parse_size(value, name)) < 1 << 20:
        raise Invalid(f"{name} must be 1M or more, not {size} bytes. Give a unit, as in 512M.")
    return size


def _one_or_many(given: object, name: str) -> object:
    if isinstance(given, tuple):  # An empty list is not sent, so older daemons accept the job.
        return list(given)
    return [given] if isinstance(given, str) else given


_PARSERS: dict[str, Callable[[object, str], object]] = {
    "timeout": parse_duration,
    "retry_delay": parse_duration,
    "delay": parse_duration,
    "memory": _memory,
    "cpu": _finite,
    "after": _one_or_many,
    "after_any": _one_or_many,
    "artifacts": _one_or_many,
}


def describe(command: Command, options: Options, origin: Origin | None = None) -> wire.JobSpec:
    """Fill in what the job inherits from `origin` or this process. The daemon judges the values."""
    if unknown := options.keys() - Options.__optional_keys__:
        known = ", ".join(Options.__annotations__)
        raise Invalid(f"Unknown option {min(unknown)!r}. The options are {known}.")
    fields: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    fields.setdefault("key", wire.new_token())
    if "umask" not in fields:
        fields["umask"] = origin.umask if origin else own_umask()
    for name in fields.keys() & _PARSERS.keys():
        fields[name] = _PARSERS[name](fields[name], name)
    try:
        if "labels" in fields:
            fields["labels"] = dict(fields["labels"])
        absolute = origin.absolute if origin else _absolute
        fields["cwd"] = wire.to_os_text(absolute(fields.get("cwd")))
        if "workspace" in fields:
            fields["workspace"] = wire.to_os_text(absolute(_not_empty(fields["workspace"])))
        if "writable" in fields:
            paths = map(_not_empty, listed_paths(fields["writable"]))
            fields["writable"] = [wire.to_os_text(absolute(path)) for path in paths]
        if "env" in fields:
            fields["env"] = encode_environment(fields["env"])
        else:
            fields["env"] = origin.env if origin else own_environment()
        if "extra_env" in fields:
            fields["extra_env"] = encode_environment(fields["extra_env"])
        if isinstance(command, str | bytes):
            return wire.JobSpec(command=wire.to_os_text(command), **fields)
        return wire.JobSpec(command=[wire.to_os_text(word) for word in command], **fields)
    except (TypeError, ValueError, AttributeError) as error:
        raise Invalid(
            f"The job cannot be described: {error}. Give the command as text or a list of texts, "
            "cwd as a path, and env and labels as mappings of text to text."
        ) from None


def _not_empty(path: StrPath) -> StrPath:
    if not path:  # Probably an unset shell variable, and it would mean the current directory.
        raise Invalid("A sandbox cannot write to an empty path. Give a path, or leave it out.")
    return path


def _absolute(directory: StrPath | bytes | None) -> StrPath:
    if directory is None:
        return current_directory()
    path = to_path(os.path.expanduser(os.fsdecode(directory)))
    return path if path.is_absolute() else current_directory() / path
