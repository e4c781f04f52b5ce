"""How one generator becomes a blocking method of `Client`, and a coroutine of `AsyncClient`.

Each call is written once, as a generator that yields whatever it must wait for. `Client` runs it
by blocking and `AsyncClient` by awaiting, so the two cannot drift apart.
"""

from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from .link import Pending, Steps

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item", covariant=True)
Method = Callable[..., Any]

Items = Generator[Pending | T, None, None]
"""A streaming call: like `Steps`, but it also yields the items of the stream."""


class Blocking:
    """Tells type checkers that this class's calls return their results."""


class Awaiting:
    """Tells type checkers that this class's calls must be awaited."""


class _Closable(Protocol[Item]):
    def __aiter__(self) -> "_Closable[Item]": ...
    async def __anext__(self) -> Item: ...
    async def aclose(self) -> None: ...


class call(Generic[P, T]):
    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        self.steps = steps

    if TYPE_CHECKING:

        @overload
        def __get__(self, client: None, owner: type) -> "call[P, T]": ...
        @overload
        def __get__(self, client: Blocking, owner: type) -> Callable[P, T]: ...
        @overload
        def __get__(self, client: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
        def __get__(self, client: object, owner: type) -> object: ...


class stream(Generic[P, T]):
    def __init__(self, items: Callable[Concatenate[Any, P], Items[T]], eager: bool = False) -> None:
        """An `eager` stream makes its first request in the call, and not for the first item."""
        self.items = items
        self.eager = eager

    if TYPE_CHECKING:

        @overload
        def __get__(self, client: Blocking, _: type) -> Callable[P, Generator[T, None, None]]: ...
        @overload
        def __get__(self, client: Awaiting, _: type) -> Callable[P, _Closable[T]]: ...
        def __get__(self, client: object, _: type) -> object: ...


def add_methods(client: type, of_call: Method, of_stream: Method) -> None:
    """Give a class a real method for each `call` and `stream` of its first base."""
    for name, declared in vars(client.__bases__[0]).items():
        if isinstance(declared, call):
            setattr(client, name, wraps(declared.steps)(of_call(declared.steps)))
        elif isinstance(declared, stream):
            setattr(client, name, wraps(declared.items)(of_stream(declared.items, declared.eager)))
