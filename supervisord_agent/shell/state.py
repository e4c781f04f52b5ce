"""A shell's state: all that an owner's jobs have changed, on top of any caller's environment.

Only changes are kept. So a new value in the caller's environment still arrives, and a job that
changes nothing cannot undo another that ran beside it.
"""

import re
from collections.abc import Callable
from hashlib import sha256
from itertools import pairwise, starmap

from msgspec import Struct
from msgspec.structs import replace

from supervisord_agent import secret_values
from supervisord_agent_client import ShellState

from . import hooks
from .record import Snapshot, is_exported, snapshots, values

# The user's functions and aliases may count on these, so they are kept from the login files.
_KEPT_FROM_LOGIN = re.compile(r"\w*glob\w*(?<!noglob)|nocasematch|lastpipe|xpg_echo")
_WORTH_A_REMARK = re.compile(
    r"allexport|(inherit_)?errexit|errtrace|noclobber|noglob|nounset|pipefail|posix|xtrace"
    f"|{_KEPT_FROM_LOGIN.pattern}"
)
_LOGIN = "sva_load_login_files"
_SETS_AN_OPTION = re.compile(r"(set|shopt) ")
_SETS_UP = re.compile(r"(set|shopt|umask|ulimit|cd|export|unset|alias|source|\.) |\w+=\S*$|#")


class State(Struct, frozen=True):
    """Bytes that are not UTF-8 are surrogate escapes."""

    cwd: str | None = None
    origin: str | None = None
    """The directory of the first job."""
    variables: dict[str, str] = {}
    """The `declare` command of each, or "" if it was unset."""
    definitions: dict[str, str] = {}
    """The command for each function, alias, option and soft limit, and for the umask."""
    functions: str = ""
    """All functions as one text, which only an older state has. `definitions` apply on top."""
    is_new: bool = False
    is_lost: bool = False
    """There was a state, but a clean-up or a power cut has taken it."""
    version: int = 0
    """It differs each time that the state is stored."""
    is_altered: bool = False
    """A job after the first, which loads the login files, has changed what commands do."""

    def after(self, record: str) -> "State | None":
        """This state plus a job's recorded changes. `None` if they cannot be kept."""
        if not (taken := snapshots(record)):
            return None
        start, end = taken[0], taken[-1]
        changes = own = end.changes_since(start)
        for before, prompt in pairwise(taken):
            if prompt.moment == "prompt":
                own = before.changes_since(start) | end.changes_since(prompt)
                # The environment of a directory that the job only visited stays there. But if the
                # job has built on it, keep it whole, so that the next prompt can unload it.
                is_visit = end.cwd == start.cwd != (self.cwd or self.origin)
                if is_visit and not own.keys() & prompt.changes_since(before).keys():
                    changes = own
                if self._clashes(changes, start, end):
                    return None
        if end.script == _LOGIN:
            options = end.options_since(start).items()
            changes |= {
                f"shopt {n}": f"{it}\n" for n, it in options if _KEPT_FROM_LOGIN.fullmatch(n)
            }
        is_altered = not self.is_new and any(starmap(_affects_commands, own.items()))
        return replace(
            self,
            cwd=self.cwd if end.cwd == start.cwd else end.cwd,
            origin=start.cwd if self.is_new else self.origin,
            variables=self.variables | {k: text for k, text in changes.items() if " " not in k},
            definitions=self.definitions | {k: text for k, text in changes.items() if " " in k},
            is_new=False,
            is_altered=self.is_altered or is_altered,
        )

    def _clashes(self, changes: dict[str, str], start: Snapshot, end: Snapshot) -> bool:
        """Whether a job beside this one has loaded another directory's environment.

        A hook notes in a variable what it has loaded, so it could never unload a mix of the two.
        """
        if end.cwd == start.cwd == (self.cwd or self.origin) or end.cwd == self.cwd:
            return False
        shared = [name for name in changes.keys() & self.variables.keys() if name != "OLDPWD"]
        began = start.declared() if shared else {}
        return any(
            self.variables[name] not in (began.get(name, ""), changes[name]) for name in shared
        )

    def plus(self, changes: "State") -> "State":
        """`changes` is a job's record, on top of an empty state."""
        return replace(
            self,
            cwd=changes.cwd or self.cwd,
            variables=self.variables | changes.variables,
            definitions=self.definitions | changes.definitions,
            is_altered=self.is_altered or changes.is_altered,
        )

    def marks(self) -> set[str]:
        """A digest of each part that bears on later commands."""
        changes = (self.variables | self.definitions).items()
        parts = [f"{key} {text}" for key, text in changes if _affects_commands(key, text)]
        texts = filter(None, [self.cwd, *parts])
        return {sha256(each.encode(errors="surrogateescape")).hexdigest()[:12] for each in texts}

    def loaders(self) -> list[str]:
        """The commands of the user's prompt that load a directory's environment."""
        return hooks.that_load(self.variables, self.definitions)

    def exported(self, wanted: Callable[[str], bool]) -> dict[str, str | None]:
        """What it makes of these environment variables. `None` stands for one that it removes."""
        return {
            name: _value(text) if is_exported(text) else None
            for name, text in self.variables.items()
            if wanted(name)
        }

    def without(self, unwanted: Callable[[str], bool]) -> "State":
        kept = {name: text for name, text in self.variables.items() if not unwanted(name)}
        return replace(self, variables=kept)

    def secrets(self) -> dict[str, str]:
        hinted = (each for each in self.variables.items() if secret_values.has_hint(each[1]))
        found = ((name, _printable(_value(text))) for name, text in hinted)
        return {name: value for name, value in found if secret_values.secrets_in(name, value)}

    @property
    def shown_cwd(self) -> str | None:
        return self.cwd and _printable(self.cwd)

    def describe(self) -> ShellState:
        return ShellState(self.shown_cwd, self.is_new, self.secrets(), not self.is_altered)


def unkept(record: str) -> list[str]:
    """The options, like `set -o pipefail`, that a job set for later commands but that are lost.

    A script that sets an option and then goes to work has had what it wanted.
    """
    if not (taken := snapshots(record)) or not (script := taken[-1].script.strip()):
        return []
    options = taken[-1].options_since(taken[0])
    commands = [each.strip() for each in re.split(r"&&|[;\n]", script) if each.strip()]
    is_set_up = all(map(_SETS_UP.match, commands)) or _SETS_AN_OPTION.match(commands[-1])
    if script == _LOGIN:
        options = {name: it for name, it in options.items() if not _KEPT_FROM_LOGIN.fullmatch(name)}
    elif not is_set_up:
        return []
    return [command for name, command in options.items() if _WORTH_A_REMARK.fullmatch(name)]


def _affects_commands(key: str, command: str) -> bool:
    """Whether this change affects commands that do not name it. A loop's counter does not."""
    if " " in key or key in ("PATH", "HOME", "CDPATH") or hooks.HOLDS_HOOKS.fullmatch(key):
        return True
    return key != "OLDPWD" and (not command or is_exported(command))


def _value(declaration: str) -> str:
    """An array's value counts as empty."""
    return "" if declaration.partition("=")[2].startswith("(") else "".join(values(declaration))


def _printable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
