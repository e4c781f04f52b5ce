"""The settings file: `$SVA_CONFIG`, else `config.toml` in the XDG configuration folder."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, get_args

from supervisord_agent_client.home import xdg_folder
from supervisord_agent_client.protocol.errors import Invalid
from supervisord_agent_client.units import parse_duration, parse_size

Parser = Callable[[object, str], float]

_SWITCH = {"true": True, "on": True, "yes": True, "1": True}
_SWITCH |= {"false": False, "off": False, "no": False, "0": False}


def _count(least: int) -> Callable[[object, str], int]:
    def parse(value: object, name: str) -> int:
        if not str(value).strip().isdecimal() or int(str(value)) < least:
            raise Invalid(f"{name} must be a whole number of {least} or more, not {value!r}.")
        return int(str(value))

    return parse


def _at_least(least: str, read: Parser, bare_unit: str) -> Parser:
    def parse(value: object, name: str) -> float:
        if (amount := read(value, name)) < read(least, name):
            raise Invalid(
                f'{name} must be "{least}" or more, not {value!r}. A bare number is {bare_unit}.'
            )
        return amount

    return parse


def parse_retention(value: object, name: str) -> float:
    # Require a unit. `retention = 7` means days in other tools, and as seconds would delete logs.
    if not any(character.isalpha() for character in str(value)):
        raise Invalid(f'{name} needs a unit, which {value!r} lacks. Write it like "7d" or "12h".')
    if re.search(r"\d\s*M\b", str(value)):
        raise Invalid(f'{name} {value!r} could be months or minutes. Write "180d" or "6min".')
    return parse_duration(value, name)


def _switch(value: object, name: str) -> bool:
    if (on := _SWITCH.get(str(value).strip().lower())) is None:
        raise Invalid(f"{name} must be true or false, not {value!r}.")
    return on


def _queues(value: object, name: str) -> dict[str, int]:
    form = "Write [queues.NAME] on one line, and slots = N on the next."
    if not isinstance(value, dict):
        raise Invalid(f"{name} must be a table. {form}")
    for queue, table in value.items():
        if not isinstance(table, dict) or "slots" not in table:
            raise Invalid(f"the queue {queue!r} has no slots. {form}")
        if not queue or not queue.isprintable() or len(queue) > 256:
            raise Invalid(f"the queue {queue!r} needs a printable name of up to 256 characters.")
        if unknown := table.keys() - {"slots"}:
            key = min(unknown)
            raise Invalid(
                f"{key!r} is no setting of the queue {queue!r}. Move it above the first [table]."
            )
    return {queue: _count(1)(table["slots"], f"slots of {queue}") for queue, table in value.items()}


@dataclass(frozen=True)
class Settings:
    """Each field is annotated with the function that parses its value in the file."""

    max_running: Annotated[int, _count(1)] = 256
    max_queued: Annotated[int, _count(0)] = 10_000
    max_output: Annotated[int, _at_least("64KiB", parse_size, "bytes")] = 256 << 20
    retention: Annotated[float, parse_retention] = 7 * 86400.0
    max_disk: Annotated[int, _at_least("1MiB", parse_size, "bytes")] = 10 << 30
    idle_grace: Annotated[float, parse_duration] = 60.0
    allow_sandboxed_callers: Annotated[bool, _switch] = False
    guard: Annotated[bool, _switch] = True
    mask_secrets: Annotated[bool, _switch] = True
    shell_wait: Annotated[float, parse_duration] = 10.0
    shell_timeout: Annotated[float, _at_least("1s", parse_duration, "seconds")] = 7200.0
    queues: Annotated[dict[str, int], _queues] = field(default_factory=dict)
    """The number of slots of each queue, by its name."""


def settings_file() -> Path:
    default = xdg_folder("XDG_CONFIG_HOME", ".config") / "config.toml"
    return Path(os.path.expanduser(os.environ.get("SVA_CONFIG") or default))


def load_settings() -> Settings:
    path = settings_file()
    try:
        return _interpret(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not os.environ.get("SVA_CONFIG"):
            return Settings()
        raise Invalid(
            f"Cannot read the settings in {path}: {error.strerror}. Fix the file or SVA_CONFIG."
        ) from None
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Invalid(
            f'{path} is not valid TOML: {error}. Write lines like max_output = "256MiB", '
            "with quotes around all but plain numbers."
        ) from None
    except Invalid as error:
        raise Invalid(f"In {path}: {error}") from None


def _interpret(table: dict[str, object]) -> Settings:
    parsers = {each.name: get_args(each.type)[1] for each in fields(Settings)}
    if unknown := table.keys() - parsers.keys():
        name = min(unknown)
        close = difflib.get_close_matches(name.lower(), parsers, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(parsers)}."
        raise Invalid(f"unknown setting {name!r}. {hint}")
    return Settings(**{name: parsers[name](value, name) for name, value in table.items()})
