"""What a job inherits from its caller: this process, or a login on another machine."""

import os
from collections.abc import Mapping
from functools import lru_cache, partial

from msgspec import Struct

from ..home import StrPath, to_path
from ..platforms import reported_umask
from ..protocol.errors import Invalid
from ..protocol.wire import OsText, new_token, to_bytes, to_os_text


class Origin(Struct, frozen=True):
    """A login's environment, directory and umask, and the folder that `~` means there."""

    env: dict[str, OsText]
    cwd: OsText
    umask: int
    tilde: OsText

    def absolute(self, directory: StrPath | bytes | None) -> StrPath:
        base, path = self.cwd, os.fsdecode(directory or "")
        first, _, rest = path.partition("/")
        if first == "~":
            base, path = self.tilde, rest.lstrip("/")
        elif first.startswith("~"):
            raise Invalid(f"{first} is not expanded on another machine. Give cwd as a whole path.")
        return to_path(os.fsdecode(to_bytes(base)), path)


def encode_environment(variables: Mapping[str, str | bytes]) -> dict[str, OsText]:
    encoded = {name: to_os_text(value) for name, value in variables.items()}
    for name in encoded:
        if to_os_text(name) != name:
            raise Invalid(f"The environment variable name {name!r} is not UTF-8 text. Unset it.")
    return encoded


def own_origin() -> Origin:
    """This process, for a client on another machine."""
    cwd, tilde = to_os_text(current_directory()), to_os_text(to_path().home())
    return Origin(own_environment(), cwd, own_umask(), tilde)


def own_environment() -> dict[str, OsText]:
    names = tuple(os.environb)  # Not `items`, which raises if another thread unsets a variable.
    return _encode_raw(names, tuple(map(os.environb.get, names)))


@lru_cache(maxsize=1)  # The environment seldom changes between two calls.
def _encode_raw(names: tuple[bytes, ...], values: tuple[bytes | None, ...]) -> dict[str, OsText]:
    pairs = zip(map(os.fsdecode, names), values, strict=True)
    return encode_environment({name: value for name, value in pairs if value is not None})


def own_umask() -> int:
    """Never calls os.umask(), which reads the mask by changing it for every thread."""
    if (reported := reported_umask()) is not None:
        return reported
    import tempfile  # Imported late, because it is slow to load and few systems get here.

    try:
        path = os.path.join(tempfile.gettempdir(), f"sva-umask-{new_token()}")
        with open(path, "xb", buffering=0, opener=partial(os.open, mode=0o777)) as probe:
            os.unlink(path)
            return ~os.fstat(probe.fileno()).st_mode & 0o777
    except OSError as error:
        raise Invalid(
            f"On this system sva learns your umask from a new temporary file, but: {error}. "
            "Set TMPDIR to a folder that you can write to."
        ) from None


def current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise Invalid(
            "The current directory was deleted. Change to another, or give cwd."
        ) from None
