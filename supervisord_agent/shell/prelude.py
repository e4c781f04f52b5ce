"""Putting a job's prelude together."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from shlex import join, quote
from typing import NamedTuple

from supervisord_agent import secret_values

from .record import NOT_KEPT
from .state import State

_POSIX_VARIABLES = ("POSIXLY_CORRECT", "POSIX_PEDANTIC")
_OPTION_LISTS = ("BASHOPTS", "SHELLOPTS")
WITHHELD = ("BASH_ENV", *_POSIX_VARIABLES, *_OPTION_LISTS)
"""Bash acts on these as it starts, and would skip the prelude or run it under the job's options.

So bash starts without them, and the prelude sets them and does what bash would have done.
"""

# Read now, because an upgrade can replace the files under a running daemon. Comments cost time.
_WATCH_SECRETS, _PIPELINES, _SESSION, _HOOKS, _LOGIN = (
    re.sub(r"(?m)^ *(#.*\n)?", "", Path(__file__).with_name(f"{name}.bash").read_text())
    for name in ("secrets", "pipelines", "session", "hooks", "login")
)
_PYTHON = os.path.realpath(sys.executable)
_DIGESTER = f"exec({Path(secret_values.__file__).read_text()!r})"  # One line: see record.py.
_HINTS = "|".join(f"*{hint}*" for hint in secret_values.HINTS)
_SECRETS = f"""
__sva_digest() {{ {join([_PYTHON, "-IS", "-c", _DIGESTER, secret_values.SALT])}; }}
__sva_has_hint() {{ case ${{1^^}} in {_HINTS}) ;; *) return 1 ;; esac; }}
{_WATCH_SECRETS}"""
# It keeps `$_`, and suspends `set -T`, under which our functions would run a script's RETURN trap.
# Bash reads a trap anew each time, so backslashes keep the user's aliases out of it.
_BEFORE_EACH_COMMAND = r"""\builtin trap '{{ __sva_was=("${{PIPESTATUS[*]}}" "$-" "$_")
\builtin set +T; {} "$__sva_was" || \builtin trap - "${{__sva_traps[@]}}"
[[ ${{__sva_was[1]}} != *T* ]] || \builtin set -T; \builtin : "${{__sva_was[2]}}"
}} {} 2>/dev/null' DEBUG"""
# With no input, `rm -i` would delete nothing and succeed.
_ASKS_FIRST = re.compile(r"='(?:command |sudo )?(?:\\|\S*/)?g?(?:rm|cp|mv|ln)(?: +-[\w=-]+)+")
_ASKING = re.compile(r" +(?:-[iI]+|--interactive[=\w]*)(?![\w-])|(?<= )(-[a-zA-Z]*?)[iI]+")
_FEW_NAMES = 500
_INHERITED = "# What this job inherits ends here."
_LOADS_VARIABLES = re.compile(
    rb"(?m)(?:^|[;&|{)!]|\b(?:if|then|else|do|time) )[ \t]*+"
    rb"""(?:(?:source|\.|eval)[ \t]|export +["`$])"""
)
_LONGEST_SEARCHED = 64 << 10
_ASSIGNED = re.compile(rb"(?:^|[\s;&|{])(\w++=|read [\w -]++)")
# An interactive bash with no terminal complains as it starts. It would also cut the history file.
# The script stays out of the function, where record.py could take one of its `}` for the end.
_LOGIN_COMMAND = f"""
__sva_login={quote(_LOGIN)}
sva_load_login_files() {{
    unset {" ".join(_POSIX_VARIABLES)}
    export -n {" ".join(_OPTION_LISTS)}
    HISTFILE=/dev/null exec "$BASH" --noprofile --norc +o history -i \\
        -c "$(declare -f __sva_{{dump,write,list,digest,digest_new,has_hint}}
            declare -p __sva_{{record,secrets,known}})"$'\\n'"$__sva_login" \\
        bash "$@" 2>/dev/null
}}
"""


class Session(NamedTuple):
    state: State
    record: str
    """The file that the job's shell writes its state to, if that file exists."""


def may_gain_secrets(script: bytes) -> bool:
    """Whether the script may load a secret. If so, it gets a prelude without asking for one."""
    if len(script) > _LONGEST_SEARCHED:
        return True
    assigned = b" ".join(_ASSIGNED.findall(script)).decode()
    return secret_values.has_hint(assigned) or bool(_LOADS_VARIABLES.search(script))


def without_session(withheld: Mapping[str, str], watch_pipelines: bool) -> str:
    step = "__sva_watch" if watch_pipelines else "__sva_note"
    watch = [_SECRETS, _PIPELINES if watch_pipelines else "", _BEFORE_EACH_COMMAND.format(step, "")]
    return "\n".join([_callers_own(withheld), *watch, *_modes(withheld)])


