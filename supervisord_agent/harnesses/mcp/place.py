"""Where a `shell` call would run. Claude Code's mod needs that to apply rules about directories.

A mod can call only the tools that the model has, so it asks with an argument that none of them has.
"""

import asyncio
import json
import os

import msgspec

from ..conversation import Conversations

PLACE_OF = "sva_place_of"


class _Call(msgspec.Struct):
    cwd: str | None = None
    fresh: bool | None = None


class _Question(msgspec.Struct):
    meta: dict[str, object]
    call: _Call


async def place_of(asked: object, conversations: Conversations) -> str:
    """As JSON. `is_plain` says that a command would do there what it does in a new shell."""
    question = msgspec.convert(asked, _Question, strict=False)
    conversation, options = conversations.of_call(question.meta), conversations.tool_options
    if conversation.client.host:
        return json.dumps({"directory": None, "is_plain": False})
    path, is_plain = conversation.cwd or ".", True
    if not question.call.fresh:
        state = await conversation.client.shell_state(
            sandbox=options["sandbox"], workspace=".", writable=options["writable"]
        )
        path, is_plain = state.cwd or path, state.is_plain
    directory = await asyncio.to_thread(_resolve, path, question.call.cwd or "")
    return json.dumps({"directory": directory, "is_plain": is_plain})


def _resolve(start: str, cwd: str) -> str:
    return os.path.realpath(os.path.join(start, os.path.expanduser(cwd)))
