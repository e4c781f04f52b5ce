"""The secrets of the env files that a job could have loaded, found without its shell's help.

A subshell, zsh or a program can load such a file, and no trap sees that. So the daemon reads the
files near the job whenever somebody asks for its masked output.
"""

import asyncio
import os
import re
import stat
import time
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple

from supervisord_agent import secret_values
from supervisord_agent.files.job_folder import JobFolder, open_at_once
from supervisord_agent.keeper.sandbox.settings import is_in
from supervisord_agent.rules import dotenv
from supervisord_agent.system import linux, mounts
from supervisord_agent_client import Job, SvaError
from supervisord_agent_client.home import xdg_folder

from .. import directories
from . import labels

MOST_OF_A_COMMAND = 64 << 10
_MOST_PATHS = 100
_LONGEST_PATH = 1024
_MOST_ENTRIES = 10_000  # Of one directory.
_MOST_LEVELS = 10
_MOST_FILES = 64
_MOST_BYTES = 128 << 10  # Of one file.
_MOST_LOOKUPS = 8
_MOST_BRACES = 20
_LONGEST_ENTRY = 16 << 10
_LONGEST_NAME = _LONGEST_REUSED = 200
_SAVED, _MOST_SAVED_BYTES = "env-secrets", 256 << 10
_CLOCK_TICK = 0.05  # Two changes to a file within this time can leave it the same times.
_KERNEL_FOLDERS = (b"proc", b"sys", b"dev")

_ENV_NAME = re.compile(r"\.env(rc)?([._~-].*)?|.*\.env")
_TEMPLATE_NAME = re.compile(r"(?i)(^|[._-])(example|sample|template|tmpl|tpl|dist)s?($|[._-])")
_WORD = re.compile(r"(?:\\.|[^\s\\;&|()<>=:,'\"`])++")
_QUOTED = re.compile(r"(?=['\"]([^'\"\s][^'\"\n]{0,255})['\"])")
_CD = re.compile(r"""\b(?:cd|pushd) +(?:-\S* +)?((?:"[^"]*"|'[^']*'|\\.|[^\s;&|()])+)""")
_ASSIGNMENT = re.compile(r"(export +)?[A-Z_][A-Z\d_]*=")
_LOOSE_ENTRY = re.compile(r"\b(\w{1,200}+)=['\"]?([^\s'\"]+)")  # As in `declare -x A="unclosed`.
# Code that computes a secret, or a placeholder that was copied from a template.
_NO_VALUE = re.compile(
    r"\$[({]|^\$[A-Z_][A-Z\d_]*(/|$)|^`|^<.*>$|^op://"
    r"|(?i:(^|[-_ ])(your[-_ ]|(change|replace)[-_ ]?(me|this)|placeholder|x{6}))"
)


class _View(NamedTuple):
    """What a sandboxed job can surely read. Masks from other files would confirm its guesses."""

    granted: list[str]
    hidden: list[str]


class _Entry(NamedTuple):
    """A file or a directory at one moment, which is the key to what was read from it."""

    path: str
    """With its links resolved."""
    name: str
    """As it was found, which may be a link's."""
    mode: int
    user: int
    changed_at: float
    inode: int
    size: int


class _Found(NamedTuple):
    digests: list[str]
    beyond: dict[bytes, list[str]]
    """The paths that were left out, by the mount point that each would have entered."""


async def digests_for(home: str, job: Job) -> list[str]:
    """Those that the files have now, and those that they had at each earlier look."""
    view = None
    if job.sandbox:
        default_home = str(xdg_folder("XDG_STATE_HOME", ".local/state"))
        view = _View([job.workspace or job.cwd, *job.writable], [home, default_home])
    remote = set(mounts.remote())

    def look_here() -> _Found:
        digests, beyond = _look(_paths_in(job.command[:MOST_OF_A_COMMAND], job.cwd), view, remote)
        return _Found(_save(home, job, digests), beyond)

    digests, beyond = await asyncio.to_thread(look_here)
    ahead = [(point, paths, remote) for point, paths in beyond.items()]
    for point, paths, avoid in islice(ahead, _MOST_LOOKUPS):  # It grows as mounts lead to others.
        avoid = {each for each in avoid if not is_in(os.fsdecode(point), os.fsdecode(each))}
        with suppress(OSError, SvaError):  # The output must get through, though the mount hangs.
            found = await directories.use(point, partial(_look, paths, view, avoid))
            ahead += [(point, paths, avoid) for point, paths in found.beyond.items()]
            digests = await asyncio.to_thread(_save, home, job, found.digests + digests)
    return digests


