"""What the blocking and the async client share.

Each call is written once, as a generator that yields whatever it must wait for. `Client` runs it
by blocking and `AsyncClient` by awaiting, so the two cannot drift apart.
"""

import atexit
import copy
import os
import weakref
from collections.abc import Callable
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

T = TypeVar("T")


class _SharedLink:
    """Owns a link for the clients that share it, and closes it when the last of them is gone."""

    def __init__(self, make_link: Callable[[], Link]) -> None:
        self.daemon_is_current = False
        self._make_link = make_link
        self._open()

    def _open(self) -> None:
        self._link = self._make_link()
        weakref.finalize(self, self._link.close).atexit = False
        _shared_links.add(self)

    def close(self) -> None:
        self._link.close()

    @property
    def link(self) -> Link:
        if self._link.inherited:
            self._open()
        return self._link


_shared_links: weakref.WeakSet[_SharedLink] = weakref.WeakSet()


@atexit.register  # Registered early, so it runs after any exit handler that uses a client.
def _close_all() -> None:
    for shared in list(_shared_links):
        shared.close()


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
        if host is False:
            self._shared = _SharedLink(partial(LocalLink, Home(home), autostart, seconds))
        else:
            from .._remote.link import RemoteLink  # Imported late: it loads `asyncio`.

            self._shared = _SharedLink(partial(RemoteLink, host, home, autostart, seconds))
        self._borrowed = False
        self._known_id: str | None = None
        """The latest string known to be an id rather than a name. It needs no lookup."""

    def for_owner(self, owner: str) -> Self:
        """A client for another owner that shares this connection. Closing it does nothing."""
        other = copy.copy(self)
        other.owner = owner
        other._borrowed = True
        return other

    def _close(self) -> None:
        if not self._borrowed:
            self._shared.close()

    def _ask(self, op: wire.Op[T], wait: float | None = 0) -> Steps[T]:
        link = self._shared.link
        answer: type[T] = wire.answer_type(type(op))
        try:
            return (yield from link.outcome(link.send(self.owner, op, wait), answer))
        except Invalid as refusal:
            if (version := (yield from self._older_version())) is None:
                raise
            raise Invalid(
                f"{refusal} The daemon is version {version} and this client is {__version__}, so "
                "the daemon may be too old for this. Upgrade sva where it runs, and restart it "
                "there (`sva shutdown`), which leaves jobs running.",
                refusal.job_id,
                refusal.key,
            ) from None

    def _older_version(self) -> Steps[str | None]:
        """The daemon's version, if it is older than ours. A daemon that is not stays so."""
        link = self._shared.link
        if not self._shared.daemon_is_current:
            with suppress(SvaError):
                status = yield from link.outcome(link.send(self.owner, wire.GetStatus()), Status)
                if is_older(status.version):
                    return status.version
                self._shared.daemon_is_current = True
        return None
