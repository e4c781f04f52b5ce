"""The commands that a bash script waits for, read from its syntax tree without running it."""

import operator
import re
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...platforms import missing_extra

try:
    import tree_sitter_bash
    from tree_sitter import Language, Node, Parser
except ModuleNotFoundError:
    raise missing_extra("tools") from None

UNKNOWN = "${_}"
"""Stands for a value that is known only at run time. It stays unknown when parsed again."""

_BASH = Language(tree_sitter_bash.language())
_BYTES_BETWEEN_CLOCK_CHECKS = 128
_MOST_PIPES = 500  # A pipeline with a syntax error takes quadratic time, in one parser step.
_LOOPS = {"while_statement", "for_statement", "c_style_for_statement"}
_NOT_WAITED_FOR = {"function_definition", "process_substitution", "heredoc_body"}
_CLOSING_WORDS = {"done", "fi", "esac", "}"}
_READS_TO_THE_END = re.compile(
    r"(cat|cut|sort|tail|tee|tr|uniq|wc)( [^(]*)?"
    r"|[ef]?grep(?!.*( -\w*[mqlL]|--[mqsf]|/dev/null)) .*"  # These make grep stop early.
)
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
}


class Unreadable(Exception):
    """The script does not parse, or parsing takes too long."""


class Command(NamedTuple):
    words: list[str]
    in_loop: bool


class Budget:
    """An allowance of this thread's CPU time, so that a busy machine changes no verdict."""

    def __init__(self, seconds: float) -> None:
        self._end = time.thread_time() + seconds

    @property
    def spent(self) -> bool:
        return time.thread_time() > self._end


def awaited_commands(script: str, budget: Budget) -> list[Command]:
    """The commands that the script waits for, in order, except calls of its own functions."""
    commands, functions = [], set()
    stack = [(_parse(script, budget), True, False)]
    while stack:
        node, awaited, in_loop = stack.pop()
        if budget.spent:
            raise Unreadable
        if node.type == "function_definition":
            functions.add(_text(node.named_children[0], script))
        elif node.type == "command_name" and _text(node, script) in _CLOSING_WORDS:
            raise Unreadable  # The grammar takes `time while ...; done` for simple commands.
        elif node.type == "command" and awaited:
            words = node.children_by_field_name("name") + node.children_by_field_name("argument")
            commands.append(Command([_value(word, script) for word in words], in_loop))
        stack += [
            (child, awaited and waits, in_loop or node.type in _LOOPS)
            for child, waits in reversed(list(_children(node, script)))
        ]
    return [command for command in commands if functions.isdisjoint(command.words[:1])]


def _parse(script: str, budget: Budget) -> Node:
    if script.count("|") > _MOST_PIPES:
        raise Unreadable
    # One byte per character, so that the tree's offsets index the script.
    source = script.encode("ascii", "replace")

    def read(offset: int, _point: object) -> bytes:
        return b"" if budget.spent else source[offset : offset + _BYTES_BETWEEN_CLOCK_CHECKS]

    root = Parser(_BASH).parse(read).root_node
    if root.has_error:
        raise Unreadable
    return root


def _children(node: Node, script: str) -> Iterator[tuple[Node, bool]]:
    """Each child, and whether `node` is certain to wait until that child ends by itself."""
    if node.type == "pipeline":
        yield from _stages(node, script)
        return
    waits = node.type not in _NOT_WAITED_FOR and not _has_arguments_after_a_redirect(node)
    children = node.children
    for index, child in enumerate(children):
        if child.is_named:
            yield child, waits and not _runs_in_background(children[index + 1 : index + 3], script)


def _runs_in_background(following: list[Node], script: str) -> bool:
    if not following or following[0].type != "&":
        return False
    return _text(following[-1], script) not in ("wait", "wait $!")


def _has_arguments_after_a_redirect(node: Node) -> bool:
    """The grammar gives the `-n1` of `top >out -n1` to the redirect."""
    redirects = node.children_by_field_name("redirect")
    return any(len(each.children_by_field_name("destination")) > 1 for each in redirects)


def _stages(pipeline: Node, script: str) -> Iterator[tuple[Node, bool]]:
    """Each stage, and whether only filters that read all their input follow it.

    Any other stage may be cut short by a later stage, or may only be holding its input open.
    """
    stages = pipeline.named_children
    last = len(stages) - 1
    while last and _READS_TO_THE_END.fullmatch(_text(stages[last], script)):
        last -= 1
    for index, stage in enumerate(stages):
        body = stage.child_by_field_name("body")
        if index < last and body and body.type == "list":
            # The grammar reads `a && b 2>&1 | c` as if `a` were piped too.
            *before, piped = body.named_children
            yield from ((command, True) for command in before)
            yield piped, False
        else:
            yield stage, index >= last


def _text(node: Node, script: str) -> str:
    return script[node.start_byte : node.end_byte]


def _value(node: Node, script: str) -> str:
    """A word as its program gets it, with `UNKNOWN` for each expansion."""
    text = _text(node, script)
    match node.type:
        case "command_name" | "concatenation":
            return "".join(_value(part, script) for part in node.children)
        case "word" | "number":
            return re.sub(r"\\(.)", r"\1", text)
        case "raw_string":
            return text[1:-1]
        case "string":
            return _double_quoted(node, script)
        case "arithmetic_expansion":
            try:
                return str(_calculate(node, script))
            except (ValueError, ZeroDivisionError, RecursionError):
                return UNKNOWN
    return UNKNOWN


def _double_quoted(string: Node, script: str) -> str:
    pieces, start = [], string.start_byte + 1
    for part in string.named_children:
        if part.type != "string_content":
            # The grammar can count the blanks before an expansion as part of it.
            blanks = len(text := _text(part, script)) - len(text.lstrip())
            pieces += [script[start : part.start_byte + blanks], _value(part, script)]
            start = part.end_byte
    pieces.append(script[start : string.end_byte - 1])
    return re.sub(r'\\([$`"\\])|\\\n', r"\1", "".join(pieces))


def _calculate(node: Node, script: str) -> int:
    match node.type, node.children:
        case "number", _:
            return int(_text(node, script), 0)
        case "arithmetic_expansion" | "parenthesized_expression", [_, inner, _]:
            return _calculate(inner, script)
        case "binary_expression", [left, sign, right] if sign.type in _OPERATORS:
            value = _OPERATORS[sign.type](_calculate(left, script), _calculate(right, script))
            if 0 <= value < 2**63:  # Outside this range, bash wraps and rounds unlike Python.
                return value
    raise ValueError
