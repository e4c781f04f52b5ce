"""The settings file: `$SVA_CONFIG`, else `config.toml` in the XDG configuration folder."""

import difflib
import os
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path

from supervisord_agent_client.errors import Invalid
from supervisord_agent_client.home import xdg_folder
from supervisord_agent_client.units import parse_size

Parser = Callable[[object, str], int]


def _count(least: int) -> Parser:
    def parse(value: object, name: str) -> int:
        if not str(value).strip().isdecimal() or int(str(value)) < least:
            raise Invalid(f"{name} must be a whole number of {least} or more, not {value!r}.")
        return int(str(value))

    return parse


def _output_size(value: object, name: str) -> int:
    size = parse_size(value, name)
    if size < 64 << 10:
        raise Invalid(f'{name} must be "64KiB" or more, not {value!r}. A bare number is bytes.')
    return size


@dataclass(frozen=True)
class Settings:
    max_running: int = field(default=256, metadata={"parse": _count(1)})
    max_queued: int = field(default=10_000, metadata={"parse": _count(0)})
    max_output: int = field(default=256 << 20, metadata={"parse": _output_size})


def load_settings() -> Settings:
    named = os.environ.get("SVA_CONFIG")
    default = xdg_folder("XDG_CONFIG_HOME", ".config") / "config.toml"
    path = Path(os.path.expanduser(named or default))
    try:
        return _interpret(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not named:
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
    parsers: dict[str, Parser] = {each.name: each.metadata["parse"] for each in fields(Settings)}
    for name in table.keys() - parsers.keys():
        close = difflib.get_close_matches(name.lower(), parsers, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(parsers)}."
        raise Invalid(f"unknown setting {name!r}. {hint}")
    return Settings(**{name: parsers[name](value, name) for name, value in table.items()})
