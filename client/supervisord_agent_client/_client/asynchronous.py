"""`AsyncClient`, which runs each call as a coroutine.

asyncio is imported on first use. It is slow to load, and `sva hook` makes a client that it seldom
calls.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import closing, suppress
from functools import wraps
from typing import Any, Self, cast

from . import files, streams
from .calls import Calls
from .link import Pending
from .methods import Awaiting, Method, P, T, add_methods
from .streams import Items


async def _settled(pending: Pending) -> None:
    import asyncio

    loop = asyncio.get_running_loop()
    settled = asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(settled.set)

    pending.when_settled(wake)
    await settled.wait()


def _call(steps_of: Method) -> Method:
    async def method(*args: Any, **kwargs: Any) -> Any:
        with closing(steps_of(*args, **kwargs)) as steps:
            try:
                while True:
                    await _settled(next(steps))
            except StopIteration as finished:
                return finished.value

    return method


class AsyncStream(AsyncIterator[T]):
    """Unlike an async generator, this stream still works after a cancelled or timed-out `anext`."""

    def __init__(self, items: Items[T], eager: bool) -> None:
        self._items = items
        self._pending = cast(Pending, next(items)) if eager else None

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


def _stream(items_of: Callable[P, Items[T]], eager: bool = False) -> Callable[P, AsyncStream[T]]:
    @wraps(items_of)
    def method(*args: P.args, **kwargs: P.kwargs) -> AsyncStream[T]:
        return AsyncStream(items_of(*args, **kwargs), eager)

    return method


class AsyncClient(Calls, Awaiting):
    """A connection to the daemon that any number of tasks can share.

    Cancelling a call ends only the wait, never the job.
    """

    follow = _stream(streams.follow)
    stream_file = _stream(files.stream_file)
    events = _stream(streams.events, eager=True)

    async def close(self) -> None:
        """Close the connection. Jobs keep running."""
        import asyncio

        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


add_methods(AsyncClient, _call)
