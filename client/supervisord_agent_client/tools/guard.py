"""Advice against commands that waste an agent's time: waiting by `sleep`, and never ending.

This is not a sandbox. A command that slips through only becomes a background job, but a false
refusal leaves the model stuck. So the guard allows a command when in doubt.
"""

import math
import operator
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from getopt import GetoptError, getopt, gnu_getopt
from typing import NamedTuple

from ..platforms import missing_extra

try:
    import tree_sitter_bash
    from tree_sitter import Language, Node, Parser
except ModuleNotFoundError:
    raise missing_extra("tools") from None

_LONGEST_SLEEP = 2
_LONGEST_WAIT = 10
_CPU_SECONDS = 0.05  # Of this thread, so that a busy machine changes no verdict.
CPU_SECONDS_FOR_RULES = 2
_MOST_WORDS = 200


class _Run(NamedTuple):
    """A command that the script waits for, and the seconds that a `timeout` allows it."""

    words: list[str]
    in_loop: bool = False
    limit: float = math.inf

    @property
    def sleep(self) -> float:
        name, *arguments = self.words
        return min(self.limit, sum(map(_seconds, arguments))) if name == "sleep" else 0


def refusal(
    command: str, may_run_forever: bool = False, wait: float = 0, timeout: float | None = None
) -> str | None:
    """Why `command` should not run and what to do instead, or `None` to allow it.

    `may_run_forever` is for a service or a job on a terminal. A command that ends inside a short
    `wait`, by itself or by its `timeout`, is allowed.
    """
    wait = min(wait, _LONGEST_WAIT)
    if not any(name in command for name in ("sleep", *_ENDLESS)) or (timeout or math.inf) < wait:
        return None
    runs = list(_runs(command, _Run([]), time.thread_time() + _CPU_SECONDS))
    sleeps_fit = sum(run.sleep for run in runs) < wait
    # After other work, a sleep is what keeps a service or a terminal open.
    for run in runs[:1] if may_run_forever else runs:
        if _LONGEST_SLEEP < run.sleep < math.inf and not (sleeps_fit or run.in_loop):
            return (
                f"Refused, and nothing was run: `sleep` would wait {run.sleep:g} s, whether or not "
                "anything happens. To wait for a job, call job_wait: it returns as soon as the job "
                "ends or, with `until`, prints a pattern (job_list shows your jobs). To wait for "
                "anything else, test for it in a loop, like `until curl -sf localhost:3000; do "
                "sleep 2; done`. Otherwise, run the command again without the sleep."
            )
        if run.sleep == math.inf and not may_run_forever:
            return (
                "Refused, and nothing was run: this `sleep` never ends. To wait for a job, call "
                "job_wait. To keep something running, call shell with service=true."
            )
        if run.limit == math.inf and _never_ends(*run.words) and not may_run_forever:
            name = run.words[0]
            return (
                f"Refused, and nothing was run: this `{name}` never ends by itself. For one look, "
                f"{_ENDLESS[name].instead}. To watch for a while, put `timeout 5` before `{name}`. "
                "To follow a job, call job_output, or job_wait with `until`. "
                "To keep it running, call shell with service=true, or pty=true for a terminal."
            )
    return None


def _runs(script: str, shell: _Run, deadline: float) -> Iterator[_Run]:
    """What the script of `shell` waits for, behind any wrappers and further shells."""
    for words, in_loop, _ in _awaited_commands(script, deadline):
        if len(words) > _MOST_WORDS or time.thread_time() > deadline:
            continue
        with suppress(GetoptError, RecursionError):
            words, limit = _unwrap(words)
            run = _Run(words, in_loop or shell.in_loop, min(limit, shell.limit))
            yield from _runs(inner, run, deadline) if (inner := _script_in(*words)) else [run]


class Script(NamedTuple):
    commands: list[list[str]]
    """The words of each, wherever it stands. Those behind a wrapper or a shell are there too."""
    is_plain: bool
    """It has only literal words, joined by `&&`, `||`, `;` and `|`."""


def read_script(script: str) -> Script | None:
    """For checking a script against rules. `None` if it is too long to read."""
    deadline = time.thread_time() + CPU_SECONDS_FOR_RULES
    commands: dict[tuple[str, ...], None] = {}
    scripts, is_plain = [script], True
    for text in scripts:  # It grows.
        stack = [syntax_tree(text, deadline)]
        while stack:
            if (node := stack.pop()) is None or time.thread_time() > deadline:
                return None
            is_plain &= node.type in _PLAIN or text is not script
            stack += reversed(node.named_children)
            if node.type == "command" and (words := _words(node, text)):
                commands[tuple(words)] = None
                with suppress(GetoptError):
                    if (inner := _unwrap(words)[0])[0] != os.path.basename(words[0]):
                        commands[tuple(inner)] = None
                    scripts += filter(None, [_script_in(*inner)])
    return Script([*map(list, commands)], is_plain)


