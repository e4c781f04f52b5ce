"""Who asks for a command: a task of a graph, and perhaps one of the file tools."""

import asyncio
import inspect
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

from langgraph.runtime import ExecutionInfo, get_runtime

from ... import Job

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass
class FileCall:
    """`BaseSandbox` runs commands for it and parses their output, which must be exact."""

    request: str
    """It stays the same when the call is resumed. Its commands may not: some name random files."""
    job: Job | None = None


current_file_call = ContextVar[FileCall | None]("file_call", default=None)


def file_tool(method: Method) -> Method:
    def context_for(*args: Any, **kwargs: Any) -> Context:
        _, *arguments = inspect.signature(method).bind(*args, **kwargs).args
        context = copy_context()
        context.run(current_file_call.set, FileCall(ascii([method.__name__, *arguments])))
        return context

    @wraps(method)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        return context_for(*args, **kwargs).run(method, *args, **kwargs)

    @wraps(method)
    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        context = context_for(*args, **kwargs)
        return await asyncio.create_task(method(*args, **kwargs), context=context)

    return cast(Method, awaiting if inspect.iscoroutinefunction(method) else blocking)


def current_task() -> ExecutionInfo | None:
    with suppress(RuntimeError, KeyError):  # Outside any runnable, or in one that is no graph.
        if runtime := get_runtime():
            return runtime.execution_info
    return None


@lru_cache(maxsize=10_000)
def answered(task: ExecutionInfo) -> Counter[str]:
    """How many results this attempt at a task has had for each command.

    A tool that repeats a command thus gets a new key, but a retry after an error gets the old one.
    """
    return Counter()