def for_session(withheld: Mapping[str, str], session: Session, cwd: str) -> str:
    state, record = session
    loaders = state.loaders()
    step, redirection = ("__sva_step_with_hooks", "9>&2") if loaders else ("__sva_step", "")
    return "\n".join(
        [
            _callers_own(withheld),
            f"[[ $PWD == {quote(cwd)} ]] || cd -- {quote(cwd)} 2>/dev/null",  # It may be a link.
            f"[[ ${{__sva_record-}} ]] || __sva_record={quote(record)}",  # See launched.py.
            _LOGIN_COMMAND if state.is_new else "",
            _SECRETS,
            _PIPELINES,
            _SESSION,
            *_load(state),
            f"__sva_hooks=({join(loaders)})\n{_HOOKS}" if loaders else "",
            "__sva_dump start",
            _INHERITED,
            "__sva_prompt 9>&2; __sva_dump prompt" if loaders else "",
            "((! ${#BASH_ALIASES[@]})) || builtin shopt -s expand_aliases",
            _BEFORE_EACH_COMMAND.format(step, redirection),
            *_modes(withheld),
        ]
    )


def inheriting(prelude: str, changes: State) -> str:
    """A session's prelude, which now begins its job with what an earlier job changed.

    They come after the shell's first record of itself, and so count as this job's changes too.
    """
    before, mark, after = prelude.rpartition(_INHERITED)
    enter = f"builtin cd -- {quote(changes.cwd)} || exit" if changes.cwd else ""
    return "\n".join([before, enter, *_load(changes), "__sva_dump inherited", mark + after])


def _load(state: State) -> Iterator[str]:
    variables = {name: it for name, it in state.variables.items() if not NOT_KEPT.fullmatch(name)}
    kinds: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for key, command in state.definitions.items():
        kind, _, name = key.partition(" ")
        kinds[kind][name] = command
    functions = kinds.pop("function", {})
    if variables:
        yield _quietly(f"unset -v {name}\n{text}" for name, text in variables.items())
    if functions or state.functions:  # One with extended patterns cannot be read without extglob.
        yield "__sva_undo=-u; ! builtin shopt -q extglob || __sva_undo=-s; builtin shopt -s extglob"
        yield _quietly([state.functions, *functions.values()])
        yield "builtin shopt $__sva_undo extglob"
    for commands in kinds.values():
        yield _quietly(f"builtin {command}" for command in commands.values())
    for alias in filter(_ASKS_FIRST.search, kinds["alias"].values()):
        yield f"[[ -t 0 ]] || builtin {_ASKS_FIRST.sub(_without_asking, alias)}"
    for kind, names in ("variables", variables), ("functions", functions):
        if len(names) > _FEW_NAMES:  # See __sva_list.
            yield f"__sva_{kind}+=({join(names)})"


def _without_asking(command: re.Match[str]) -> str:
    return _ASKING.sub(r"\1", command[0])


def _quietly(commands: Iterable[str]) -> str:
    return f"builtin eval {quote(''.join(commands))} 2>/dev/null"


def _callers_own(withheld: Mapping[str, str]) -> str:
    """The prelude has taken the place of the caller's `BASH_ENV`, so it does that one's work."""
    if "BASH_ENV" not in withheld:
        return "unset BASH_ENV"
    assignment = f"BASH_ENV={quote(withheld['BASH_ENV'])}"
    if _set_options(withheld) & {"posix", "privileged"}:  # In these modes, bash ignores it.
        return assignment
    home, path = re.split("(?<=^~/)|^(?!~/)", withheld["BASH_ENV"].replace('"', r"\""), maxsplit=1)
    expand = quote(f'__sva_file={home}"{path}"')  # As bash expands it.
    return f'{assignment}; eval {expand}; [[ ! -e $__sva_file ]] || . "$__sva_file"'


def _modes(withheld: Mapping[str, str]) -> list[str]:
    """The prelude's last lines, which put bash in the modes that the job asked for."""
    options = _set_options(withheld)
    commands = [
        ("shopt -so", options & {"posix"}),  # First: bash 5.0 and older set POSIXLY_CORRECT=y here.
        ("export", {f"{name}={withheld[name]}" for name in _POSIX_VARIABLES if name in withheld}),
        ("export", withheld.keys() & _OPTION_LISTS),
        ("shopt -s", _split(withheld.get("BASHOPTS", ""))),
        ("shopt -so", options - {"posix"}),  # Last, so that xtrace shows none of our work.
    ]
    return [rf"\builtin {name} -- {join(sorted(words))} 2>&-" for name, words in commands if words]


def _set_options(withheld: Mapping[str, str]) -> set[str]:
    options = _split(withheld.get("SHELLOPTS", ""))
    return options | {"posix"} if withheld.keys() & _POSIX_VARIABLES else options


def _split(options: str) -> set[str]:
    return set(options.split(":")) - {""}
