"""`AsyncClient`: the calls, run by awaiting."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import closing, suppress
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from . import _calls, _download, _events
from ._link import Pending
from ._session import Items, Session, Steps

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
    steps_of: Callable[Concatenate[Session, P], Steps[T]],
) -> Callable[Concatenate[Session, P], Coroutine[Any, Any, T]]:
    @functools.wraps(steps_of)
    async def method(self: Session, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with closing(steps_of(self, *args, **kwargs)) as steps:
            try:
                while True:
                    await _settled(next(steps))
            except StopIteration as finished:
                return cast(T, finished.value)

    return method


class AsyncStream(AsyncIterator[T]):
    """Unlike an async generator, it carries on after a cancelled or timed-out `anext`."""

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
    items_of: Callable[Concatenate[Session, P], Items[T]], *, starts_at_once: bool = False
) -> Callable[Concatenate[Session, P], AsyncStream[T]]:
    """`starts_at_once` sends the first request in the call, not at the first `anext`."""

    @functools.wraps(items_of)
    def method(self: Session, /, *args: P.args, **kwargs: P.kwargs) -> AsyncStream[T]:
        items = items_of(self, *args, **kwargs)
        return AsyncStream(items, cast(Pending, next(items)) if starts_at_once else None)

    return method


class AsyncClient(Session):
    """A connection to the daemon that any number of tasks can share.

    Cancelling a call ends only the wait, never the job.
    """

    start = _call(_calls.start)
    run = _call(_calls.run)
    wait = _call(_calls.wait)
    wait_any = _call(_calls.wait_any)
    wait_ready = _call(_calls.wait_ready)
    check_ready = _call(_calls.check_ready)
    get = _call(_calls.get)
    pick_up = _call(_calls.pick_up)
    list = _call(_calls.list_jobs)
    read = _call(_calls.read)
    follow = _stream(_calls.follow)
    search = _call(_calls.search)
    download = _call(_download.download)
    send = _call(_calls.send)
    resize = _call(_calls.resize)
    screen = _call(_calls.screen)
    restart = _call(_calls.restart)
    cancel = _call(_calls.cancel)
    signal = _call(_calls.signal)
    events = _stream(_events.events, starts_at_once=True)
    inbox = _call(_calls.inbox)
    ack = _call(_calls.ack)
    queues = _call(_calls.queues)
    pause_queue = _call(_calls.pause_queue)
    resume_queue = _call(_calls.resume_queue)
    add_schedule = _call(_calls.add_schedule)
    schedules = _call(_calls.schedules)
    remove_schedule = _call(_calls.remove_schedule)
    idle = _call(_calls.idle)
    release = _call(_calls.release)
    clean = _call(_calls.clean)
    daemon_listens = _call(_calls.daemon_listens)
    status = _call(_calls.status)
    shutdown = _call(_calls.shutdown)

    async def close(self) -> None:
        """Hang up. Jobs run on."""
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