def saved_for(home: str, job: Job) -> list[str]:
    """Those of each earlier look, newest first. It blocks."""
    attempts = dict.fromkeys([job.attempt, max(1, job.attempt - 1)])  # A tail is from either.
    return [each for at in attempts for each in _saved_in(JobFolder(home, job.id, at))[::-1]]


def _saved_in(folder: JobFolder) -> list[str]:
    with suppress(OSError):
        return folder.read_start(_SAVED, _MOST_SAVED_BYTES).decode(errors="replace").splitlines()
    return []


def _save(home: str, job: Job, digests: list[str]) -> list[str]:
    """Keep them with the output, which outlives the files. Returns them and the earlier ones."""
    own = _saved_in(folder := JobFolder(home, job.id, job.attempt))
    if (new := {*digests} - {*own}) and len(own) < secret_values.MOST_DIGESTS:
        # A job may have no folder yet, or none any more.
        with suppress(OSError), open(folder.file(_SAVED), "a", opener=_open_privately) as file:
            print(*new, sep="\n", file=file)
    return list(dict.fromkeys(digests + saved_for(home, job)))[: secret_values.MOST_DIGESTS]


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW, 0o600)


@lru_cache(maxsize=64)
def _paths_in(command: str, cwd: str) -> list[str]:
    """Whatever may be a path, the likeliest first. A wrong guess costs only a `stat`."""

    def absolute(base: str, word: str) -> str:
        word = re.sub(r"""\\(.)|['"]""", r"\1", word[:_LONGEST_PATH])
        word = re.sub(r"^\$\{?PWD\b\}?", ".", re.sub(r"^\$\{?HOME\b\}?", "~", word))
        # Not `~name`, which could wait for a directory service.
        return os.path.join(base, os.path.expanduser(word) if word.startswith("~/") else word)

    bases = {cwd: None}
    for target in _CD.findall(command)[:_MOST_LEVELS]:
        # A `cd` in a subshell does not last, so go from `cwd` as well as from the last `cd`.
        bases |= dict.fromkeys([absolute(cwd, target), absolute([*bases][-1], target)])
    words = dict.fromkeys(_WORD.findall(command) + _QUOTED.findall(command))
    likeliest = sorted(words, key=lambda word: ("env" not in word, "/" not in word))[:_MOST_PATHS]
    paths = dict(bases)
    for path in (absolute(base, word) for word in likeliest for base in bases):
        paths |= dict.fromkeys([path, os.path.dirname(path)])
    return list(paths)[:_MOST_PATHS]


def _look(paths: list[str], view: _View | None, avoid: Collection[bytes]) -> _Found:
    """It blocks, but enters none of the mount points in `avoid`."""
    search = _Search(avoid)
    digests: dict[str, None] = {}
    for path in paths:
        search.add(path)
    files = search.files_in(view) if view else list(search.files)
    for file in sorted(files, key=lambda file: not _ENV_NAME.fullmatch(file.name))[:_MOST_FILES]:
        if len(digests) < secret_values.MOST_DIGESTS:
            with suppress(OSError):
                digests |= dict.fromkeys(_cached(_digests_in, file))
    return _Found(list(digests), search.beyond)


