"""What the blocking and the async client share: their link, and how they make a request."""

import atexit
import copy
import os
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Literal, Self, TypeVar

from .._version import __version__
from ..builds import is_older
from ..home import Home, StrPath
from ..hosts import shown
from ..protocol import wire
from ..protocol.errors import Invalid, SvaError
from ..protocol.records import Status
from ..units import Duration, parse_duration
from .link import LOCAL_TIMEOUT, REMOTE_TIMEOUT, Link, Steps
from .local import LocalLink
from .options import listed_ids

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
        autostart: bool = True,
        patience: Duration | None = None,
    ) -> None:
        """Nothing connects until the first call.

        `owner` defaults to `$SVA_OWNER`, and `home` to `$SVA_HOME`. With `autostart`, a call that
        finds no daemon starts one. A call raises `Unavailable` after `patience` of silence.

        `host` is a machine to reach through ssh, and `home` is then a path on that machine. `host`
        defaults to `$SVA_HOST`. Pass `False` to use this machine even if that variable is set. A
        `nats://SERVER:PORT/BOX` URL names a box of a fleet instead.
        """
        if host is None:
            host = os.environ.get("SVA_HOST") or False
        self.host = None if host is False else shown(str(host))
        if patience is None:
            patience = LOCAL_TIMEOUT if host is False else REMOTE_TIMEOUT
        seconds = parse_duration(patience, "patience")
        # Allow for two heartbeats and, with autostart, for the time to replace a dead daemon.
        least = 4 if autostart else 2
        if seconds < least:
            raise Invalid(f"A patience of {seconds:g} s gives up too soon. Give {least} s or more.")
        self.owner = (
            owner or os.environ.get("SVA_OWNER") or os.environ.get("SVA_JOB_OWNER") or "default"
        )
        self._make_link: Callable[[], Link]
        if host is False:
            self._make_link = partial(LocalLink, Home(home), autostart, seconds)
        else:
            from .._remote.link import RemoteLink  # Imported late: it loads `asyncio`.

            self._make_link = partial(RemoteLink, host, home, autostart, seconds)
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
        weakref.finalize(self, self._own_link.close).atexit = False
        _links.add(self._own_link)

    @property
    def _link(self) -> Link:
        holder = self._lender or self
        if holder._own_link.inherited:
            holder._open_link()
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
