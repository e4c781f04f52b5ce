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
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from supervisord_agent_client import Invalid
from supervisord_agent_client.protocol import wire

from .display.printing import tell

_SERVICE = re.compile(r"([\w.-]{1,100})\s*:\s*(.*)")

_ENTRY = re.compile(
    r"""
    (?:\s|\#.*)++
    | (?:export[^\S\n]+)? (?P<name>[\w.\[\]-]+) [^\S\n]*+
      (?: $ | [=:] [^\S\n]*+
          (?: '(?P<single>(?:[^'\\]|\\[\s\S])*+)'
            | "(?P<double>(?:[^"\\]|\\[\s\S])*+)"
            | (?!['"])(?P<bare>.*) ) )
    | (?P<bad> . )
    """,
    re.VERBOSE | re.MULTILINE,
)
_ESCAPE = re.compile(r"\\(0[0-3][0-7]{2}|.)")
_ESCAPED = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True)) | {"$": "$$"}
_REFERENCE = re.compile(r"\$(?:\$|(?P<name>[A-Za-z_]\w*)|(?P<brace>\{))", re.ASCII)
_IN_BRACES = re.compile(r"([A-Za-z_]\w*)(?:(:?)([-+?])(.*))?", re.ASCII)
# Compose does not count a brace that directly follows an opening one.
_BRACE = re.compile(r"\{.?|\}|\n")


class _BadLine(Exception):
    """`_at_line` adds the file and the line to its message."""


@contextmanager
def _at_line(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except _BadLine as error:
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
                raise _BadLine(f"{line[:80]!r} is not a service. Write {form}")
            name, command = match.groups()
            if name in commands:
                raise _BadLine(f"there is already a service {name!r}. Rename one")
            if not command or command.startswith("#"):
                raise _BadLine(f"{name!r} has no command. Write it after the colon")
            _check_command(os.fsencode(command))
        commands[name] = command
    if not commands:
        raise Invalid(f"{path} has no service. Add a line such as `web: npm start`.")
    return commands


def _check_command(command: bytes) -> None:
    if len(command) > wire.MAX_COMMAND:
        raise _BadLine("the command is too long. Save it in a file, and run that")
    if bash := shutil.which("bash"):  # A service with a syntax error would restart for ever.
        checked = subprocess.run([bash, "-n"], input=command, env={}, capture_output=True)
        if checked.returncode:
            said = checked.stderr.decode(errors="replace").partition("\n")[0]
            error = re.sub(r".*?line \d+: ", "", said)
            raise _BadLine(f"bash cannot read the command: {error}. Fix it")


def read_env_files(paths: Sequence[Path]) -> dict[str, str]:
    """A later file overrides an earlier one. In a `$NAME`, the environment wins over them all."""
    variables: dict[str, str] = {}
    known = ChainMap(dict(os.environ), variables)
    for path in paths:
        line = 1
        for entry in _ENTRY.finditer(_read(path)):
            unset: list[str] = []
            with _at_line(path, line):
                if entry["name"] and (value := _value(entry, known, unset)) is not None:
                    variables[entry["name"]] = value
                elif entry["bad"]:
                    raise _BadLine("this is not NAME=VALUE. Check its `=` and its quotes")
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


def _value(entry: re.Match[str], known: Mapping[str, str], unset: list[str]) -> str | None:
    if entry["single"] is not None:
        return re.sub(r"\\(')|(\\.)", r"\1\2", entry["single"])
    if entry["double"] is not None:
        return _expand(_ESCAPE.sub(_unescape, entry["double"]), known, unset)
    if entry["bare"] is not None:
        return _expand(entry["bare"].partition(" #")[0].rstrip(), known, unset)
    return known.get(entry["name"])


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code, 8)) if len(code) > 1 else _ESCAPED.get(code, escape[0])


def _expand(text: str, known: Mapping[str, str], unset: list[str]) -> str:
    parts, position = [], 0
    while reference := _REFERENCE.search(text, position):
        parts.append(text[position : reference.start()])
        position, inside = reference.end(), reference["name"]
        if reference["brace"]:
            end = _closing_brace(text, reference.start("brace"))
            position, inside = end + 1, text[position:end]
        parts.append("$" if inside is None else _look_up(inside, known, unset))
    return "".join(parts) + text[position:]


def _closing_brace(text: str, opening: int) -> int:
    """The one that balances it, or else the last one on its line."""
    depth, line_end = 0, len(text)
    for brace in _BRACE.finditer(text, opening):
        if brace[0] == "\n":
            line_end = brace.start()
            break
        depth += -1 if brace[0] == "}" else 1
        if depth == 0:
            return brace.start()
    if (last := text.rfind("}", opening, line_end)) < 0:
        raise _BadLine("a `${` is not closed. Add the `}`, or put the value in single quotes")
    return last


def _look_up(reference: str, known: Mapping[str, str], unset: list[str]) -> str:
    if not (match := _IN_BRACES.fullmatch(reference)):
        raise _BadLine(
            "a `${...}` is not valid. Write ${NAME} or ${NAME:-default}, or put the value in "
            "single quotes"
        )
    name, colon, operator, word = match.groups()
    value = known.get(name, "")
    is_set = bool(value) if colon else name in known
    if operator == "+":
        return _expand(word, known, unset) if is_set else ""
    if is_set:
        return value
    if operator == "-":
        return _expand(word, known, unset)
    if operator == "?":
        raise _BadLine(f"it requires a value for {name}. Set that variable")
    unset.append(name)
    return ""
