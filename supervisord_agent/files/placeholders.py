"""Harmless stand-ins for missing paths, because a sandbox can make only what exists read-only.

Sandboxes share them, even those of different daemons:

1. A keeper lists its placeholders in its job's folder, makes them, and holds a shared lock on each.
2. When its sandbox is gone, it removes those that it can lock alone. To remove one sooner would
   unmount it in the other sandboxes. If the keeper was killed, the daemon does this from the list.
3. A placeholder is known by its content, so whatever the user has put in its place stays.

Git does not see them. A folder holds only a `.gitignore` that names itself, and a file has a rule
in its repository's `info/exclude`.
"""

import errno
import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from supervisord_agent.system.linux import Descriptor, path_of

from .formats import from_json

Exclusion = tuple[str, str]
"""A repository's `info` folder, and the text that hides one file when it is in `exclude` there."""

_NOTE = "# A placeholder, which sva removes when its sandboxed jobs have ended.\n"
_MARKER = ".gitignore"
_SERVERS = '{ "$comment": "sva placeholder", "%s": {} }\n'
_SCHEMA = '{ "$schema": "https://opencode.ai/%s.json#sva-placeholder" }\n'
# To the program that reads it, each means the same as no file.
_CONTENT = {
    _MARKER: f"{_NOTE}/{_MARKER}\n",
    "commondir": "./\n",
    ".bash_profile": f"{_NOTE}[ ! -r ~/.bash_login ] || . ~/.bash_login\n",
    ".bash_login": f"{_NOTE}[ ! -r ~/.profile ] || . ~/.profile\n",
    **dict.fromkeys((".claude.json", ".mcp.json", "mcp.json"), _SERVERS % "mcpServers"),
    "lsp.json": _SERVERS % "lspServers",
    **dict.fromkeys(("tui.json", "tui.jsonc"), _SCHEMA % "tui"),
}
_CANNOT_BE_MADE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR)
_LOCK_TIMEOUT, _LOCK_PAUSE = 5.0, 0.002


