"""Checking what the adapter sends against the SDKs' own types."""

from functools import cache

from anthropic.types import MessageParam, ToolUnionParam
from openai.types.responses import ResponseInputItemParam, ToolParam
from pydantic import TypeAdapter

MESSAGE = {"anthropic": MessageParam, "openai-responses": ResponseInputItemParam}
TOOL = {"anthropic": ToolUnionParam, "openai-responses": ToolParam}
checker = cache(TypeAdapter)


def in_full(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {name: in_full(each) for name, each in value.items()}
    is_single = isinstance(value, str | int | float | None)
    return value if is_single else [in_full(each) for each in value]


def checked(kind, values):
    """Pydantic drops the fields that a type lacks, so a value that stays the same has none."""
    for value in values:
        assert in_full(checker(kind).validate_python(value)) == value
    return values