# What well-known programs do with their arguments. Each lists only the options that do not change
# that. Any other (`--help`, `top -n1`, `tail --pid`, `ssh -f`) raises `GetoptError`.

_SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_WRAPPERS = {
    "busybox": ("", ""),
    "command": ("p", ""),
    "env": ("iu:C:", "ignore-environment unset= chdir="),
    "exec": ("cla:", ""),
    "nice": ("n:0123456789", "adjustment="),
    "nohup": ("", ""),
    "stdbuf": ("i:o:e:", "input= output= error="),
    "sudo": ("EHnu:g:", "preserve-env non-interactive user= group="),
    "time": ("pv", ""),
    "timeout": ("vk:s:", "foreground preserve-status verbose kill-after= signal="),
}


class _Endless(NamedTuple):
    """The arguments with which a program never ends, and what to run instead."""

    instead: str
    short: str = ""
    long: str = ""
    only_with: str = ""
    operands: range = range(1)


_ONE_OR_MORE = range(1, 1 << 30)
_MONITOR = _Endless("run `top -b -n1`")
_ENDLESS = {
    "btop": _MONITOR,
    "dmesg": _Endless(
        "leave out the follow option",
        "wWHTkxl:",
        "follow follow-new human ctime level=",
        only_with="-w -W --follow --follow-new",
    ),
    "htop": _MONITOR._replace(short="Ctd:p:s:u:"),
    "journalctl": _Endless(
        "use `-n 100` in place of the follow option",
        "abefklqxn:o:p:t:u:S:",
        "follow no-pager system user lines= output= priority= since= unit= user-unit=",
        only_with="-f --follow",
    ),
    "ping": _Endless("add `-c 3`", "46DOnqvi:s:I:W:", operands=range(1, 2)),
    "tail": _Endless(
        "use `tail -n 100` without the follow option",
        "fFqvzc:n:s:0123456789",
        "follow retry quiet verbose bytes= lines= sleep-interval=",
        only_with="-f -F --follow",
        operands=_ONE_OR_MORE,
    ),
    "top": _MONITOR._replace(short="1bciHSd:o:p:u:U:"),
    "watch": _Endless(
        "run the watched command by itself",
        "bcdptwxn:",
        "color differences exec no-title precise interval=",
        operands=_ONE_OR_MORE,
    ),
}


def _seconds(interval: str) -> float:
    """An interval as `sleep` and `timeout` read it. 0 when it is unknown or wrong."""
    if interval.lower() in ("inf", "infinity"):
        return math.inf
    match = re.fullmatch(r"((?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)([smhd]?)", interval, re.ASCII)
    return float(match[1]) * _SECONDS_IN[match[2]] if match else 0


def _unwrap(words: list[str]) -> tuple[list[str], float]:
    """The command behind `sudo`, `env` and the like, and the seconds that `timeout` gives it."""
    limit = math.inf
    while words:
        # `/usr/bin/watch` is the system's program, but `./watch` is the user's own.
        if (name := re.sub(r"^(/usr)?/s?bin/", "", words[0])) not in _WRAPPERS:
            return [name, *words[1:]], limit
        short, long = _WRAPPERS[name]
        _, words = getopt(words[1:], short, long.split())
        if name == "timeout" and words:
            interval, *words = words
            limit = limit if interval == "0" else min(limit, _seconds(interval))
        while words and re.match(r"\w+=", words[0]):
            words = words[1:]
    return [""], limit


def _script_in(name: str, *arguments: str) -> str | None:
    """The script that this command hands to a shell."""
    if name == "eval":
        return " ".join(arguments)
    if name == "ssh":
        harmless = "46ACTXYanqtvxF:J:c:i:l:o:p:"
        _, destination_onwards = getopt([*arguments], harmless)
        return " ".join(getopt(destination_onwards[1:], harmless)[1])
    if name in _SHELLS:
        options, operands = getopt([*arguments], "ceiluvxo:O:", ["login", "noprofile", "norc"])
        if ("-c", "") in options and operands:
            return operands[0]
    return None


