"""What a call of `shell` or `job_send` would run, and where. Nothing here runs it.

OpenCode's plugin sends `sva/review` before each such call, and has OpenCode judge the answer. So a
script is split as OpenCode's own `bash` tool splits it, with the same grammar.

Claude Code's mod asks only where. A mod can call only the tools that the model has, so it asks with
an argument that none of them has.
"""

import asyncio
import json
import os
import re
import time
from collections.abc import Iterator
from typing import Any, cast

import msgspec
from mcp import MCPError, types
from mcp.server import ServerRequestContext
from msgspec import Struct
from tree_sitter import Node

from supervisord_agent_client import Invalid
from supervisord_agent_client.tools import JobSend, Shell, parse
from supervisord_agent_client.tools.guard import CPU_SECONDS_FOR_RULES, syntax_tree

from ..conversation import Conversation, Conversations

METHOD = "sva/review"
PLACE_OF = "sva_place_of"

_WORDS = {"command_name", "word", "string", "raw_string", "concatenation"}
_MOVES = {"cd", "chdir", "pushd", "popd"}
_TAKES_PATHS = _MOVES | {"cat", "chmod", "chown", "cp", "mkdir", "mv", "rm", "touch"}
_ONLY_A_MOVE = re.compile(r"cd( +[\w./~-]+)?")
# OpenCode's "always" keeps one to three words, by program. Three never allows more than it would.
_WORDS_TO_REMEMBER = 3
_INTERRUPT = re.compile(r"(?i)(\^|c-|(ctrl|control)[-+])[cd]")
_EDITS_THE_LINE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f]|![^\s=(]|^\^", re.MULTILINE)
"""Control characters, and bash's history expansion."""


class Review(Struct):
    commands: dict[str, str] = {}
    """Each simple command, with the pattern that the user's answer "always" would allow."""
    directories: list[str] = []
    """Where it runs, and the directories of the files that it plainly names."""
    is_complete: bool = True
    """If not, it may run something that is not in `commands`."""


class Params(types.RequestParams):
    conversation: str
    name: str
    arguments: dict[str, Any]


class _Question(Struct):
    meta: dict[str, object]
    call: dict[str, object]


async def review(
    conversations: Conversations, context: ServerRequestContext, params: Params
) -> dict[str, Any]:
    try:
        call = parse(params.name, params.arguments, conversations.tool_options["session"])
    except Invalid as error:
        raise MCPError(types.INVALID_PARAMS, str(error)) from None
    found, conversation = Review(), conversations.get(params.conversation)
    if isinstance(call, Shell):
        directory, _ = await _place(call, conversation, conversations.tool_options)
        found = await asyncio.to_thread(of_script, call.command, directory or ".")
    elif isinstance(call, JobSend):
        found = await asyncio.to_thread(of_typing, call)
    if conversation.client.host:
        found.directories = []
    return dict(msgspec.to_builtins(found))


async def place_of(asked: object, conversations: Conversations) -> str:
    """The answer to Claude Code's mod, as JSON."""
    question, options = msgspec.convert(asked, _Question), conversations.tool_options
    try:
        call = cast(Shell, parse("shell", question.call, options["session"]))
    except Invalid:  # The call will run nothing, so the user need not be asked.
        return json.dumps({"directory": None, "is_plain": True})
    directory, is_plain = await _place(call, conversations.of_call(question.meta), options)
    directory = directory and await asyncio.to_thread(os.path.realpath, directory)
    return json.dumps({"directory": directory, "is_plain": is_plain})


async def _place(
    call: Shell, conversation: Conversation, options: dict[str, Any]
) -> tuple[str | None, bool]:
    """The call's directory, and whether its command would do the same as in a new shell."""
    if conversation.client.host:  # The rules about directories are for this machine's.
        return None, False
    start, is_plain = conversation.cwd or ".", True
    if options["session"] and not getattr(call, "fresh", False):
        state = await conversation.client.shell_state(
            sandbox=options["sandbox"], workspace=".", writable=options["writable"]
        )
        # The jobs in `after` may yet leave it another directory and other variables.
        start, is_plain = state.cwd or start, state.is_plain and not call.after
    own = await asyncio.to_thread(os.path.expanduser, call.cwd or "")
    return os.path.join(start, own), is_plain


def of_typing(send: JobSend) -> Review:
    """A shell may be what reads the input. What it would run is known only for whole lines."""
    keys = [key.strip().lower() for key in send.keys or []]
    found = of_script(send.input, ".")
    presses_enter = keys[:1] == ["enter"] or (not keys and send.enter is not False)
    leaves_a_line_open = send.input[-1:] not in ("", "\n") and not presses_enter
    has_other_keys = any(key != "enter" and not _INTERRUPT.fullmatch(key) for key in keys)
    if leaves_a_line_open or has_other_keys or _EDITS_THE_LINE.search(send.input):
        found.is_complete = False
    return found


def of_script(script: str, cwd: str) -> Review:
    def text(node: Node) -> str:
        return script[node.start_byte : node.end_byte].strip()

    # The kernel follows a link before `..`, so a path's text alone can hide where it leads.
    found = Review(directories=[os.path.abspath(cwd), os.path.realpath(cwd)], is_complete=False)
    deadline = time.thread_time() + CPU_SECONDS_FOR_RULES
    if root := syntax_tree(script, deadline):
        found.is_complete = not root.has_error and time.thread_time() <= deadline
        for command, statement in _commands(root):
            words = [text(child) for child in command.children if child.type in _WORDS] or [""]
            if words[0] in _TAKES_PATHS:
                found.directories += _directories(words[1:], cwd)
            if words[0] not in _MOVES:
                found.commands[text(statement)] = " ".join([*words[:_WORDS_TO_REMEMBER], "*"])
    # A script with no command can still do harm, as `> file` does.
    if not found.commands and (whole := script.strip()) and not _ONLY_A_MOVE.fullmatch(whole):
        found.commands[whole] = whole
    return found


def _commands(root: Node) -> Iterator[tuple[Node, Node]]:
    """Each simple command at any depth, and the same with its redirections."""
    stack = [(root, root)]
    while stack:
        node, parent = stack.pop()
        if node.type == "command":
            yield node, parent if parent.type == "redirected_statement" else node
        stack += [(child, node) for child in reversed(node.named_children)]


def _directories(arguments: list[str], cwd: str) -> Iterator[str]:
    for word in arguments:
        is_quoted = len(word) > 1 and word[0] == word[-1] and word[0] in "'\""
        before_a_glob = re.split(r"[?*\[]", word[1:-1] if is_quoted else word)[0]
        if before_a_glob and not word.startswith("-") and not re.search("[$`]", before_a_glob):
            path = os.path.abspath(os.path.join(cwd, os.path.expanduser(before_a_glob)))
            yield path if os.path.isdir(path) else os.path.dirname(path)
