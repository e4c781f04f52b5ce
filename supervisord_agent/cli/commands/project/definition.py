"""Reading a project's Procfile and `.env`. An error names the file and the line."""

import os
import re
import shutil
import subprocess
import sys
from codecs import BOM_UTF8
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from supervisord_agent.cli.display.printing import tell
from supervisord_agent_client import Invalid
from supervisord_agent_client.protocol import wire

from . import env_file

_SERVICE = re.compile(r"([\w.-]{1,100})\s*:\s*(.*)")


def read_procfile(path: Path) -> dict[str, str]:
    """Each service's command, in the file's order."""
    commands: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, _read(path).split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        if not (match := _SERVICE.fullmatch(line)):
            raise _bad_line(
                path,
                number,
                f"{line[:80]!r} is not a service. Write `NAME: COMMAND` on one line, as in "
                "`web: npm start`",
            )
        name, command = match.groups()
        if name in commands:
            raise _bad_line(path, number, f"there is already a service {name!r}. Rename one")
        if not command or command.startswith("#"):
            raise _bad_line(path, number, f"{name!r} has no command. Write it after the colon")
        if len(os.fsencode(command)) > wire.MAX_COMMAND:
            raise _bad_line(
                path, number, "the command is too long. Save it in a file, and run that"
            )
        if error := _syntax_error(command):
            raise _bad_line(path, number, f"bash cannot read the command: {error}. Fix it")
        commands[name] = command
    if not commands:
        raise Invalid(f"{path} has no service. Add a line such as `web: npm start`.")
    return commands


def _syntax_error(command: str) -> str:
    """What bash says is wrong, if anything. Such a service would restart for ever."""
    if (bash := shutil.which("bash")) is None:
        return ""
    checked = subprocess.run([bash, "-n"], input=os.fsencode(command), env={}, capture_output=True)
    if checked.returncode == 0:
        return ""
    return re.sub(r".*?line \d+: ", "", checked.stderr.decode(errors="replace").partition("\n")[0])


def read_env_files(paths: Sequence[Path]) -> dict[str, str]:
    """A later file overrides an earlier one, and can use its variables."""
    variables: dict[str, str] = {}
    for path in paths:
        try:
            env_file.parse(_read(path), variables, partial(_warn_of_unset, path))
        except env_file.BadEntry as error:
            raise _bad_line(path, error.line, str(error)) from None
    return variables


def _warn_of_unset(path: Path, number: int, name: str) -> None:
    tell(
        f"{path}, line {number}: {name} uses a variable that is not set, which counts as empty. "
        "To keep a `$` as it is, put the value in single quotes."
    )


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


def _bad_line(path: Path, number: int, problem: str) -> Invalid:
    return Invalid(f"{path}, line {number}: {problem}. Nothing was started.")
