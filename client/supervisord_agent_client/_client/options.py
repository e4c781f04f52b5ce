"""Turning a Python caller's arguments into what a request needs, such as a `wire.JobSpec`."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, get_origin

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
    """The keywords of `start` and `run`, for type checkers. `None` is the same as absent.

    No code reads this. `wire.JobSpec` declares the options, and a test holds the two together.
    """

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
    launcher: Sequence[str] | None
    session: bool | None
    watch_pipelines: bool | None
    strict_after: bool | None
    interrupt_at_timeout: bool | None


_OPTIONS = {
    name: (option.kind, get_origin(plain_type) is list)
    for name, plain_type, option in wire.job_options()
}


def listed(one_or_many: Any) -> list[Any]:
    is_one = isinstance(one_or_many, str | bytes) or not isinstance(one_or_many, Iterable)
    return [one_or_many] if is_one else list(one_or_many)


def listed_ids(one_or_many: str | Iterable[str]) -> list[str]:
    ids = listed(one_or_many)
    if wrong := [type(each).__name__ for each in ids if not isinstance(each, str)]:
        raise Invalid(f"An id must be text, not {wrong[0]}. Give `job.id` or a name.")
    return ids


def parse_wait(wait: Duration | None) -> float | None:
    return None if wait is None or wait == math.inf else parse_duration(wait, "wait")


def describe(command: Command, options: Options, origin: Origin | None = None) -> wire.JobSpec:
    """Fill in what the job inherits from `origin` or this process. The daemon judges the values."""
    if unknown := options.keys() - _OPTIONS.keys():
        raise Invalid(f"Unknown option {min(unknown)!r}. The options are {', '.join(_OPTIONS)}.")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    try:
        fields: dict[str, Any] = {"cwd": _absolute(given.pop("cwd", None), origin)}
        for name, value in given.items():
            kind, takes_many = _OPTIONS[name]
            if takes_many:
                fields[name] = [_parse(each, name, kind, origin) for each in listed(value)]
            else:
                fields[name] = _parse(value, name, kind, origin)
        fields.setdefault("key", wire.new_token())
        if "umask" not in fields:
            fields["umask"] = origin.umask if origin else own_umask()
        if "env" not in fields:
            fields["env"] = origin.env if origin else own_environment()
        if isinstance(command, str | bytes):
            return wire.JobSpec(command=wire.to_os_text(command), **fields)
        return wire.JobSpec(command=[wire.to_os_text(word) for word in command], **fields)
    except (TypeError, ValueError, AttributeError) as error:
        raise Invalid(
            f"The job cannot be described: {error}. Give the command as text or a list of texts, "
            "cwd as a path, and env and labels as mappings of text to text."
        ) from None


def _parse(value: Any, name: str, kind: str | None, origin: Origin | None) -> object:
    match kind:
        case "duration":
            return parse_duration(value, name)
        case "size":
            if (size := parse_size(value, name)) < 1 << 20:
                raise Invalid(
                    f"{name} must be 1M or more, not {size} bytes. Give a unit, as in 512M."
                )
            return size
        case "path":
            if not value:  # Probably an unset shell variable. It would mean the current directory.
                raise Invalid(f"{name} cannot be an empty path. Give a path, or leave it out.")
            return _absolute(value, origin)
        case "variables":
            return encode_environment(value)
        case "labels":
            return dict(value)
    if isinstance(value, float) and not math.isfinite(value):  # JSON would make it null.
        raise Invalid(f"{name} must be a finite number, not {value}. Leave it out for no limit.")
    return value


def _absolute(given: StrPath | bytes | None, origin: Origin | None) -> wire.OsText:
    if origin:
        return wire.to_os_text(origin.absolute(given))
    if given is None:
        return wire.to_os_text(current_directory())
    path = to_path(os.path.expanduser(os.fsdecode(given)))
    return wire.to_os_text(path if path.is_absolute() else current_directory() / path)
