"""Reading a project's Procfile, and its `.env`, whose syntax is Docker Compose's.

An error names the file and the line. No message shows a variable's value: it may be a secret.
"""

import os
import re
import shutil
import subprocess
import sys
from codecs import BOM_UTF8
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from supervisord_agent.rules.dotenv import ENTRY, BadLine, value_of
from supervisord_agent_client import Invalid
from supervisord_agent_client.protocol import wire

from .display.printing import tell

_SERVICE = re.compile(r"([\w.-]{1,100})\s*:\s*(.*)")


@contextmanager
def _at_line(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except BadLine as error:
        raise Invalid(f"{path}, line {number}: {error}. Nothing was started.") from None


def read_procfile(path: Path) -> dict[str, str]:
    """Each service's command, in the file's order."""
    commands: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, _read(path).split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        with _at_line(path, number):
            if not (match := _SERVICE.fullmatch(line)):
                form = "`NAME: COMMAND` on one line, as in `web: npm start`"
                raise BadLine(f"{line[:80]!r} is not a service. Write {form}")
            name, command = match.groups()
            if name in commands:
                raise BadLine(f"there is already a service {name!r}. Rename one")
            if not command or command.startswith("#"):
                raise BadLine(f"{name!r} has no command. Write it after the colon")
            _check_command(os.fsencode(command))
        commands[name] = command
    if not commands:
        raise Invalid(f"{path} has no service. Add a line such as `web: npm start`.")
    return commands


def _check_command(command: bytes) -> None:
    if len(command) > wire.MAX_COMMAND:
        raise BadLine("the command is too long. Save it in a file, and run that")
    if bash := shutil.which("bash"):  # A service with a syntax error would restart for ever.
        checked = subprocess.run([bash, "-n"], input=command, env={}, capture_output=True)
        if checked.returncode:
            said = checked.stderr.decode(errors="replace").partition("\n")[0]
            error = re.sub(r".*?line \d+: ", "", said)
            raise BadLine(f"bash cannot read the command: {error}. Fix it")


def read_env_files(paths: Sequence[Path]) -> dict[str, str]:
    """A later file overrides an earlier one. In a `$NAME`, the environment wins over them all."""
    variables: dict[str, str] = {}
    known = ChainMap(dict(os.environ), variables)
    for path in paths:
        line = 1
        for entry in ENTRY.finditer(_read(path)):
            unset: list[str] = []
            with _at_line(path, line):
                if entry["name"] and (value := value_of(entry, known, unset)) is not None:
                    variables[entry["name"]] = value
                elif entry["bad"]:
                    raise BadLine("this is not NAME=VALUE. Check its `=` and its quotes")
            if unset:
                tell(
                    f"{path}, line {line}: {entry['name']} uses a variable that is not set, which "
                    "counts as empty. To keep a `$` as it is, put the value in single quotes."
                )
            line += entry[0].count("\n")
    return variables


def _read(path: Path) -> str:
    try:
        # As in a shell, the bytes reach the service unchanged, whatever the locale.
        text = path.read_text(sys.getfilesystemencoding(), "surrogateescape")
    except OSError as error:
        raise Invalid(
            f"Cannot read {path.absolute()}: {error.strerror}. Run this in the project's "
            "directory, or name the file with --procfile or --env-file."
        ) from None
    if "\0" in text:
        raise Invalid(f"{path} has NUL bytes, as UTF-16 does. Save it as UTF-8.")
    return text.removeprefix(os.fsdecode(BOM_UTF8))
