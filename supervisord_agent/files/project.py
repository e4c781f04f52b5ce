"""Which of a project's files have changed since some moment. All of this blocks.

It does not run git, which would obey a repository's config, and a sandboxed job can write one.
"""

import os
import re
import stat
import time
from collections.abc import Container, Iterator
from contextlib import suppress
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

_Rules = list[tuple[str, "GitIgnoreSpec"]]
"""Each with the folder that its patterns start from. The first that matches decides."""


class Changes(NamedTuple):
    times: dict[str, float]
    """By path. A path that ends in `/` is a folder from which something was deleted."""
    is_complete: bool


def changes(directory: str, since: float, seconds: float, avoid: Container[str]) -> Changes:
    """In the repository that holds `directory`, or else below it. It gives up after `seconds`."""
    start = Path(directory).resolve()
    if not (places := [*takewhile(_may_be_a_project, (start, *start.parents))]):
        return Changes({}, is_complete=True)
    root = next((each for each in places if os.path.exists(each / ".git")), start)
    deadline, times = time.monotonic() + seconds, {}
    for path, changed_at in _walk(os.path.join(root, ""), os.path.join(start, ""), since, avoid):
        if changed_at > since:
            times[path] = changed_at
        if time.monotonic() > deadline or len(times) >= _MOST_FOUND:
            return Changes(times, is_complete=False)
    return Changes(times, is_complete=True)


def _may_be_a_project(folder: Path) -> bool:
    """Not all of a home or of `/tmp`, where something always changes."""
    with suppress(OSError):
        is_shared = folder.stat().st_mode & stat.S_ISVTX
        return not (is_shared or Path(expand_user("~")).resolve().is_relative_to(folder))
    return False


def _walk(
    root: str, first: str, since: float, avoid: Container[str]
) -> Iterator[tuple[str, float]]:
    """Each path and when it changed, beginning with the folder `first`. An ignored one has 0."""
    users = "".join(_EXCLUDES_FILE.findall(_read("~/.gitconfig"))[-1:]) or "~/.config/git/ignore"
    lines = f"{_read(users)}\n{_read(f'{root}.git/info/exclude')}".splitlines()
    ahead = [(root, _rules(root, _NEVER_SOURCE + lines))]
    while ahead:
        folder, rules = ahead.pop()
        with suppress(OSError):
            newest, folder_changed = 0.0, os.stat(folder).st_mtime
            entries = {entry.name: entry for entry in os.scandir(folder)}
            if folder != root and entries.keys() & _MARKS_OF_A_TOOLS_FOLDER:
                continue
            if ".gitignore" in entries:
                rules = _rules(folder, _read(f"{folder}.gitignore").splitlines()) + rules
            for entry in (each for each in entries.values() if each.path not in avoid):
                with suppress(OSError):
                    # Unlike the time of modification, this one also shows a `mv` or a `cp -p`.
                    changed = entry.stat(follow_symlinks=False).st_ctime
                    newest = max(newest, changed)
                    if not entry.is_dir(follow_symlinks=False):
                        counts = changed > since and not _is_ignored(entry.path, rules)
                        yield entry.path, changed if counts else 0
                    elif first.startswith(inner := f"{entry.path}/"):
                        ahead.append((inner, rules))
                    elif not _is_ignored(inner, rules):
                        ahead.insert(0, (inner, rules))
            yield folder, folder_changed if newest < folder_changed else 0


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
