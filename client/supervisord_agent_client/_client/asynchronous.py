"""`AsyncClient`, which runs each call as a coroutine."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import closing, suppress
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from .base import BaseClient
from .calls import Calls
from .link import Pending, Steps
from .methods import Awaiting, Items, with_methods

P = ParamSpec("P")
T = TypeVar("T")


async def _settled(pending: Pending) -> None:
    loop = asyncio.get_running_loop()
    settled = asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(settled.set)

    pending.when_settled(wake)
    await settled.wait()


def _call(
    steps_of: Callable[Concatenate[BaseClient, P], Steps[T]],
) -> Callable[Concatenate[BaseClient, P], Coroutine[Any, Any, T]]:
    @functools.wraps(steps_of)
    async def method(self: BaseClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with closing(steps_of(self, *args, **kwargs)) as steps:
            try:
                while True:
                    await _settled(next(steps))
            except StopIteration as finished:
                return cast(T, finished.value)

    return method


class AsyncStream(AsyncIterator[T]):
    """Unlike an async generator, this stream still works after a cancelled or timed-out `anext`."""

    def __init__(self, items: Items[T], pending: Pending | None) -> None:
        self._items = items
        self._pending = pending

    async def __anext__(self) -> T:
        while True:
            if self._pending is not None:
                await _settled(self._pending)
                self._pending = None
            try:
                item = next(self._items)
            except StopIteration:
                raise StopAsyncIteration from None
            if not isinstance(item, Pending):
                return item
            self._pending = item

    async def aclose(self) -> None:
        self._pending = None
        self._items.close()


def _stream(
    items_of: Callable[Concatenate[BaseClient, P], Items[T]], starts_at_once: bool
) -> Callable[Concatenate[BaseClient, P], AsyncStream[T]]:
    @functools.wraps(items_of)
    def method(self: BaseClient, /, *args: P.args, **kwargs: P.kwargs) -> AsyncStream[T]:
        items = items_of(self, *args, **kwargs)
        return AsyncStream(items, cast(Pending, next(items)) if starts_at_once else None)

    return method


@with_methods(_call, _stream)
class AsyncClient(Calls, Awaiting):
    """A connection to the daemon that any number of tasks can share.

    Cancelling a call ends only the wait, never the job.
    """

    async def close(self) -> None:
        """Close the connection. Jobs keep running."""
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
