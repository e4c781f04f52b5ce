"""The syntax of an env file, which is Docker Compose's. No error shows a value."""

import re
from collections.abc import Mapping

ENTRY = re.compile(
    r"""
    (?:\s|\#.*)++
    | (?:export[^\S\n]+)? (?P<name>[\w.\[\]-]+) [^\S\n]*+
      (?: $ | [=:] [^\S\n]*+
          (?: '(?P<single>(?:[^'\\]|\\[\s\S])*+)'
            | "(?P<double>(?:[^"\\]|\\[\s\S])*+)"
            | (?!['"])(?P<bare>.*) ) )
    | (?P<bad> .+ )
    """,
    re.VERBOSE | re.MULTILINE,
)
_ESCAPE = re.compile(r"\\(0[0-3][0-7]{2}|.)")
_ESCAPED = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True)) | {"$": "$$"}
_REFERENCE = re.compile(r"\$(?:\$|(?P<name>[A-Za-z_]\w*)|(?P<brace>\{))", re.ASCII)
_IN_BRACES = re.compile(r"([A-Za-z_]\w*)(?:(:?)([-+?])(.*))?", re.ASCII)
# Compose does not count a brace that directly follows an opening one.
_BRACE = re.compile(r"\{.?|\}|\n")


class BadLine(Exception):
    """Whoever reads the file adds its name and the line to this message."""


def value_of(entry: re.Match[str], known: Mapping[str, str], unset: list[str]) -> str | None:
    """It adds to `unset` each variable that the value uses and `known` lacks."""
    if entry["single"] is not None:
        return re.sub(r"\\(')|(\\.)", r"\1\2", entry["single"])
    if entry["double"] is not None:
        return _expand(_ESCAPE.sub(_unescape, entry["double"]), known, unset)
    if entry["bare"] is not None:
        return _expand(entry["bare"].partition(" #")[0].rstrip(), known, unset)
    return known.get(entry["name"])


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code, 8)) if len(code) > 1 else _ESCAPED.get(code, escape[0])


def _expand(text: str, known: Mapping[str, str], unset: list[str]) -> str:
    parts, position = [], 0
    while reference := _REFERENCE.search(text, position):
        parts.append(text[position : reference.start()])
        position, inside = reference.end(), reference["name"]
        if reference["brace"]:
            end = _closing_brace(text, reference.start("brace"))
            position, inside = end + 1, text[position:end]
        parts.append("$" if inside is None else _look_up(inside, known, unset))
    return "".join(parts) + text[position:]


def _closing_brace(text: str, opening: int) -> int:
    """The one that balances it, or else the last one on its line."""
    depth, line_end = 0, len(text)
    for brace in _BRACE.finditer(text, opening):
        if brace[0] == "\n":
            line_end = brace.start()
            break
        depth += -1 if brace[0] == "}" else 1
        if depth == 0:
            return brace.start()
    if (last := text.rfind("}", opening, line_end)) < 0:
        raise BadLine("a `${` is not closed. Add the `}`, or put the value in single quotes")
    return last


def _look_up(reference: str, known: Mapping[str, str], unset: list[str]) -> str:
    if not (match := _IN_BRACES.fullmatch(reference)):
        raise BadLine(
            "a `${...}` is not valid. Write ${NAME} or ${NAME:-default}, or put the value in "
            "single quotes"
        )
    name, colon, operator, word = match.groups()
    value = known.get(name, "")
    is_set = bool(value) if colon else name in known
    if operator == "+":
        return _expand(word, known, unset) if is_set else ""
    if is_set:
        return value
    if operator == "-":
        return _expand(word, known, unset)
    if operator == "?":
        raise BadLine(f"it requires a value for {name}. Set that variable")
    unset.append(name)
    return ""
