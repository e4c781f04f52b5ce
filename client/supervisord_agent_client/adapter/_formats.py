"""How each model API formats a tool, a call and a result. Nothing here does any I/O."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from ..protocol.errors import Invalid
from ..tools import Tool, ToolResult, native
from ..tools.native import Json

T = TypeVar("T")
Api = Literal["openai-chat", "openai-responses", "anthropic"]

_OPEN_CALL = '<open_call job="{job}">{call}</open_call>\n'
"""Begins the first result of a call that stays open. It is the only record of the call's job."""
_IS_OPEN_CALL = re.compile(_OPEN_CALL.format(job=r"(?P<job>\w+)", call="(?P<call>.*)"))


@dataclass(frozen=True)
class ToolCall:
    """A call as the model made it. `arguments` is JSON text from OpenAI, a dict from Anthropic."""

    id: str
    name: str
    arguments: object
    toolset: str | None = None
    """The Anthropic toolset or OpenAI namespace that the tool belongs to."""
    caller: Json | None = None
    is_async: bool = False
    is_shell_call: bool = False
    """It is OpenAI's `shell_call`, whose `arguments` are its `action`."""
    status: str | None = None


@dataclass
class Answer:
    call: ToolCall
    results: list[ToolResult] = field(default_factory=list)
    open_until: str | None = None
    """If the call stays open, the id of its job."""


def definition(api: Api, tool: Tool) -> Json:
    named: Json = {"name": tool.name, "description": tool.description}
    if api == "anthropic":
        return named | {"input_schema": tool.schema}
    if api == "openai-chat":
        return {"type": "function", "function": named | {"parameters": tool.schema}}
    # A strict schema has no optional arguments.
    return {"type": "function", **named, "parameters": tool.schema, "strict": False}


def as_messages(api: Api, answers: Sequence[Answer], notes: Sequence[str] = ()) -> list[Json]:
    """The results, and then a user message for each note."""
    items: list[Json] = []
    said: list[str] = []
    for answer in answers:
        call, text = answer.call, "\n\n".join(result.text for result in answer.results)
        if answer.open_until:
            text = _OPEN_CALL.format(job=answer.open_until, call=call.id) + text
        if api == "anthropic":
            item: Json = {"type": "tool_result", "tool_use_id": call.id}
            item |= {"content": text} if text else {}
            failed = any(result.is_error for result in answer.results)
            item |= {"status": "running"} if answer.open_until else {"is_error": failed}
            items.append(item | ({"toolset_name": call.toolset} if call.toolset else {}))
        elif api == "openai-chat":
            items.append({"role": "tool", "tool_call_id": call.id, "content": text})
        elif answer.open_until:  # Here a call has only one output, so this cannot be it.
            said.append(text)
        else:
            item = {"type": "function_call_output", "call_id": call.id, "output": text}
            if call.is_shell_call:
                item |= _shell_call_output(answer)
                said += [note for result in answer.results for note in _notifications(result)]
            items.append(item | ({"caller": call.caller} if call.caller else {}))
    if api == "anthropic" and items:
        items = [{"role": "user", "content": items}]
    return items + [{"role": "user", "content": text} for text in (*said, *notes)]


def _shell_call_output(answer: Answer) -> Json:
    item = {"type": "shell_call_output", "output": [*map(native.command_output, answer.results)]}
    length = _read(answer.call.arguments or {}, _Length).max_output_length
    return item | ({"max_output_length": length} if length else {})


def _notifications(result: ToolResult) -> list[str]:
    return msgspec.convert(result.structured.get("notifications", []), list[str])


# What we read from a conversation. Each is given as a dict or as an SDK's object.


class _Length(Struct):
    max_output_length: Any = None


class _Caller(Struct, omit_defaults=True):
    type: str
    caller_id: str | None = None


class _Head(Struct):
    """All that we read from an item of a type that we do not know."""

    role: str | None = None
    type: str | None = None


class _Part(Struct):
    """A Chat Completions call or its function, or an Anthropic content block."""

    type: str | None = None
    id: str | None = None
    function: "_Part | None" = None
    custom: "_Part | None" = None
    name: str | None = None
    toolset_name: str | None = None
    caller: _Caller | None = None
    arguments: Any = None
    input: Any = None
    tool_use_id: str | None = None
    status: Any = None
    content: Any = None
    text: Any = None


