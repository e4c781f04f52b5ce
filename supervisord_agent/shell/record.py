"""Reading what `session.bash` wrote: snapshots of a job's shell, and how two of them differ."""

import codecs
import re
from shlex import quote
from typing import NamedTuple

_QUOTED = r""""(?:[^"\\]++|\\.)*+"|\$'(?:[^'\\]++|\\.)*+'"""
_DECLARATION = re.compile(
    rf"""^declare -\S+ (\w+)(?:[^\n"'$]++|{_QUOTED}|\$)*+\n""", re.MULTILINE | re.DOTALL
)
_VALUE = re.compile(rf"=({_QUOTED})", re.DOTALL)
NOT_KEPT = re.compile(
    r"_|__sva_.*|BASH(_.*|PID|OPTS)?|COMP_.*|EPOCH(SECONDS|REALTIME)|PS[0-4]|S?RANDOM|E?UID"
    r"|HIST(CMD|CONTROL|FILE|FILESIZE|IGNORE|SIZE|TIMEFORMAT)|OPT(ARG|ERR|IND)|COLUMNS|DIRSTACK"
    r"|FUNCNAME|GLOBIGNORE|GROUPS|IFS|LINENO|LINES|MAILCHECK|PIPESTATUS|POSIXLY_CORRECT|PPID"
    r"|POSIX_PEDANTIC|PWD|SECONDS|SHELLOPTS|SHLVL|TMOUT|GPG_TTY"
)
"""The variables that bash maintains, that act as options, or that are about one terminal."""
_VOLATILE = re.compile(r"\ndeclare -\S+ (?:__sva_\w+|BASH_\w+|BASHPID|FUNCNAME|PIPESTATUS|_)\b.*")
# A heredoc can have a line that looks like a function's first or last, but hardly both in a row.
_FUNCTION = re.compile(
    r"^(?:function )?(\S+) \(\) \n(?:.*\n)+?\}.*\n(?:declare -f.*\n)?"
    r"(?=(?:function )?\S+ \(\) \n\{ \n|\Z)",
    re.MULTILINE,
)
_OUR_FUNCTIONS = ("__sva_", "sva_load_login_files")
_ALIAS = re.compile(r"^alias (?:-- )?([^=\n]+)=(?:'[^']*+'|\\')++\n", re.MULTILINE)
_LIMIT = re.compile(r"(-\w)\) (\w+)$", re.MULTILINE)
_OPTIONS = re.compile(r'^declare -\S+ (SHELLOPTS|BASHOPTS)="([\w:-]*)"$', re.MULTILINE)
_REMOVERS = {"function": "unset -f", "alias": "unalias"}


class Snapshot(NamedTuple):
    moment: str
    """`start`, `prompt` if the prompt's hooks have just run, `end`, or any other."""
    cwd: str
    settings: str
    aliases: str
    variables: str
    functions: str
    script: str
    """The job's own, if it is short and has changed an option."""

    def changes_since(self, old: "Snapshot") -> dict[str, str]:
        """The command that makes each change, or "" for a variable that was unset.

        A variable's key is its name. Any other has a space, as in `function f` or `ulimit -n`.
        """
        before: dict[str, str] = {}
        now: dict[str, str] = {}
        for parse, old_text, text in (
            (_variables, _VOLATILE.sub("", old.variables), _VOLATILE.sub("", self.variables)),
            (_functions, old.functions, self.functions),
            (_aliases, old.aliases, self.aliases),
            (_settings, old.settings, self.settings),
        ):
            if text != old_text:  # Most commands change nothing, and parsing is slow.
                before |= parse(old_text)
                now |= parse(text)
        removed = {key: _removal(key) for key in before.keys() - now.keys()}
        return removed | {key: text for key, text in now.items() if text != before.get(key)}

    def declared(self) -> dict[str, str]:
        return _variables(self.variables)

    def options_since(self, old: "Snapshot") -> dict[str, str]:
        """For each option that differs, the command that makes it so."""
        before, now = old._options(), self._options()
        on = {name: "set -o" if is_set else "shopt -s" for name, is_set in now - before}
        off = {name: "set +o" if is_set else "shopt -u" for name, is_set in before - now}
        return {name: f"{command} {name}" for name, command in sorted((on | off).items())}

    def _options(self) -> set[tuple[str, bool]]:
        lists = _OPTIONS.findall(self.variables)
        return {(name, kind == "SHELLOPTS") for kind, names in lists for name in names.split(":")}


def snapshots(record: str) -> list[Snapshot]:
    """Empty if the shell did not record both its start and its end."""
    written = [each.split("\0\n") for each in record.split("\0#")[1:]]
    whole = [fields[:-1] for fields in written if len(fields) == len(Snapshot._fields) + 1]
    if not whole or whole[0][0] != "start" or whole[-1][0] != "end":
        return []
    return list(map(Snapshot._make, whole))


def is_exported(declaration: str) -> bool:
    return bool(declaration) and "x" in declaration.split(" ", 2)[1]


def values(declaration: str) -> list[str]:
    """One for a plain variable, and any number for an array."""
    return list(map(_unquoted, _VALUE.findall(declaration)))


def _unquoted(quoted: str) -> str:
    if quoted.startswith('"'):
        return re.sub(r'\\([$`"\\])', r"\1", quoted[1:-1])
    raw = quoted[2:-1].replace("\\E", "\\033").encode(errors="surrogateescape")
    return codecs.escape_decode(raw, "replace")[0].decode(errors="replace")


def _variables(text: str) -> dict[str, str]:
    found = _DECLARATION.finditer(text)
    return {each[1]: _writable(each[0]) for each in found if not NOT_KEPT.fullmatch(each[1])}


def _writable(declaration: str) -> str:
    """Drop the read-only flag, so that a script which sets it can run a second time."""
    _, flags, rest = declaration.split(" ", 2)
    return f"declare -{flags[1:].replace('r', '') or '-'} {rest}"


def _functions(text: str) -> dict[str, str]:
    found = (each for each in _FUNCTION.finditer(text) if not each[1].startswith(_OUR_FUNCTIONS))
    return {f"function {each[1]}": each[0] for each in found}


def _aliases(text: str) -> dict[str, str]:
    return {f"alias {each[1]}": each[0] for each in _ALIAS.finditer(text)}


def _settings(text: str) -> dict[str, str]:
    limits = {f"ulimit {flag}": f"ulimit -S {flag} {n}\n" for flag, n in _LIMIT.findall(text)}
    return limits | {"umask -p": text[: text.find("\n") + 1]}


def _removal(key: str) -> str:
    kind, _, name = key.partition(" ")
    return f"{_REMOVERS[kind]} -- {quote(name)}\n" if name and kind in _REMOVERS else ""
