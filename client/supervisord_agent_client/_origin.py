"""What a job on another machine inherits, in place of what this process would give it."""

import os
from pathlib import Path

from msgspec import Struct

from .errors import Invalid
from .home import StrPath
from .wire import OsText, to_bytes


class Origin(Struct, frozen=True):
    """A login's environment, directory and umask, and the folder that `~` means there."""

    env: dict[str, OsText]
    cwd: OsText
    umask: int
    tilde: OsText

    def absolute(self, directory: StrPath | bytes | None) -> Path:
        given = os.fsdecode(directory or "")
        first, _, rest = given.partition("/")
        if first == "~":
            return _path(self.tilde) / rest.lstrip("/")
        if first.startswith("~"):
            raise Invalid(f"{first} is not expanded on another machine. Give cwd as a whole path.")
        return _path(self.cwd) / given


def _path(text: OsText) -> Path:
    return Path(os.fsdecode(to_bytes(text)))
