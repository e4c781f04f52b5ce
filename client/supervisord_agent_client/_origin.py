"""What a job on another machine inherits, in place of what this process would give it."""

import os

from msgspec import Struct

from .errors import Invalid
from .home import StrPath, to_path
from .wire import OsText, to_bytes


class Origin(Struct, frozen=True):
    """A login's environment, directory and umask, and the folder that `~` means there."""

    env: dict[str, OsText]
    cwd: OsText
    umask: int
    tilde: OsText

    def absolute(self, directory: StrPath | bytes | None) -> StrPath:
        given = os.fsdecode(directory or "")
        first, _, rest = given.partition("/")
        if first == "~":
            return _join(self.tilde, rest.lstrip("/"))
        if first.startswith("~"):
            raise Invalid(f"{first} is not expanded on another machine. Give cwd as a whole path.")
        return _join(self.cwd, given)


def _join(folder: OsText, rest: str) -> StrPath:
    return to_path(os.fsdecode(to_bytes(folder)), rest)
