"""How one generator becomes a blocking method of `Client`, and a coroutine of `AsyncClient`.

Each call is written once, as a generator that yields whatever it must wait for. `Client` runs it
by blocking and `AsyncClient` by awaiting, so the two cannot drift apart.
"""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from .link import Steps

P = ParamSpec("P")
T = TypeVar("T")
Method = Callable[..., Any]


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


def add_methods(client: type, method_of: Callable[[Method], Method]) -> None:
    """Give a class a real method for each `call` of its first base."""
    for name, declared in vars(client.__bases__[0]).items():
        if isinstance(declared, call):
            setattr(client, name, wraps(declared.steps)(method_of(declared.steps)))