def _never_ends(name: str, *arguments: str) -> bool:
    if program := _ENDLESS.get(name):
        parse = getopt if name == "watch" else gnu_getopt
        plain = [re.sub(r"^(--follow|--differences)=.*", r"\1", word) for word in arguments]
        with suppress(GetoptError):
            options, operands = parse(plain, program.short, program.long.split())
            follows = any(option in program.only_with.split() for option, _ in options)
            return len(operands) in program.operands and (follows or not program.only_with)
    return False


# The commands that a script waits for, read from its syntax tree.

_UNKNOWN = "${_}"
"""Stands for a value that is known only at run time. It stays unknown when parsed again."""
_BASH = Language(tree_sitter_bash.language())
_BYTES_BETWEEN_CLOCK_CHECKS = 128
# A pipeline with a syntax error takes quadratic time, in one parser step.
_MOST_PIPES, _MOST_PIPES_FOR_RULES = 500, 2000
_LOOPS = {"while_statement", "for_statement", "c_style_for_statement"}
_NOT_WAITED_FOR = {"function_definition", "process_substitution", "heredoc_body"}
_PLAIN = {
    *("program", "list", "pipeline", "command", "command_name", "comment"),
    *("word", "number", "string", "string_content", "raw_string", "concatenation"),
}
_WAITS = {"wait", "wait $!"}
_CLOSING_WORDS = {"done", "fi", "esac", "}"}
_READS_TO_THE_END = re.compile(
    r"(cat|cut|sort|tail|tee|tr|uniq|wc)( [^(]*)?"
    r"|[ef]?grep(?!.*( -\w*[mqlL]|--[mqsf]|/dev/null)) .*"  # These make grep stop early.
)
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}


def syntax_tree(
    script: str, deadline: float, most_pipes: int = _MOST_PIPES_FOR_RULES
) -> Node | None:
    """Once `time.thread_time()` has passed `deadline`, the rest of the script is left out."""
    source = script.encode("ascii", "replace")  # So that the tree's offsets index the script.

    def read(offset: int, _point: object) -> bytes:
        is_late = time.thread_time() > deadline
        return b"" if is_late else source[offset : offset + _BYTES_BETWEEN_CLOCK_CHECKS]

    return Parser(_BASH).parse(read).root_node if script.count("|") <= most_pipes else None


def _words(command: Node, script: str) -> list[str]:
    words = command.children_by_field_name("name") + command.children_by_field_name("argument")
    return [_value(word, script) for word in words]


def _awaited_commands(script: str, deadline: float) -> list[_Run]:
    """In order, and without calls of its own functions. None if the script cannot be read."""
    if (root := syntax_tree(script, deadline, _MOST_PIPES)) is None or root.has_error:
        return []
    commands, functions, stack = [], set(), [(root, True, False)]
    while stack:
        node, awaited, in_loop = stack.pop()
        # The grammar takes `time while ...; done` for simple commands.
        is_misread = node.type == "command_name" and _text(node, script) in _CLOSING_WORDS
        if is_misread or time.thread_time() > deadline:
            return []
        if node.type == "function_definition":
            functions.add(_text(node.named_children[0], script))
        elif node.type == "command" and awaited:
            commands.append(_Run(_words(node, script), in_loop))
        children = _stages(node, script) if node.type == "pipeline" else _children(node, script)
        stack += [
            (child, awaited and waits, in_loop or node.type in _LOOPS)
            for child, waits in reversed(list(children))
        ]
    return [command for command in commands if functions.isdisjoint(command.words[:1])]


def _children(node: Node, script: str) -> Iterator[tuple[Node, bool]]:
    """Each child, and whether `node` is certain to wait until that child ends by itself."""
    # The grammar gives the `-n1` of `top >out -n1` to the redirect.
    redirects = node.children_by_field_name("redirect")
    is_misread = any(len(each.children_by_field_name("destination")) > 1 for each in redirects)
    waits, children = node.type not in _NOT_WAITED_FOR and not is_misread, node.children
    for index, child in enumerate(children):
        if child.is_named:
            after = children[index + 1 : index + 3]
            detaches = after and after[0].type == "&" and _text(after[-1], script) not in _WAITS
            yield child, waits and not detaches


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
    """A word as its program gets it, with `_UNKNOWN` for each expansion."""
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
            with suppress(ValueError, ZeroDivisionError, RecursionError):
                return str(_calculate(node, script))
    return _UNKNOWN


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
            value: int = _OPERATORS[sign.type](_calculate(left, script), _calculate(right, script))
            if 0 <= value < 2**63:  # Outside this range, bash wraps and rounds unlike Python.
                return value
    raise ValueError