class Placeholders:
    """One job's. Paths have no links in them, and a folder's ends in `/`."""

    def __init__(self, list_file: str) -> None:
        self._list_file = list_file
        self._wanted: dict[str, Exclusion | None] = {}
        self._locks: list[int] = []
        self._marked: set[str] = set()
        """The folders that had our `.gitignore`, which the job's `git clean -x` can remove."""

    def hold(self, wanted: dict[str, Exclusion | None]) -> None:
        """Where this user may not create one, the path stays missing."""
        self._wanted = wanted
        with open(self._list_file, "w") as file:
            json.dump(wanted, file)
        for path, exclusion in sorted(wanted.items()):
            try:
                with _exclusions(exclusion) as exclude:
                    if exclusion and exclude is not None:
                        _add(exclude, os.fsencode(exclusion[1]))
                    self._locks.append(_make_and_lock(path))
                if path.endswith("/") and os.path.exists(path + _MARKER):
                    self._marked.add(path)
            except OSError as error:
                if error.errno not in _CANNOT_BE_MADE:
                    raise OSError(
                        f"its sandbox needs a placeholder at {path!r}: {error.strerror or error}. "
                        "Mend that, or give a narrower workspace."
                    ) from None

    def release(self) -> None:
        while self._locks:
            os.close(self._locks.pop())
        for path, exclusion in sorted(self._wanted.items(), reverse=True):
            with suppress(OSError), _exclusions(exclusion) as exclude:
                if self._remove_if_unused(path) and exclusion and exclude is not None:
                    _take_out(exclude, os.fsencode(exclusion[1]))
        self._wanted = {}
        with suppress(OSError):
            os.unlink(self._list_file)

    def release_for_dead_keeper(self) -> None:
        with suppress(OSError, ValueError), open(self._list_file, "rb") as file:
            self._wanted = from_json(file.read())
            self.release()

    def _remove_if_unused(self, path: str) -> bool:
        """Returns false if another sandbox still has it."""
        parent, name = os.path.split(path.rstrip("/"))
        is_folder = path.endswith("/")
        mode = os.O_RDONLY if is_folder else os.O_RDWR  # NFS needs this for an exclusive lock.
        try:
            with _folder(parent) as folder, _opened(name, mode, folder) as placeholder:
                fcntl.flock(placeholder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if is_folder and (_remove_file(_MARKER, placeholder) or path in self._marked):
                    os.rmdir(name, dir_fd=folder)  # It fails if the folder has gained files.
                elif not is_folder:
                    _remove_file(name, folder)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True


def is_vacant(path: str) -> bool:
    """Whether it is missing or a placeholder. What is empty may be one that is being made."""
    try:
        if path.endswith("/"):
            names = os.listdir(path)
            return is_vacant(path + _MARKER) if _MARKER in names else not names
        return _content(path).startswith(_read(path))
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _content(path: str) -> bytes:
    other = _SCHEMA % "config" if path.endswith((".json", ".jsonc")) else _NOTE
    return _CONTENT.get(os.path.basename(path), other).encode()


def _read(path: str, folder: int | None = None) -> bytes:
    with _opened(path, os.O_RDONLY, folder) as file:
        return os.read(file, len(_content(path)) + 1)


def _make_and_lock(path: str) -> int:
    parent, name = os.path.split(path.rstrip("/"))
    with _folder(parent) as folder:
        while True:  # Until no other keeper has removed it meanwhile.
            with suppress(FileExistsError):
                if path.endswith("/"):
                    os.mkdir(name, 0o755, dir_fd=folder)
                    with _folder(os.path.join(parent, name)) as made:
                        _create(_MARKER, made)
                else:
                    _create(name, folder)
            with suppress(FileNotFoundError), _opened(name, os.O_RDONLY, folder) as placeholder:
                _lock(placeholder, fcntl.LOCK_SH)
                if os.path.samestat(os.fstat(placeholder), os.lstat(name, dir_fd=folder)):
                    return os.dup(placeholder)


def _create(name: str, folder: int) -> None:
    with _opened(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder) as file:
        try:
            os.write(file, _content(name))
        except OSError:
            os.unlink(name, dir_fd=folder)
            raise


def _remove_file(name: str, folder: int) -> bool:
    with suppress(FileNotFoundError):
        if _read(name, folder) == _content(name):
            os.unlink(name, dir_fd=folder)
            return True
    return False


@contextmanager
def _exclusions(exclusion: Exclusion | None) -> Iterator[int | None]:
    """The locked `exclude` file, if there is one that we may write."""
    file = None
    with suppress(OSError):
        if exclusion is not None:
            with _folder(os.path.dirname(exclusion[0])) as git, suppress(FileExistsError):
                os.mkdir("info", dir_fd=git)
            with _folder(exclusion[0]) as info:
                file = _opened("exclude", os.O_RDWR | os.O_CREAT, info, mode=0o666)
    if file is None:
        yield None
        return
    with file:
        _lock(file, fcntl.LOCK_EX)
        yield file


def _add(file: int, rule: bytes) -> None:
    if rule not in (rules := os.pread(file, os.fstat(file).st_size, 0)):
        os.pwrite(file, rule, len(rules))


def _take_out(file: int, rule: bytes) -> None:
    """It leaves the user's own rules where they are, unless they were added after this one."""
    before, found, after = os.pread(file, os.fstat(file).st_size, 0).partition(rule)
    if found:
        if after and not after.startswith(b"\n") and before[-1:] not in b"\n":
            after = b"\n" + after
        os.pwrite(file, after, len(before))
        os.ftruncate(file, len(before + after))


def _lock(file: int, kind: int) -> None:
    """Keepers keep each other waiting for moments. A job could do so for ever."""
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(file, kind | fcntl.LOCK_NB)
        time.sleep(_LOCK_PAUSE)
    raise OSError("another process keeps it, or Git's info/exclude, locked")


def _opened(path: str, flags: int, folder: int | None = None, mode: int = 0o644) -> Descriptor:
    """A job may have left a link or a FIFO anywhere."""
    return Descriptor(os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=folder))


@contextmanager
def _folder(path: str) -> Iterator[int]:
    """A running job could swap a folder for a link, to have us write outside its sandbox."""
    with _opened(path, os.O_RDONLY | os.O_DIRECTORY) as folder:
        if path_of(folder) != os.fsencode(path):
            raise OSError("a link has replaced one of its folders")
        yield folder
