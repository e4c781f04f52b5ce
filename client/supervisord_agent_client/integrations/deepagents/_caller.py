"""Who asks for a command: a task of a graph, and perhaps one of the file tools."""

import asyncio
import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from itertools import count
from typing import Any, TypeVar, cast

from langgraph.runtime import ExecutionInfo, get_runtime

from ... import Job
from ...protocol.wire import new_token

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass
class FileCall:
    """`BaseSandbox` runs commands for it and parses their output, which must be exact."""

    request: str
    """It stays the same when the call is resumed. Its commands may not: some name random files."""
    job: Job | None = None
    uploads: list[str] = field(default_factory=list)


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


@contextmanager
def key_for(task: ExecutionInfo | None, request: str) -> Iterator[str]:
    """A resume gives the task the same id, and no other call has it.

    A tool that repeats a request gets a new key, but a retry after an error gets the old one.
    """
    if task is None:
        yield new_token()
        return
    keys = (f"{task.task_id}/{digest(request)}/{number}" for number in count())
    key = next(key for key in keys if key not in _keys_of(task))
    _keys_of(task).add(key)
    try:
        yield key
    except BaseException:
        _keys_of(task).discard(key)
        raise


@lru_cache(maxsize=10_000)
def _keys_of(task: ExecutionInfo) -> set[str]:
    """Those that this attempt at the task has used."""
    return set()


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
