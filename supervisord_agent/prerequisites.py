"""The bash, SQLite and systemd that this machine has, and the oldest of each that sva can use.

A process asks each program once, and only if it needs that program.
"""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from supervisord_agent_client import Unavailable

OLDEST = {
    "bash": "4.4",
    "SQLite": "3.26",
    "systemd": "242",  # For the prefix `:` of ExecStart=, which keeps a `$` as it is.
}
_FIXES = {
    "bash": "Install a newer one, such as conda-forge's, and put it first on PATH.",
    "SQLite": "Use a Python that brings its own: in sva's clone, run "
    "`uv tool install --force --managed-python '.[all]'`.",
    "systemd": "Upgrade the system.",
}


class Found(NamedTuple):
    name: str
    path: str
    version: str
    """Empty if the program is missing, or does not say."""

    def __str__(self) -> str:
        return (
            f"Found {self.name} {self.version} ({self.path}), "
            f"and sva needs {OLDEST[self.name]} or newer."
        )

    @property
    def is_too_old(self) -> bool:
        return bool(self.version) and _numbers(self.version) < _numbers(OLDEST[self.name])

    @property
    def fix(self) -> str:
        return _FIXES[self.name]

    def require(self) -> None:
        if self.is_too_old:
            raise Unavailable(f"{self} {self.fix}")


@cache
def bash() -> Found:
    """The system's if it will do, so that it does not depend on who started the daemon."""
    system = _ask("bash", shutil.which("bash", path=os.defpath) or "/bin/bash")
    if (system.is_too_old or not system.version) and (on_path := shutil.which("bash")):
        return _ask("bash", on_path)
    return system


def sqlite() -> Found:
    return Found("SQLite", sys.executable, sqlite3.sqlite_version)


@cache
def systemd() -> Found:
    """`--version` does not contact the manager, so it answers even if that is stuck."""
    return _ask("systemd", shutil.which("systemctl") or "/bin/systemctl")


def _ask(name: str, path: str) -> Found:
    said = ""
    with suppress(OSError):
        said = subprocess.run([path, "--version"], capture_output=True, errors="replace").stdout
    version = re.search(r"\d+(\.\d+)*", said)
    return Found(name, path, version[0] if version else "")


def _numbers(version: str) -> list[int]:
    return [int(each) for each in version.split(".")]
