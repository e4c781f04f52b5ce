"""How one generator becomes a blocking method of `Client`, and a coroutine of `AsyncClient`."""

from collections.abc import Callable, Coroutine, Generator
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    overload,
)

from .link import Pending, Steps

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item", covariant=True)
Class = TypeVar("Class", bound=type)

Items = Generator[Pending | T, None, None]
"""A streaming call: like `Steps`, but it also yields the items of the stream."""


class Blocking:
    """Tells type checkers that this class's calls return their results."""


class Awaiting:
    """Tells type checkers that this class's calls must be awaited."""


class call(Generic[P, T]):
    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        self.steps = steps

    if TYPE_CHECKING:

        @overload
        def __get__(self, client: None, owner: type) -> Self: ...
        @overload
        def __get__(self, client: Blocking, owner: type) -> Callable[P, T]: ...
        @overload
        def __get__(self, client: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
        def __get__(self, client: object, owner: type) -> object: ...


class stream(Generic[P, T]):
    def __init__(
        self, items: Callable[Concatenate[Any, P], Items[T]], *, starts_at_once: bool = False
    ) -> None:
        """`starts_at_once` makes the first request in the call, and not for the first item."""
        self.items = items
        self.starts_at_once = starts_at_once

    if TYPE_CHECKING:

        @overload
        def __get__(
            self, client: Blocking, owner: type
        ) -> Callable[P, Generator[T, None, None]]: ...
        @overload
        def __get__(self, client: Awaiting, owner: type) -> Callable[P, "_Closable[T]"]: ...
        def __get__(self, client: object, owner: type) -> object: ...


class _Closable(Protocol[Item]):
    def __aiter__(self) -> Self: ...
    async def __anext__(self) -> Item: ...
    async def aclose(self) -> None: ...


def with_methods(
    of_call: Callable[..., object], of_stream: Callable[..., object]
) -> Callable[[Class], Class]:
    """Give a class a real method for each `call` and `stream` of its first base."""

    def add_to(client: Class) -> Class:
        for name, declared in vars(client.__bases__[0]).items():
            if isinstance(declared, call):
                setattr(client, name, of_call(declared.steps))
            elif isinstance(declared, stream):
                setattr(client, name, of_stream(declared.items, declared.starts_at_once))
        return client

    return add_to
