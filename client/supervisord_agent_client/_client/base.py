"""What the blocking and the async client share: their link, and how they make a request."""

import atexit
import copy
import os
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Literal, Self, TypeVar

from .._version import __version__
from ..builds import is_older
from ..home import Home, StrPath
from ..hosts import Exec, Via, choose_route, name_of
from ..protocol import wire
from ..protocol.errors import Invalid, SvaError
from ..protocol.records import Status
from ..units import Duration, parse_duration
from .link import LOCAL_TIMEOUT, REMOTE_TIMEOUT, Link, Steps
from .local import LocalLink
from .methods import Awaiting
from .options import listed_ids

if TYPE_CHECKING:
    from .callbacks import Callbacks

T = TypeVar("T")

_links: weakref.WeakSet[Link] = weakref.WeakSet()


@atexit.register  # Registered early, so it runs after any exit handler that uses a client.
def _close_all() -> None:
    for link in list(_links):
        link.close()


class BaseClient:
    def __init__(
        self,
        owner: str | None = None,
        *,
        home: StrPath | None = None,
        host: str | Literal[False] | None = None,
        via: Via | None = None,
        wake: Callable[[], object] | None = None,
        autostart: bool = True,
        patience: Duration | None = None,
    ) -> None:
        """Nothing connects until the first call.

        `owner` defaults to `$SVA_OWNER`, and `home` to `$SVA_HOME`. With `autostart`, a call that
        finds no daemon starts one. A call raises `Unavailable` after `patience` of silence.

        `host` is a machine to reach through ssh, and `home` is then a path on that machine. `host`
        defaults to `$SVA_HOST`. Pass `False` to use this machine even if that variable is set. A
        `nats://SERVER:PORT/BOX` URL names a box of a fleet instead.

        `via` reaches a box through its own exec, in place of `host`. It is an argv such as
        `["docker", "exec", "-i", "box"]`, or a function that runs a shell command there and returns
        its stdout. It defaults to `$SVA_VIA`. `wake` is called when the box is absent or silent.
        """
        route = choose_route(host, via)
        self.host = None if route is None else name_of(route)
        usual = LOCAL_TIMEOUT if route is None else REMOTE_TIMEOUT
        seconds = parse_duration(usual if patience is None else patience, "patience")
        # Allow for two heartbeats and, with autostart, for the time to replace a dead daemon.
        least = 4 if autostart else 2
        if seconds < least:
            raise Invalid(f"A patience of {seconds:g} s gives up too soon. Give {least} s or more.")
        self.owner = (
            owner or os.environ.get("SVA_OWNER") or os.environ.get("SVA_JOB_OWNER") or "default"
        )
        if not (wake is None or callable(wake)):
            raise Invalid("wake is not a function. Give one that takes no arguments.")
        self._wake = wake
        self._callbacks: Callbacks | None = None
        if wake is not None or isinstance(route, Exec):
            from . import callbacks  # Imported late, like the link below: it loads `asyncio`.

            run = route.run if isinstance(route, Exec) else None
            self._callbacks = callbacks.Callbacks(wake, run, can_await=isinstance(self, Awaiting))
        self._make_link: Callable[[], Link]
        if route is None:
            self._make_link = partial(LocalLink, Home(home), autostart, seconds)
        else:
            from .._remote.link import RemoteLink

            given = None if patience is None else seconds
            self._make_link = partial(RemoteLink, route, home, autostart, given, self._callbacks)
        self._open_link()
        self._lender: BaseClient | None = None
        self._known_id: str | None = None
        """The latest string known to be an id rather than a name. It needs no lookup."""

    def for_owner(self, owner: str) -> Self:
        """A client for another owner that shares this connection. Closing it does nothing."""
        other = copy.copy(self)
        other.owner, other._lender = owner, self._lender or self
        return other

    def _open_link(self) -> None:
        self._own_link = self._make_link()
        if self._wake is not None and self._callbacks is not None:
            from .waking import Waker

            self._own_link.waker = Waker(self._own_link, self._wake, self._callbacks)
        # Collection must not block the event loop on which the link's last requests have to run.
        weakref.finalize(self, self._own_link.close, wait=self._callbacks is None).atexit = False
        _links.add(self._own_link)

    @property
    def _link(self) -> Link:
        holder = self._lender or self
        if holder._own_link.inherited:
            holder._open_link()
        if self._callbacks is not None:
            self._callbacks.note_caller()
        return holder._own_link

    def _close(self) -> None:
        if self._lender is None:
            self._own_link.close()

    def _ask(self, op: wire.Op[T], wait: float | None = 0) -> Steps[T]:
        link = self._link
        answer: type[T] = wire.answer_type(type(op))
        try:
            return (yield from link.outcome(link.send(self.owner, op, wait), answer))
        except Invalid as refusal:
            with suppress(SvaError):
                status = yield from link.outcome(link.send(self.owner, wire.GetStatus()), Status)
                if is_older(status.version):
                    refusal.args = (
                        f"{refusal} The daemon is version {status.version} and this client is "
                        f"{__version__}, so the daemon may be too old for this. Upgrade sva where "
                        "it runs, and restart it there (`sva shutdown`), which leaves jobs "
                        "running.",
                    )
            raise

    def _post(self, op: wire.Op[None]) -> None:
        self._link.send(self.owner, op, awaited=False)

    def _resolve_ids(self, ids: str | Iterable[str]) -> Steps[list[str]]:
        """Turn names into ids. By the time a request is sent again, a name may mean a newer job."""
        if (given := listed_ids(ids)) == [self._known_id]:
            return given
        resolved = yield from self._ask(wire.Resolve(given))
        if len(resolved) == 1:
            self._known_id = resolved[0]
        return resolved
