"""`Client`, which blocks the calling thread during each call."""

import functools
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Concatenate, ParamSpec, Self, TypeVar, cast

from .base import BaseClient
from .calls import Calls
from .link import Pending, Steps
from .methods import Blocking, Items, with_methods

P = ParamSpec("P")
T = TypeVar("T")


def _call(
    steps_of: Callable[Concatenate[BaseClient, P], Steps[T]],
) -> Callable[Concatenate[BaseClient, P], T]:
    @functools.wraps(steps_of)
    def method(self: BaseClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with closing(steps_of(self, *args, **kwargs)) as steps:
            try:
                while True:
                    next(steps).wait()
            except StopIteration as finished:
                return cast(T, finished.value)

    return method


def _stream(
    items_of: Callable[Concatenate[BaseClient, P], Items[T]], starts_at_once: bool
) -> Callable[Concatenate[BaseClient, P], Generator[T, None, None]]:
    def iterate(items: Items[T]) -> Generator[T, None, None]:
        with closing(items):
            for item in items:
                if isinstance(item, Pending):
                    item.wait()
                else:
                    yield item

    @functools.wraps(items_of)
    def method(self: BaseClient, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = items_of(self, *args, **kwargs)
        if starts_at_once:
            cast(Pending, next(items)).wait()
        return iterate(items)

    return method


@with_methods(_call, _stream)
class Client(Calls, Blocking):
    """A connection to the daemon that any number of threads can share."""

    def close(self) -> None:
        """Close the connection. Jobs keep running."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
