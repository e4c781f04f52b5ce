"""A shell's state: all that an owner's jobs have changed, on top of any caller's environment.

Only changes are kept. So a new value in the caller's environment still arrives, and a job that
changes nothing cannot undo another that ran beside it.
"""

import codecs
import re
from collections.abc import Callable
from hashlib import sha256
from itertools import starmap

from msgspec import Struct
from msgspec.structs import replace

from supervisord_agent import secret_values
from supervisord_agent_client import ShellState

_DECLARATION = re.compile(
    r"""^declare -\S+ (\w+)((?:[^\n"'$]++|"(?:[^"\\]++|\\.)*+"|\$'(?:[^'\\]++|\\.)*+'|\$)*+)\n""",
    re.MULTILINE | re.DOTALL,
)
# Those that bash maintains, that act as shell options, or that serve only an interactive shell.
_NOT_KEPT = re.compile(
    r"_|__sva_.*|BASH(_.*|PID|OPTS)?|COMP_.*|EPOCH(SECONDS|REALTIME)|PS[0-4]|S?RANDOM|E?UID"
    r"|HIST(CMD|CONTROL|FILE|FILESIZE|IGNORE|SIZE|TIMEFORMAT)|OPT(ARG|ERR|IND)|COLUMNS|DIRSTACK"
    r"|FUNCNAME|GLOBIGNORE|GROUPS|IFS|LINENO|LINES|MAILCHECK|PIPESTATUS|POSIXLY_CORRECT|PPID"
    r"|POSIX_PEDANTIC|PROMPT_COMMAND|PWD|SECONDS|SHELLOPTS|SHLVL|TMOUT"
)
_VOLATILE = re.compile(r"\ndeclare -\S+ (?:__sva_\w+|BASH_\w+|FUNCNAME|PIPESTATUS|_)\b.*")
_OUR_FUNCTION = re.compile(
    r"^(__sva_\w+|sva_load_login_files) \(\) \n\{ \n.*?^\}\n", re.MULTILINE | re.DOTALL
)


class State(Struct, frozen=True):
    """Bytes that are not UTF-8 are surrogate escapes."""

    cwd: str | None = None
    variables: dict[str, str] = {}
    """The `declare` command of each, or "" if it was unset."""
    functions: str = ""
    is_new: bool = False
    is_lost: bool = False
    """There was a state, but a clean-up or a power cut has taken it."""
    version: int = 0
    """It differs each time that the state is stored."""
    is_altered: bool = False
    """A job after the first, which loads the login files, has changed what commands do."""

    def after(self, record: str) -> "State | None":
        """This state plus a job's recorded changes. `None` if its shell did not record its end."""
        *fields, unfinished = record.split("\0")
        if unfinished or len(fields) < 6 or len(fields) % 3:
            return None
        old_cwd, old_variables, old_functions, *_, cwd, variables, functions = fields
        state = replace(self, is_new=False, cwd=self.cwd if cwd == old_cwd else cwd)
        is_altered = False
        # Most commands change nothing, and parsing is slow if there is much, as with nvm.
        if _VOLATILE.sub("", variables) != _VOLATILE.sub("", old_variables):
            start, end = _parse(old_variables), _parse(variables)
            unset = dict.fromkeys(start.keys() - end.keys(), "")
            changes = unset | dict(end.items() - start.items())
            state = replace(state, variables=self.variables | changes)
            is_altered = any(starmap(_affects_commands, changes.items()))
        if functions != old_functions:
            before, now = (_OUR_FUNCTION.sub("", each) for each in (old_functions, functions))
            state = state if now == before else replace(state, functions=now)
        if not self.is_new and (is_altered or state.functions != self.functions):
            return replace(state, is_altered=True)
        return state

    def plus(self, changes: "State") -> "State":
        """`changes` is a job's record, on top of an empty state."""
        return replace(
            self,
            cwd=changes.cwd or self.cwd,
            variables=self.variables | changes.variables,
            functions=changes.functions or self.functions,
            is_altered=self.is_altered or changes.is_altered,
        )

    def marks(self) -> set[str]:
        """A digest of each part that bears on later commands."""
        parts = [f"{n} {text}" for n, text in self.variables.items() if _affects_commands(n, text)]
        texts = filter(None, [self.cwd, self.functions, *parts])
        return {sha256(each.encode(errors="surrogateescape")).hexdigest()[:12] for each in texts}

    def exported(self, wanted: Callable[[str], bool]) -> dict[str, str | None]:
        """What it makes of these environment variables. `None` stands for one that it removes."""
        return {
            name: _value(text) if text and "x" in text.split(" ", 2)[1] else None
            for name, text in self.variables.items()
            if wanted(name)
        }

    def without(self, unwanted: Callable[[str], bool]) -> "State":
        kept = {name: text for name, text in self.variables.items() if not unwanted(name)}
        return replace(self, variables=kept)

    def secrets(self) -> dict[str, str]:
        hinted = (each for each in self.variables.items() if secret_values.has_hint(each[1]))
        values = ((name, _printable(_value(text))) for name, text in hinted)
        return {name: value for name, value in values if secret_values.secrets_in(name, value)}

    @property
    def shown_cwd(self) -> str | None:
        return self.cwd and _printable(self.cwd)

    def describe(self) -> ShellState:
        return ShellState(self.shown_cwd, self.is_new, self.secrets(), not self.is_altered)


def _affects_commands(name: str, declaration: str) -> bool:
    """Even those that do not name the variable. A loop's counter, for example, does not."""
    is_exported = not declaration or "x" in declaration.split(" ", 2)[1]
    return name in ("PATH", "HOME", "CDPATH") or (is_exported and name != "OLDPWD")


def _parse(variables: str) -> dict[str, str]:
    found = _DECLARATION.finditer(variables)
    return {each[1]: _writable(each[0]) for each in found if not _NOT_KEPT.fullmatch(each[1])}


def _writable(declaration: str) -> str:
    """Drop the read-only flag, so that a script which sets it can run a second time."""
    _, flags, rest = declaration.split(" ", 2)
    return f"declare -{flags[1:].replace('r', '') or '-'} {rest}"


def _value(declaration: str) -> str:
    """An array's value counts as empty."""
    quoted = declaration.partition("=")[2].removesuffix("\n")
    if quoted.startswith("$'"):
        raw = quoted[2:-1].replace("\\E", "\\033").encode(errors="surrogateescape")
        return codecs.escape_decode(raw, "replace")[0].decode(errors="replace")
    return re.sub(r'\\([$`"\\])', r"\1", quoted[1:-1]) if quoted.startswith('"') else ""


def _printable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
