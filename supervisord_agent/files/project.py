"""Which of a project's files have changed since some moment. All of this blocks.

It does not run git, which would obey a repository's config, and a sandboxed job can write one.
"""

import os
import re
import stat
import time
from collections import deque
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from supervisord_agent_client.home import expand_user

from .job_folder import open_at_once

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# These count as ignored even where there is no `.gitignore`.
_NEVER_SOURCE = [
    *(".*/", "node_modules/", "__pycache__/", "*.egg-info/"),
    *("*.log", "nohup.out", ".coverage*", "*.sw?", "*~"),
]
_MARKS_OF_A_TOOLS_FOLDER = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
_EXCLUDES_FILE = re.compile(r'(?im)^\s*excludesfile\s*=\s*"?(.*?)"?\s*$')
_MOST_READ = 64 << 10
_MOST_FOUND = 10_000
_LISTINGS_KEPT = 16

_Rules = list[tuple[str, "GitIgnoreSpec"]]
"""Each with the folder that its patterns start from. The first that matches decides."""


_Listing = dict[str, set[str]]
"""By folder, the paths in it. A folder's path ends in `/`."""


class Changes(NamedTuple):
    times: dict[str, float]
    is_complete: bool


class Place(NamedTuple):
    directory: str
    may_go_up: bool = True
    """To the root of the repository that holds it."""


def changes(place: Place, since: float, seconds: float, avoid: Container[str]) -> Changes:
    """It gives up after `seconds`. It sees a deletion only if it has been asked this before."""
    start = Path(place.directory).resolve()
    folders = (start, *start.parents) if place.may_go_up else (start,)
    if not (candidates := [*takewhile(_may_be_a_project, folders)]):
        return Changes({}, is_complete=True)
    root = next((each for each in candidates if os.path.exists(each / ".git")), start)
    deadline, times = time.monotonic() + seconds, {}
    top, first = os.path.join(root, ""), os.path.join(start, "")
    for path, changed_at in _walk(top, first, since, avoid, _listing_at(place, since)):
        if changed_at > since:
            times[path] = changed_at
        if time.monotonic() > deadline or len(times) >= _MOST_FOUND:
            return Changes(times, is_complete=False)
    return Changes(times, is_complete=True)


@lru_cache(_LISTINGS_KEPT)
def _listing_at(place: Place, moment: float) -> _Listing:
    """The arguments are only the cache's key. The first walk fills it, and later ones compare."""
    return {}


def _may_be_a_project(folder: Path) -> bool:
    """Not all of a home or of `/tmp`, where something always changes."""
    with suppress(OSError):
        is_shared = folder.stat().st_mode & stat.S_ISVTX
        return not (is_shared or Path(expand_user("~")).resolve().is_relative_to(folder))
    return False


def _walk(
    root: str, first: str, since: float, avoid: Container[str], listing: _Listing
) -> Iterator[tuple[str, float]]:
    """Each path and when it changed, beginning with the folder `first`. An ignored one has 0."""
    lines = [*_users_excludes(), *_read(f"{root}.git/info/exclude").splitlines()]
    ahead = deque([(root, _rules(root, _NEVER_SOURCE + lines))])
    while ahead:
        folder, rules = ahead.pop()
        try:
            times, folder_changed = dict(_entries(folder, avoid)), os.stat(folder).st_mtime
        except OSError:
            continue
        names = {path.removeprefix(folder).rstrip("/") for path in times}
        if folder != root and names & _MARKS_OF_A_TOOLS_FOLDER:
            continue
        if ".gitignore" in names:
            rules = _rules(folder, _read(f"{folder}.gitignore").splitlines()) + rules
        before = listing.setdefault(folder, {path for path, at in times.items() if at <= since})
        deleted = dict.fromkeys(before - times.keys(), folder_changed)
        for path, changed in (times | deleted).items():
            if path in deleted or not path.endswith("/"):
                yield path, changed if changed > since and not _is_ignored(path, rules) else 0
            elif first.startswith(path):
                ahead.append((path, rules))
            elif not _is_ignored(path, rules):
                ahead.appendleft((path, rules))
        yield folder, 0


def _users_excludes() -> list[str]:
    named = _EXCLUDES_FILE.findall(_read("~/.gitconfig")) or [""]
    return _read(named[-1] or "~/.config/git/ignore").splitlines()


def _entries(folder: str, avoid: Container[str]) -> Iterator[tuple[str, float]]:
    for entry in (each for each in list(os.scandir(folder)) if each.path not in avoid):
        with suppress(OSError):
            # Unlike the time of modification, this one also shows a `mv` or a `cp -p`.
            changed = entry.stat(follow_symlinks=False).st_ctime
            yield f"{entry.path}/" if entry.is_dir(follow_symlinks=False) else entry.path, changed


def _rules(folder: str, lines: list[str]) -> _Rules:
    from pathspec import GitIgnoreSpec  # Only a worker needs it, and it loads RE2.

    with suppress(ValueError):
        return [(folder, GitIgnoreSpec.from_lines(lines))]
    return []


def _is_ignored(path: str, rules: _Rules) -> bool:
    for folder, spec in rules:
        name = os.fsencode(path.removeprefix(folder)).decode(errors="replace")
        if (verdict := spec.check_file(name).include) is not None:
            return verdict
    return False


def _read(file: str) -> str:
    with suppress(OSError), open(os.path.expanduser(file), "rb", opener=open_at_once) as opened:
        return (opened.read(_MOST_READ) or b"").decode("utf-8-sig", errors="replace")
    return ""