class _Search:
    def __init__(self, avoid: Collection[bytes]) -> None:
        self._avoid = avoid
        self._listed: set[str] = set()
        self.files: dict[_Entry, None] = {}
        self.beyond: dict[bytes, list[str]] = {}

    def add(self, path: str) -> None:
        """A file, or the env files of a directory and of those above it in its repository."""
        if (entry := self._entry(path)) is None or not stat.S_ISDIR(entry.mode):
            self._add_file(entry)
        elif entry.path not in self._listed:
            chain = [entry.path, *map(str, PurePath(entry.path).parents)][:_MOST_LEVELS]
            root = next((at for at, each in enumerate(chain) if self._stat(f"{each}/.git")), 0)
            for each in chain[: root + 1]:
                if each not in self._listed and (directory := self._entry(each)):
                    self._listed.add(each)
                    for name in _cached(_env_names_in, directory):
                        self._add_file(self._entry(f"{each}/{name}"))

    def files_in(self, view: _View) -> list[_Entry]:
        granted, hidden = ([each.path for each in map(self._entry, some) if each] for some in view)
        return [
            file
            for file in self.files
            if is_in(file.path, *granted) and not is_in(file.path, *hidden)
            # In a sandbox, even root has no more rights than a file's mode gives it.
            if file.mode & (stat.S_IRUSR if file.user == os.geteuid() else stat.S_IROTH)
        ]

    def _add_file(self, entry: _Entry | None) -> None:
        # Only a regular file: merely opening a FIFO or a device can disturb its other users.
        if not entry or not stat.S_ISREG(entry.mode) or _TEMPLATE_NAME.search(entry.name):
            return
        if entry.size <= _MOST_BYTES or _ENV_NAME.fullmatch(entry.name):
            self.files[entry] = None

    def _entry(self, path: str) -> _Entry | None:
        with suppress(OSError):
            if status := self._stat(path):
                version = status.st_ctime, status.st_ino, status.st_size
                real, name = os.path.realpath(path), os.path.basename(path)
                return _Entry(real, name, status.st_mode, status.st_uid, *version)
        return None

    def _stat(self, path: str) -> os.stat_result | None:
        try:
            mounts.links_in(os.fsencode(path), self._avoid)
            return os.stat(path)
        except mounts.EntersMount as entering:
            if (point := entering.args[0]).split(b"/")[1] not in _KERNEL_FOLDERS:
                self.beyond.setdefault(point, []).append(path)
        except (OSError, ValueError):
            pass
        return None


def _cached(read: Callable[[_Entry], list[str]], entry: _Entry) -> list[str]:
    is_settled = abs(time.time() - entry.changed_at) > _CLOCK_TICK
    return _read_once(read, entry) if is_settled else read(entry)


@lru_cache(maxsize=512)
def _read_once(read: Callable[[_Entry], list[str]], entry: _Entry) -> list[str]:
    return read(entry)


def _env_names_in(directory: _Entry) -> list[str]:
    names = {".env"}  # Even if the directory is too long to list, or may not be listed.
    with suppress(OSError), os.scandir(directory.path) as entries:
        names.update(each.name for each in islice(entries, _MOST_ENTRIES))
    return sorted(filter(_ENV_NAME.fullmatch, names))[:_MOST_FILES]


def _digests_in(entry: _Entry) -> list[str]:
    with open(entry.path, "rb", opener=open_at_once) as file:
        if linux.path_of(file.fileno()) != os.fsencode(entry.path):
            raise OSError("A link has taken its place, and may lead out of a sandbox.")
        data = (file.read(_MOST_BYTES) or b"").removeprefix(BOM_UTF8)
    lines = [line.decode(errors="surrogateescape").strip() for line in data.splitlines()]
    if not _ENV_NAME.fullmatch(entry.name):  # In code or a manual, much only looks like a secret.
        code = [line for line in lines if line and not line.startswith("#")]
        if 2 * sum(bool(_ASSIGNMENT.match(line)) for line in code) <= len(code):
            return labels.digests_in(data)
    # Each line also counts alone, since one open quote takes in those after it. And `cat` shows
    # an old key that is commented out.
    texts = ["\n".join(lines), *(line.lstrip("# \t") for line in lines if "=" in line)]
    return secret_values.digests_of_secrets(
        (name, secret)
        for name, value in dict.fromkeys(_readings(texts))
        for secret in secret_values.secrets_in(name, value)
        if not _NO_VALUE.search(secret)
    )


def _readings(texts: list[str]) -> Iterator[tuple[str, str]]:
    """Each variable with each value that it may have, since no two loaders agree."""
    known: dict[str, str] = {}
    for entry in (entry for text in texts for entry in dotenv.ENTRY.finditer(text)):
        if len(entry[0]) > _LONGEST_ENTRY:
            continue
        if entry["bad"] and (loose := _LOOSE_ENTRY.search(entry["bad"])):
            yield loose[1], loose[2]
        if not (name := entry["name"]) or len(name) > _LONGEST_NAME:
            continue
        bare = (entry["bare"] or "").partition(" #")[0]
        yield name, (written := entry["single"] or entry["double"] or bare)
        yield name, re.split(r"[\s;#]", bare)[0]
        if written.count("{") > _MOST_BRACES:  # Deep nesting would take seconds to expand.
            continue
        unset: list[str] = []
        with suppress(dotenv.BadLine, RecursionError):
            value = dotenv.value_of(entry, known, unset) or ""
            if len(value) <= _LONGEST_REUSED:  # Or a few lines could multiply it without end.
                known[name] = value
            if len(value) <= _LONGEST_ENTRY and not (unset and written.startswith("$")):
                yield name, value
