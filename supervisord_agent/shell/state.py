"""A shell's state: all that an owner's jobs have changed, on top of any caller's environment.

Only changes are kept. So a new value in the caller's environment still arrives, and a job that
changes nothing cannot undo another that ran beside it.
"""

import codecs
import re
from collections.abc import Callable
from typing import NamedTuple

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


class _Dump(NamedTuple):
    cwd: str
    variables: dict[str, str]
    functions: str


class State(Struct, frozen=True):
    """Bytes that are not UTF-8 are surrogate escapes."""

    cwd: str | None = None
    variables: dict[str, str] = {}
    """The `declare` command of each, or "" if it was unset."""
    functions: str = ""
    is_new: bool = False

    def after(self, record: str) -> "State | None":
        """This state plus a job's recorded changes. `None` if its shell did not record its end."""
        *fields, unfinished = record.split("\0")
        if unfinished or len(fields) < 6 or len(fields) % 3:
            return None
        if _lasting(*fields[:3]) == _lasting(*fields[-3:]):  # Most commands change nothing.
            return replace(self, is_new=False)
        start, end = _parse(*fields[:3]), _parse(*fields[-3:])
        unset = dict.fromkeys(start.variables.keys() - end.variables.keys(), "")
        changed = dict(end.variables.items() - start.variables.items())
        functions = self.functions
        if end.functions != start.functions:  # Filtering is slow if there are many, as with nvm.
            before, now = (_OUR_FUNCTION.sub("", each.functions) for each in (start, end))
            functions = functions if now == before else now
        return State(
            self.cwd if end.cwd == start.cwd else end.cwd,
            self.variables | unset | changed,
            functions,
        )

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

    def describe(self) -> ShellState:
        return ShellState(self.cwd and _printable(self.cwd), self.is_new, self.secrets())


def _lasting(cwd: str, variables: str, functions: str) -> tuple[str, ...]:
    """A dump without the lines that always change. This is much faster than parsing it."""
    return cwd, _VOLATILE.sub("", f"\n{variables}"), functions


def _parse(cwd: str, variables: str, functions: str) -> _Dump:
    found = _DECLARATION.finditer(variables)
    kept = {each[1]: _writable(each[0]) for each in found if not _NOT_KEPT.fullmatch(each[1])}
    return _Dump(cwd, kept, functions)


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
