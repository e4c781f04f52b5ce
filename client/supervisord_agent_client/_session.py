"""What the blocking and the async client share.

Each call is written once, as a generator that yields whatever it must wait for. `Client` runs it
by blocking and `AsyncClient` by awaiting, so the two cannot drift apart.
"""

import copy
import os
import weakref
from collections.abc import Generator
from typing import Any, Self, TypeVar

import msgspec

from . import wire
from ._link import Link, Pending
from .errors import Invalid
from .home import Home, StrPath
from .units import Duration, parse_duration

T = TypeVar("T")

Steps = Generator[Pending, None, T]
"""A call that returns a `T`."""
Items = Generator[Pending | T, None, None]
"""A call that yields `T`s between its waits."""


class _Line:
    """Owns a link for the clients that share it, and closes it when the last of them is gone."""

    def __init__(self, home: Home, autostart: bool, patience: float) -> None:
        self._settings = (home, autostart, patience)
        self._open()

    def _open(self) -> None:
        self._link = Link(*self._settings)
        self.close = weakref.finalize(self, self._link.close)

    @property
    def link(self) -> Link:
        if self._link.pid != os.getpid():  # Neither threads nor ZeroMQ survive a fork.
            self._open()
        return self._link


class Session:
    def __init__(
        self,
        owner: str | None = None,
        *,
        home: StrPath | None = None,
        autostart: bool = True,
        patience: Duration = 10.0,
    ) -> None:
        """Nothing connects until the first call.

        `owner` defaults to `$SVA_OWNER`, and `home` to `$SVA_HOME`. With `autostart`, a call that
        finds no daemon starts one. A call raises `Unavailable` after `patience` of silence.
        """
        seconds = parse_duration(patience, "patience")
        if seconds < 2 * wire.HEARTBEAT_INTERVAL:
            raise Invalid("patience must cover two of the daemon's heartbeats. Give 2 s or more.")
        self.owner = owner or os.environ.get("SVA_OWNER") or "default"
        self._line = _Line(Home(home), autostart, seconds)
        self._borrowed = False

    def for_owner(self, owner: str) -> Self:
        """The same connection, as another owner. Closing the result leaves the connection open."""
        other = copy.copy(self)
        other.owner = owner
        other._borrowed = True
        return other

    def _close(self) -> None:
        if not self._borrowed:
            self._line.close()

    def _ask(self, op: wire.AnyOp, result_type: Any, wait: float | None = 0) -> Steps[Any]:
        link = self._line.link
        pending = link.send(self.owner, op, wait)
        try:
            yield pending
        except BaseException:
            link.abandon(pending)
            raise
        return msgspec.json.decode(pending.result(), type=result_type)
