"""Where Git keeps a repository, and which of its files name programs to run.

This reads the files itself. A job may have written them, so Git must not act on them out here.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from supervisord_agent.files.placeholders import Exclusion
from supervisord_agent.system.linux import read_at

_LONGEST_FILE = 1 << 20
_SUBSECTION = r'(?:[ \t]+"(?:\\.|[^"\\\n])*")?'
_VALUE = r'(?:\\.|"(?:\\.|[^"\\\n])*"|[^"\\#;\n])*'
_SETTING = rf"(?m)^[ \t]*(?:\[([\w.-]+){_SUBSECTION}\])?[ \t]*(?:([\w-]+)[ \t]*=({_VALUE}))?"


class Repository:
    def __init__(self, tree: str, folder: str | None = None) -> None:
        """`tree` has the checked-out files, and `folder` is Git's own, such as `.git`."""
        self.tree = tree
        named = _read(f"{tree}/.git").removeprefix("gitdir: ")
        self.folder = folder or os.path.join(tree, named or ".git")
        self.common = os.path.normpath(
            os.path.join(os.path.realpath(self.folder), _read(f"{self.folder}/commondir"))
        )
        """What a linked worktree shares with the main one. Otherwise it is the real `folder`."""

    def settings(self, user_configs: list[str]) -> Iterator[str]:
        """The paths that a job could use to make Git run a program. A folder's ends in `/`."""
        if os.path.isfile(f"{self.tree}/.git"):
            yield f"{self.tree}/.git"
        if is_linked := os.path.exists(f"{self.folder}/gitdir"):
            yield f"{self.folder}/gitdir"
        # Git refuses to remove a linked worktree that has this folder, even as a placeholder.
        modules = f"{self.folder}/modules/"
        if not is_linked or os.path.exists(modules) or os.path.exists(f"{self.tree}/.gitmodules"):
            yield modules
        # A new `commondir` would send Git elsewhere for its config and its hooks.
        yield from (f"{self.folder}/commondir", f"{self.common}/hooks/")
        files = [*user_configs, f"{self.common}/config", f"{self.folder}/config.worktree"]
        for file in files:
            yield file
            for name, value in _config(file):
                if name == "core.hookspath":
                    hooks = os.path.join(self.tree, os.path.expanduser(value))
                    # Husky's hooks are in `.husky/_`, and run the scripts in `.husky`.
                    yield f"{hooks.rstrip('/').removesuffix('/_')}/"
            yield from included_by(file)

    def submodules(self) -> Iterator["Repository"]:
        for folder, below, files in os.walk(f"{os.path.realpath(self.folder)}/modules"):
            if "config" in files:
                below.clear()
                yield Repository(_own_tree(folder) or folder, folder)

    def worktrees(self) -> Iterator["Repository"]:
        parent, name = os.path.split(self.common)
        yield Repository(parent if name == ".git" else self.common, self.common)
        with suppress(OSError):
            for name in os.listdir(f"{self.common}/worktrees"):
                if os.path.isdir(folder := f"{self.common}/worktrees/{name}"):
                    yield Repository(_own_tree(folder) or folder, folder)

    def is_linked_both_ways(self) -> bool:
        """Whether Git made its `.git` file. A job can write one too, but not the way back."""
        folder = os.path.realpath(self.folder)
        is_in_common = (
            self.common == folder or os.path.dirname(folder) == f"{self.common}/worktrees"
        )
        return is_in_common and _own_tree(folder) == self.tree


def at(folder: str) -> Repository | None:
    """The repository whose top is this folder, told by files that no sandboxed job can remove."""
    dot_git = f"{folder}/.git"
    if os.path.isfile(dot_git) or any(
        os.path.lexists(f"{dot_git}/{name}") for name in ("config", "HEAD")
    ):
        return Repository(folder)
    if os.path.isfile(f"{folder}/config") and os.path.isdir(f"{folder}/objects"):
        return Repository(folder.removesuffix("/.git"), folder)
    return None


def around(path: str) -> Repository | None:
    while (found := at(path)) is None and path != "/":
        path = os.path.dirname(path)
    return found


def exclusion(file: str) -> Exclusion | None:
    """How to keep it out of `git status`, if it is among a repository's checked-out files."""
    repository = around(os.path.dirname(file))
    if not repository or file.startswith(f"{repository.common}/"):
        return None
    if not os.path.exists(f"{repository.common}/HEAD"):
        return None
    pattern = re.sub(r"[\\*?\[ ]", r"\\\g<0>", os.path.relpath(file, repository.tree))
    pattern = pattern.replace("\n", "?")
    # Worktrees share the rules, so each names its own file, in a way that a move or a copy keeps.
    name = os.path.relpath(file, repository.common)
    return f"{repository.common}/info", f"\n# sva's placeholder {name!a}\n/{pattern}\n"


def included_by(file: str) -> Iterator[str]:
    return (value for name, value in _config(file) if name == "include")


def _own_tree(folder: str) -> str | None:
    """Where the Git folder of a linked worktree or a submodule says that its files are."""
    named = os.path.dirname(_read(f"{folder}/gitdir"))
    named = named or dict(_config(f"{folder}/config")).get("core.worktree", "")
    return os.path.realpath(os.path.join(folder, named)) if named else None


def _config(first: str) -> Iterator[tuple[str, str]]:
    """The settings of the file and of all that it includes, under whatever condition."""
    files, seen = [first], set()
    for file in files:
        if (real := os.path.realpath(file)) in seen:
            continue
        seen.add(real)
        section = ""
        for header, key, text in re.findall(_SETTING, _read(file).replace("\\\n", "")):
            section = header.lower() or section
            if not (value := re.sub(r'\\(.)|"', r"\1", text.strip())):
                continue
            if section in ("include", "includeif"):
                files.append(os.path.join(os.path.dirname(file), os.path.expanduser(value)))
                yield "include", files[-1]
            else:
                yield f"{section}.{key.lower()}", value


def _read(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            text = os.fsdecode(read_at(path, count=_LONGEST_FILE).partition(b"\0")[0])
            return text.removeprefix("\ufeff").replace("\r\n", "\n").rstrip("\n")
    return ""