class _Item(_Head):
    """A message, or a Responses item that is one of our calls or its output."""

    content: str | list[_Part] | None = None
    tool_calls: list[_Part] | None = None
    tool_call_id: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    caller: _Caller | None = None
    arguments: Any = None
    action: Any = None
    status: str | None = None
    environment: _Head | None = None
    is_async: bool | None = msgspec.field(name="async", default=None)
    async_: bool | None = None  # The same, as the SDK's objects name it.

    @property
    def blocks(self) -> list[_Part]:
        return self.content if isinstance(self.content, list) else []

    @property
    def is_from_model(self) -> bool:
        return self.role == "assistant" or self.type in ("function_call", "shell_call")

    def calls(self) -> Iterator[ToolCall]:
        """As Chat Completions, Responses and Anthropic write them, in that order."""
        for call in self.tool_calls or ():
            function = call.function or call.custom or _Part()
            yield ToolCall(call.id or "", function.name or "", function.arguments)
        id, caller = self.call_id or "", msgspec.to_builtins(self.caller)
        if self.type == "function_call":
            is_async = bool(self.is_async or self.async_)
            yield ToolCall(id, self.name or "", self.arguments, self.namespace, caller, is_async)
        if self.type == "shell_call" and (not self.environment or self.environment.type == "local"):
            yield ToolCall(
                id, "shell", self.action, None, caller, is_shell_call=True, status=self.status
            )
        for use in self.blocks:
            if use.type == "tool_use":
                caller = msgspec.to_builtins(use.caller)
                yield ToolCall(use.id or "", use.name or "", use.input, use.toolset_name, caller)

    def answered(self) -> dict[str | None, str | None]:
        """The ids of the calls that it answers. Each has its job's id, if the call stays open."""
        answered: dict[str | None, str | None] = {self.call_id: None, self.tool_call_id: None}
        for block in self.blocks:
            opened = _opened(block.content) if block.status == "running" else None
            answered[block.tool_use_id] = opened["job"] if opened else None
        if opened := _opened(self.content):
            answered[opened["call"]] = opened["job"]
        return answered


def _opened(content: object) -> re.Match[str] | None:
    if isinstance(content, list) and content:  # As a store may have turned our text into a part.
        content = _read(content[0], _Part).text
    return _IS_OPEN_CALL.match(content) if isinstance(content, str) else None


def unanswered(api: Api, messages: Sequence[object]) -> list[ToolCall]:
    """The unanswered calls of the newest reply only: older replies had other job keys.

    A Responses reply is a run of items. It reaches back to one that only a harness can have added.
    """
    calls: list[ToolCall] = []
    answered: set[str | None] = set()
    is_in_reply = False
    for item in _newest_first(messages):
        if item.is_from_model:
            calls[:0] = [call for call in item.calls() if call.id not in answered]
            if api != "openai-responses":
                break
            is_in_reply = True
        elif is_in_reply and item.type != "shell_call_output":  # OpenAI may have run that one.
            break
        else:
            answered |= item.answered().keys()
    return calls


def open_calls(messages: Sequence[object]) -> dict[str, ToolCall]:
    """The calls that still wait for their last result, by the id of their job, oldest first."""
    newest_answers: dict[str | None, str | None] = {}
    calls: dict[str, ToolCall] = {}
    for item in _newest_first(messages):
        if not item.is_from_model:
            newest_answers = item.answered() | newest_answers
        for call in reversed([*item.calls()]):
            if job_id := newest_answers.get(call.id):
                calls[job_id] = call
            newest_answers[call.id] = None  # An API could not tell an older call with this id.
    return dict(reversed(calls.items()))


_KNOWN = (
    None,
    "message",
    "function_call",
    "function_call_output",
    "shell_call",
    "shell_call_output",
)


def _newest_first(messages: Sequence[object]) -> Iterator[_Item]:
    """Items of other types are passed over. Whoever added them, they say nothing of our calls."""
    if not isinstance(messages, list | tuple):
        raise Invalid(
            f"messages must be a list that ends with the model's reply, not a "
            f"{type(messages).__name__}. Give the conversation as you would send it to the API."
        )
    for message in reversed(messages):
        if (head := _read(message, _Head)) == _Head():
            raise Invalid(
                f"A {type(message).__name__} with no role and no type is not a message. Add "
                "`choices[0].message` of a chat completion, and each item in a response's `output`."
            )
        if head.type in _KNOWN:
            yield _read(message, _Item)


def _read(message: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(message, kind, from_attributes=True)
    except msgspec.ValidationError as error:
        raise Invalid(f"A message cannot be read: {error}. Give it as the API does.") from None
