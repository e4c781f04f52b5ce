"""`Client`, which blocks the calling thread during each call."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import wraps
from typing import Any, Self, cast

from . import files, streams
from .calls import Calls
from .link import Pending
from .methods import Blocking, Method, P, T, add_methods
from .streams import Items


def _call(steps_of: Method) -> Method:
    def method(*args: Any, **kwargs: Any) -> Any:
        with closing(steps_of(*args, **kwargs)) as steps:
            try:
                while True:
                    next(steps).wait()
            except StopIteration as finished:
                return finished.value

    return method


def _stream(
    items_of: Callable[P, Items[T]], eager: bool = False
) -> Callable[P, Generator[T, None, None]]:
    """An `eager` stream makes its first request in the call, and not for the first item."""

    @wraps(items_of)
    def method(*args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = items_of(*args, **kwargs)
        if eager:
            cast(Pending, next(items)).wait()
        return _iterate(items)

    return method


def _iterate(items: Items[T]) -> Generator[T, None, None]:
    with closing(items):
        for item in items:
            if isinstance(item, Pending):
                item.wait()
            else:
                yield item


class Client(Calls, Blocking):
    """A connection to the daemon that any number of threads can share."""

    follow = _stream(streams.follow)
    stream_file = _stream(files.stream_file)
    events = _stream(streams.events, eager=True)

    def close(self) -> None:
        """Close the connection. Jobs keep running."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


add_methods(Client, _call)
