"""The files that Git, a harness or a shell would later run outside the sandbox.

A folder's path ends in `/`. Folders are listed whole, since their plugins and skills run too.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from supervisord_agent.system import mounts

from . import git

_OF_A_PROJECT = """
    .claude/ .mcp.json .codex/ .agents/ .gemini/ .cursor/ .vscode/
    .opencode/ opencode.json opencode.jsonc tui.json tui.jsonc
    .github/hooks/ .github/copilot/ .github/agents/ .github/extensions/
    .github/mcp.json .github/lsp.json
""".split()  # noqa: SIM905
_OF_ZSH = (".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout")
_OF_THE_USER = """
    .profile .bash_profile .bash_login .bash_logout .bashrc .bash_aliases .bashrc.d/
    .ssh/ .local/bin/
    .claude/ .claude.json .codex/ .agents/ .gemini/ .cursor/ .vscode/ .opencode/ .copilot/
""".split()  # noqa: SIM905
# zsh's is there for a ZDOTDIR that is not exported.
_OF_XDG_CONFIG = """
    fish/ zsh/ opencode/ Code/ Cursor/ cursor/ autostart/ environment.d/
""".split()  # noqa: SIM905
# The variables that move settings, each with the settings that are below the path in it.
_MOVED_BY = {
    "XDG_CONFIG_HOME": [f"/{name}" for name in _OF_XDG_CONFIG],
    "ZDOTDIR": [f"/{name}" for name in _OF_ZSH],
    "GEMINI_CLI_HOME": ["/.gemini/"],
    **{name: ["/"] for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME")},
    **{name: ["/"] for name in ("CURSOR_CONFIG_DIR", "OPENCODE_CONFIG_DIR")},
    **{name: [""] for name in ("OPENCODE_CONFIG", "OPENCODE_TUI_CONFIG", "BASH_ENV")},
}
_GIT_CONFIG_MOVED_BY = {
    "XDG_CONFIG_HOME": ["/git/config"],
    "GIT_CONFIG_GLOBAL": [""],
    "GIT_CONFIG_SYSTEM": [""],
}
# A folder that has none of these names needs no closer look.
_TELLING_NAMES = {".git", "objects", *(name.partition("/")[0] for name in _OF_A_PROJECT)}
_CLAUDES_WORKTREES = ".claude/worktrees"
# Each start must search for repositories. Below the first levels, the search stops after this
# many names, which take about a fifth of a second.
_LEAST_DEPTH, _MOST_NAMES = 2, 100_000
_MAX_PROJECTS = 8  # Each takes about 20 placeholders, and each of those slows the start.


class Settings:
    def __init__(
        self, workspace: str, granted: list[str], hidden: list[str], environment: str
    ) -> None:
        """The paths are real ones. `environment` is the job's, as in a launch spec."""
        home = os.path.expanduser("~")
        variables = [("XDG_CONFIG_HOME", f"{home}/.config"), ("ZDOTDIR", home), *os.environ.items()]
        variables += [entry.partition("=")[::2] for entry in environment.split("\0")]
        self._git_configs = ["/etc/gitconfig", f"{home}/.gitconfig"]
        self._git_configs += _moved(_GIT_CONFIG_MOVED_BY, variables)
        self.paths = {*(f"{home}/{name}" for name in _OF_THE_USER), *_moved(_MOVED_BY, variables)}
        """They need not exist, and can lead through links."""
        self.exceptions: set[str] = set()
        """Real folders inside those, in which ordinary work is done."""
        self._trees: dict[str, None] = {}
        self._seen: set[tuple[str, str]] = set()

        for file in self._git_configs:
            self.paths.update((file, *git.included_by(file)))
        for top in sorted(filter(os.path.isdir, granted), key=lambda each: each != workspace):
            self._add_repository(git.around(top))
            for folder in self._search(top, hidden):
                self._add_project(folder, missing_too=False)
                self._add_repository(git.at(folder))
        nested = [tree for tree in self._trees if is_in(tree, workspace)]
        nested.sort(key=lambda tree: (tree.count("/"), tree))
        for tree in self._trees:
            self._add_project(tree, missing_too=tree in granted or tree in nested[:_MAX_PROJECTS])
        if os.path.isdir(workspace):
            self._add_project(workspace, missing_too=True)
            if git.at(workspace) is None:  # Git would take its orders from a new one.
                self.paths.add(f"{workspace}/.git/")

    def _search(self, top: str, hidden: list[str]) -> Iterator[str]:
        """The folders that may have settings or be a repository, level by level."""
        avoid = {*hidden, *map(os.fsdecode, mounts.remote())}  # A remote mount may hang.
        folders, names_seen = [(top, 0)], 0
        for folder, depth in folders:
            if depth > _LEAST_DEPTH and names_seen > _MOST_NAMES:
                return
            if not os.access(folder, os.R_OK | os.X_OK):
                if os.path.isdir(folder):  # A job may have used chmod to hide a repository.
                    self.paths.add(f"{folder}/")
                continue
            entries = []
            with suppress(OSError), os.scandir(folder) as listing:
                entries = list(listing)
                folders += [
                    (each.path, depth + 1)
                    for each in entries
                    if each.is_dir(follow_symlinks=False) and each.path not in avoid
                    if not each.name.startswith(".") and each.name != "node_modules"
                ]
            names_seen += len(entries)
            if any(each.name.lower() in _TELLING_NAMES for each in entries):
                yield folder

    def _add_project(self, folder: str, missing_too: bool) -> None:
        for name in _OF_A_PROJECT:
            path = os.path.join(folder, name)
            if missing_too or os.access(path.rstrip("/"), os.F_OK):
                self._add(path)
        if os.path.isdir(worktrees := os.path.join(folder, _CLAUDES_WORKTREES)):
            self._except(worktrees)

    def _add_repository(self, first: git.Repository | None) -> None:
        repositories = [first] if first else []
        for repository in repositories:
            real_folder = os.path.realpath(repository.folder)
            if (repository.tree, real_folder) in self._seen:
                continue
            self._seen.add((repository.tree, real_folder))
            if os.path.lexists(f"{repository.tree}/.git"):
                self._trees[repository.tree] = None
            for path in repository.settings(self._git_configs):
                self._add(path)
            for submodule in repository.submodules():
                self._except(submodule.folder)
                repositories.append(submodule)
            if real_folder == repository.common or repository is first:
                repositories += repository.worktrees()

    def _add(self, path: str) -> None:
        """With what the links in it lead to, such as a hook that is kept among the sources."""
        self.paths.add(path)
        with suppress(OSError), os.scandir(path) as entries:
            self.paths.update(each.path for each in entries if each.is_symlink())

    def _except(self, folder: str) -> None:
        if os.path.realpath(folder) == folder:
            self.exceptions.add(folder)


def _moved(settings: dict[str, list[str]], variables: list[tuple[str, str]]) -> set[str]:
    """A relative path counts from the job's directory, which is the keeper's just now."""
    return {
        os.path.join(os.getcwd(), os.path.expanduser(value)) + below
        for name, value in variables
        for below in settings.get(name, ())
        if value
    }


def is_in(path: str, *folders: str) -> bool:
    return any(f"{path}/".startswith(os.path.join(each, "")) for each in folders)
