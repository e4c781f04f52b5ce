"""Which of the commands that the user's prompt runs can change the environment.

Those of direnv, mise and their like can. Those that draw the prompt, set a title or save the
history cannot, so they are never run. This goes by what their code does, and knows no tool's name.
"""

import re
from collections.abc import Iterator, Mapping

from .record import values

HOLDS_HOOKS = re.compile(r"(?i)\w*prompt_command\w*|precmd_functions")
"""Bash's own variable, and those to which prompts and hook libraries move its commands."""

_QUOTED = r""""(?:\\.|[^"\\])*+"|'[^']*+'|\\."""
_PIECE = re.compile(rf"(?:{_QUOTED}|#.*|[^;\n])*+[;\n]?")
_OPENS = re.compile(r"\b(?:if|case|for|while|until)\s|\{|[|&]\s*\Z")
_CLOSES = re.compile(r"\b(?:fi|esac|done)\b|\}")
_STARTS = r"(?m)(?:^|[;&|({]|\b(?:then|else|do|builtin|command) )[ \t\\]*+"
_LOADS = re.compile(
    rf"""{_STARTS}(?:source |\. |eval (?:-- )?"?(?:\$\(|`)|PATH=|(?:export|declare -gx) (?!PS\d))"""
)
_EVALS = re.compile(f"{_STARTS}eval ")
_DRAWS = re.compile(r"\bPS1\+?=")
_TAKES_OUR_TRAP = re.compile(r"\btrap .* DEBUG\b")
_WORD = re.compile(r"\w[\w:.-]*+")


def that_load(variables: Mapping[str, str], definitions: Mapping[str, str]) -> list[str]:
    """The arguments are those of a `State`."""
    held = [
        code
        for name in filter(HOLDS_HOOKS.fullmatch, variables)
        for code in values(variables[name])
    ]
    commands = dict.fromkeys(each for code in held for each in _commands(code))
    return [each for each in commands if _loads(each, variables, definitions)]


def _commands(code: str) -> Iterator[str]:
    """Split a list of commands, but not inside one such as `if`."""
    command = ""
    for piece in _PIECE.findall(code):
        command += piece
        bare = re.sub(_QUOTED, "''", command)
        is_closed = len(_OPENS.findall(bare)) <= len(_CLOSES.findall(bare))
        if is_closed and bare.count("(") <= bare.count(")"):
            yield command.strip("; \n")
            command = ""
    yield command


def _loads(command: str, variables: Mapping[str, str], definitions: Mapping[str, str]) -> bool:
    """Whether it does so itself, or through a function that it names or finds in a variable."""
    reached, seen = [command], set[str]()
    for code in reached:
        if _TAKES_OUR_TRAP.search(code):
            return False
        # A prompt such as starship uses `eval` to run the hooks whose place it took.
        if _LOADS.search(code) or (_EVALS.search(code) and not _DRAWS.search(code)):
            return True
        words = set(_WORD.findall(code))
        for name in words & variables.keys():
            if not HOLDS_HOOKS.fullmatch(name):
                words.update(values(variables[name]))
        reached += filter(None, (definitions.get(f"function {it}") for it in sorted(words - seen)))
        seen |= words
    return False
