"""How each model API formats a tool, a call and a result. Nothing here does any I/O."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from ..protocol.errors import Invalid
from ..tools import Tool, ToolResult

Api = Literal["openai-chat", "openai-responses", "anthropic"]
Json = dict[str, Any]

# OpenAI can run these tools itself, and their outputs then stand in the middle of a reply.
_HOSTED_OUTPUTS = ("shell_call_output", "tool_search_output", "program_output")


class ToolCall(NamedTuple):
    """A call as the model made it. `arguments` is JSON text from OpenAI, a dict from Anthropic."""

    id: str
    name: str
    arguments: object


def definition(api: Api, tool: Tool) -> Json:
    named: Json = {"name": tool.name, "description": tool.description}
    if api == "anthropic":
        return named | {"input_schema": tool.schema}
    if api == "openai-chat":
        return {"type": "function", "function": named | {"parameters": tool.schema}}
    # A strict schema has no optional arguments.
    return {"type": "function", **named, "parameters": tool.schema, "strict": False}


def answers(api: Api, results: Mapping[str, Sequence[ToolResult]]) -> list[Json]:
    """The messages that give each call id its results."""
    items: list[Json] = []
    for id, group in results.items():
        text, failed = "\n\n".join(r.text for r in group), any(r.is_error for r in group)
        if api == "anthropic":
            item = {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed}
        elif api == "openai-chat":
            item = {"role": "tool", "tool_call_id": id, "content": text}
        else:
            item = {"type": "function_call_output", "call_id": id, "output": text}
        items.append(item)
    return [{"role": "user", "content": items}] if api == "anthropic" and items else items


class _Part(Struct):
    """A Chat Completions call or its function, or an Anthropic content block."""

    type: str | None = None
    id: str | None = None
    function: "_Part | None" = None
    custom: "_Part | None" = None
    name: str | None = None
    arguments: Any = None
    input: Any = None
    tool_use_id: str | None = None


class _Message(Struct):
    """The fields that we read from a message or a Responses item (a dict or an SDK object)."""

    role: str | None = None
    type: str | None = None
    content: str | list[_Part] | None = None
    tool_calls: list[_Part] | None = None
    tool_call_id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None

    @property
    def blocks(self) -> list[_Part]:
        return self.content if isinstance(self.content, list) else []

    @property
    def is_from_model(self) -> bool:
        is_answer = (self.type or "").endswith(("_output", "_approval_response"))
        return self.role in ("assistant", None) and not is_answer

    def calls(self) -> Iterator[ToolCall]:
        """As Chat Completions, Responses and Anthropic write them, in that order."""
        for call in self.tool_calls or ():
            function = call.function or call.custom or _Part()
            yield ToolCall(call.id or "", function.name or "", function.arguments)
        if self.type == "function_call":
            yield ToolCall(self.call_id or "", self.name or "", self.arguments)
        for block in self.blocks:
            if block.type == "tool_use":
                yield ToolCall(block.id or "", block.name or "", block.input)


def unanswered(api: Api, messages: Sequence[object]) -> list[ToolCall]:
    """The unanswered calls of the newest reply only: older replies had other job keys."""
    if not isinstance(messages, list | tuple):
        raise Invalid(
            f"messages must be a list that ends with the model's reply, not a "
            f"{type(messages).__name__}. Give the conversation as you would send it to the API."
        )
    answered: set[str | None] = set()
    for item in (rest := map(_read, reversed(messages))):
        if item.is_from_model:
            reply = [item]
            if api == "openai-responses":  # There, a reply is a run of items.
                reply += takewhile(lambda it: it.is_from_model or it.type in _HOSTED_OUTPUTS, rest)
            calls = [call for each in reversed(reply) for call in each.calls()]
            return [call for call in calls if call.id not in answered]
        answered |= {item.call_id, item.tool_call_id, *(each.tool_use_id for each in item.blocks)}
    return []


def _read(message: object) -> _Message:
    try:
        read = msgspec.convert(message, _Message, from_attributes=True)
    except msgspec.ValidationError as error:
        raise Invalid(f"A message cannot be read: {error}. Give it as the API does.") from None
    if read.role is None and read.type is None:
        raise Invalid(
            f"A {type(message).__name__} with no role and no type is not a message. Add "
            "`choices[0].message` of a chat completion, and each item in a response's `output`."
        )
    return read
