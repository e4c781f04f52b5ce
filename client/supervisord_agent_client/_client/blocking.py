"""`Client`, which blocks the calling thread during each call."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, Self

from .calls import Calls
from .link import Pending
from .methods import Blocking, Items, Method, add_methods


class Client(Calls, Blocking):
    """A connection to the daemon that any number of threads can share."""

    def close(self) -> None:
        """Close the connection. Jobs keep running."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _call(steps_of: Method) -> Method:
    def method(*args: Any, **kwargs: Any) -> Any:
        with closing(steps_of(*args, **kwargs)) as steps:
            try:
                while True:
                    next(steps).wait()
            except StopIteration as finished:
                return finished.value

    return method


def _stream(items_of: Method, eager: bool) -> Method:
    def method(*args: Any, **kwargs: Any) -> Iterator[Any]:
        items = items_of(*args, **kwargs)
        if eager:
            next(items).wait()
        return _iterate(items)

    return method


def _iterate(items: Items[Any]) -> Iterator[Any]:
    with closing(items):
        for item in items:
            if isinstance(item, Pending):
                item.wait()
            else:
                yield item


add_methods(Client, _call, _stream)
