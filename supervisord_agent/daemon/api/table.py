"""The table of handlers. `@handles` files a function under the request that it takes."""

import asyncio
import operator
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import reduce, wraps
from typing import Any, NamedTuple, TypeVar, cast

from supervisord_agent.settings import Settings
from supervisord_agent.store import database
from supervisord_agent.store.writer import Store
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire

from ..cleaner import Cleaner
from ..conversation.inbox import Inboxes
from ..dispatcher import Dispatcher
from ..supervision.live_job import LiveJob
from ..supervision.supervisor import Supervisor
from .callers import Callers
from .job_view import JobViews
from .sockets import Caller, Request


@dataclass
class Daemon:
    """The parts that handlers work with."""

    home: Home
    settings: Settings
    store: Store
    supervisor: Supervisor
    dispatcher: Dispatcher
    cleaner: Cleaner
    callers: Callers
    shut_down: Callable[[], None]
    activate: Callable[[], Awaitable[bool]]

    def __post_init__(self) -> None:
        self.working_sandboxes: set[str] = set()
        self.inboxes = Inboxes(self.store)
        self.readers: dict[tuple[str, str], tuple[wire.Pace, asyncio.Event]] = {}
        """By job and token: each reader's `pace` request, and whether its next has come."""
        self.views = JobViews(str(self.home), self.store, self.supervisor)

    async def answer(self, request: Request, caller: Caller) -> object:
        op = request.request
        try:
            self.callers.admit(caller, op)
            return await HANDLERS[type(op)](Call(self, caller, request.owner, request.wait), op)
        except OSError as error:
            raise database.explain(self.home, error) from error


class Call(NamedTuple):
    """Who made a request, and how long the answer may wait."""

    daemon: Daemon
    caller: Caller
    owner: str
    wait: float | None

    async def track(self, id_or_name: str) -> LiveJob:
        return (await self.daemon.supervisor.track(self.owner, [id_or_name]))[0]


AnyHandler = Callable[[Call, Any], Coroutine[Any, Any, object]]
Handler = TypeVar("Handler", bound=AnyHandler)

HANDLERS: dict[type[wire.Op[Any]], AnyHandler] = {}


def handles(handler: Handler) -> Handler:
    HANDLERS[handler.__annotations__["op"]] = handler
    return handler


def shielded(handler: Handler) -> Handler:
    """The request is carried out even if its client stops waiting."""

    @wraps(handler)
    async def carry_out(call: Call, op: object) -> object:
        return await asyncio.shield(handler(call, op))

    return cast(Handler, carry_out)


def request_type() -> Any:
    """The type of all requests that have a handler."""
    return cast(Any, wire.Request)[reduce(operator.or_, HANDLERS)]
