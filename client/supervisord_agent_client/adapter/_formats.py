"""How each model API formats a tool, a call and a result. Nothing here does any I/O."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from ..protocol.errors import Invalid
from ..tools import Tool

Api = Literal["openai-chat", "openai-responses", "anthropic"]
Json = dict[str, Any]

# OpenAI can run these tools itself, and their outputs then stand in the middle of a reply.
_HOSTED_OUTPUTS = ("shell_call_output", "tool_search_output", "program_output")


class ToolCall(NamedTuple):
    """A call as the model made it. `arguments` is JSON text from OpenAI, a dict from Anthropic."""

    id: str
    name: str
    arguments: object


class Answer(NamedTuple):
    call_id: str
    text: str
    is_error: bool


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _Part(Struct):
    """A Chat Completions call, or an Anthropic content block."""

    type: str | None = None
    id: str | None = None
    function: _Function | None = None
    custom: _Function | None = None
    name: str | None = None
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


class Format(ABC):
    @abstractmethod
    def tool(self, tool: Tool) -> Json: ...

    @abstractmethod
    def results(self, answers: Sequence[Answer]) -> list[Json]: ...

    @abstractmethod
    def _calls(self, message: _Message) -> Iterable[ToolCall]: ...

    @abstractmethod
    def _answered(self, message: _Message) -> Iterable[str | None]: ...

    def _is_from_model(self, message: _Message) -> bool:
        return message.role == "assistant"

    def unanswered(self, messages: Sequence[object]) -> list[ToolCall]:
        """The unanswered calls of the newest reply only: older replies had other job keys."""
        if not isinstance(messages, list | tuple):
            raise Invalid(
                f"messages must be a list that ends with the model's reply, not a "
                f"{type(messages).__name__}. Give the conversation as you would send it to the API."
            )
        answered: set[str | None] = set()
        newest_first = map(_read, reversed(messages))
        for message in newest_first:
            if self._is_from_model(message):
                reply = [message, *self._rest_of_reply(newest_first)]
                calls = [call for each in reversed(reply) for call in self._calls(each)]
                return [call for call in calls if call.id not in answered]
            answered.update(self._answered(message))
        return []

    def _rest_of_reply(self, newest_first: Iterable[_Message]) -> Iterable[_Message]:
        return ()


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


class _ChatCompletions(Format):
    def tool(self, tool: Tool) -> Json:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
        return {"type": "function", "function": function}

    def results(self, answers: Sequence[Answer]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text, _ in answers]

    def _calls(self, message: _Message) -> Iterable[ToolCall]:
        for call in message.tool_calls or ():
            function = call.function or call.custom or _Function()
            yield ToolCall(call.id or "", function.name or "", function.arguments)

    def _answered(self, message: _Message) -> Iterable[str | None]:
        return [message.tool_call_id]


class _Responses(Format):
    def tool(self, tool: Tool) -> Json:
        return {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.schema,
            "strict": False,  # A strict schema has no optional arguments.
        }

    def results(self, answers: Sequence[Answer]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": id, "output": text}
            for id, text, _ in answers
        ]

    def _calls(self, message: _Message) -> Iterable[ToolCall]:
        if message.type == "function_call":
            yield ToolCall(message.call_id or "", message.name or "", message.arguments)

    def _answered(self, message: _Message) -> Iterable[str | None]:
        return [message.call_id]

    def _is_from_model(self, message: _Message) -> bool:
        is_answer = (message.type or "").endswith(("_output", "_approval_response"))
        return message.role in ("assistant", None) and not is_answer

    def _rest_of_reply(self, newest_first: Iterable[_Message]) -> Iterable[_Message]:
        return takewhile(
            lambda item: self._is_from_model(item) or item.type in _HOSTED_OUTPUTS, newest_first
        )


class _Anthropic(Format):
    def tool(self, tool: Tool) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.schema}

    def results(self, answers: Sequence[Answer]) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": is_error}
            for id, text, is_error in answers
        ]
        return [{"role": "user", "content": blocks}] if blocks else []

    def _calls(self, message: _Message) -> Iterable[ToolCall]:
        for block in _blocks(message, "tool_use"):
            yield ToolCall(block.id or "", block.name or "", block.input)

    def _answered(self, message: _Message) -> Iterable[str | None]:
        return [block.tool_use_id for block in _blocks(message, "tool_result")]


def _blocks(message: _Message, kind: str) -> list[_Part]:
    blocks = message.content if isinstance(message.content, list) else []
    return [block for block in blocks if block.type == kind]


FORMATS: dict[Api, Format] = {
    "openai-chat": _ChatCompletions(),
    "openai-responses": _Responses(),
    "anthropic": _Anthropic(),
}
