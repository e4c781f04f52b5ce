"""Putting a job's prelude together."""

from pathlib import Path
from shlex import quote
from typing import NamedTuple

from .state import State

# Read now, because an upgrade can replace the files under a running daemon.
_PIPELINES, _SESSION, _LOGIN = (
    Path(__file__).with_name(f"{name}.bash").read_text()
    for name in ("pipelines", "session", "login")
)
# An interactive bash with no terminal complains as it starts. It would also cut the history file.
_LOGIN_COMMAND = f"""
sva_load_login_files() {{
    HISTFILE=/dev/null exec "$BASH" --noprofile --norc +o history -i \\
        -c "$(declare -f __sva_dump; declare -p __sva_record)"$'\\n'{quote(_LOGIN)} \\
        bash "$@" 2>/dev/null
}}
"""


class Session(NamedTuple):
    state: State
    record: str
    """The file that the job's shell writes its state to, if that file exists."""


def for_pipelines(bash_env: str) -> str:
    return _callers_own(bash_env) + _PIPELINES


def for_session(bash_env: str, session: Session, cwd: str) -> str:
    state, record = session
    variables = "".join(f"unset -v {name}\n{text}" for name, text in state.variables.items())
    return "\n".join(
        [
            _callers_own(bash_env),
            f"[[ $PWD == {quote(cwd)} ]] || cd -- {quote(cwd)} 2>/dev/null",  # It may be a link.
            f"eval {quote(variables)} 2>/dev/null",
            # A function that uses extended patterns cannot be read back without this option.
            f"shopt -s extglob; eval {quote(state.functions)} 2>/dev/null",
            "builtin shopt -u extglob",
            f"__sva_record={quote(record)}",
            _LOGIN_COMMAND if state.is_new else "",
            _PIPELINES,
            _SESSION,
        ]
    )


def _callers_own(bash_env: str) -> str:
    """The prelude has taken the place of the caller's `BASH_ENV`, so it does that one's work."""
    if not bash_env:
        return "unset BASH_ENV\n"
    return f'BASH_ENV={quote(bash_env)}; [[ ! -e $BASH_ENV ]] || . "$BASH_ENV"\n'
