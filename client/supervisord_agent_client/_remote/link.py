"""A link to the daemon of another machine. It opens another session whenever one ends."""

import os
import time

import msgspec

from .._client.connection import Channel
from .._client.link import Link, Pending, Steps
from .._client.origin import Origin
from ..home import Home, StrPath
from ..hosts import is_nats
from ..protocol import wire
from ..protocol.errors import Invalid, SvaError, Unavailable
from .ssh import SshCarrier
from .tunnel import Absent, Bounced, Broken, Carrier, Kind, Look, Opening, Refused, Silent, Tunnel

_BACKOFFS = (0.0, 0.1, 0.25, 0.5, 1.0)
# How often we ask a far end that is up whether its daemon is back.
_REOPEN_INTERVAL = 0.1
# A busy sshd drops some new connections at random.
_FIRST_TRIES = 5
# A little under the link's tick, so that each tick of a long wait sends one.
_PING_AFTER = 0.75


class RemoteLink(Link):
    def __init__(self, host: str, home: StrPath | None, autostart: bool, timeout: float) -> None:
        self._answer_timeout = max(2 * wire.HEARTBEAT_INTERVAL, timeout / 5)
        """A tunnel whose far end has been silent for this long is given up."""
        self._carrier: Carrier
        if is_nats(host):
            from .nats.carrier import NatsCarrier  # Imported late: it needs an extra.

            self._carrier = NatsCarrier(host, timeout, self._answer_timeout)
            if home is not None:
                raise Invalid("A fleet's box has one home, which its relay chose. Leave out home.")
        else:
            self._carrier = SshCarrier(host, timeout)
        if home is not None:
            Home(home)  # Raises for a path that is invalid on any machine.
        self._home = None if home is None else os.fspath(home)
        self._tunnel: Tunnel | None = None
        self._origin: Origin | None = None
        self._questions: dict[int, tuple[bytes, Kind]] = {}
        """What the far end answers itself, by the number of its `Pending`."""
        self._reached = 0
        """Calls with a lower number began while the far end was there, so they wait for it."""
        self._pinged = 0
        """Calls with a lower number were sent before the last ping, and did not bounce."""
        self._failures = 0
        self._last_error: SvaError | None = None
        self._retry_at = 0.0
        super().__init__(autostart, timeout)

    def daemon_listens(self) -> Steps[bool]:
        return (yield from self.outcome(self.ask(Kind.LOOK), Look)).listens

    def origin(self) -> Steps[Origin]:
        origin = self._origin or (yield from self.outcome(self.ask(Kind.LOOK), Look)).origin
        self._origin = origin
        return origin

    def ask(self, kind: Kind, *details: bytes, follows_up: bool = False) -> Pending:
        """Ask the far end itself. That never starts a daemon.

        A question that `follows_up` an earlier one is no new call, so it waits for an absent box.
        """
        with self._lock:
            pending = self._expect(next(self._numbers))
            if follows_up:
                self._reached = pending.number
            self._questions[pending.number] = b" ".join([b"%d" % pending.number, *details]), kind
            if self._tunnel is not None and self._connection is not None:
                self._tunnel.send(*self._questions[pending.number])
        return pending

    def _maintain_connection(self) -> None:
        with self._lock:
            self._questions = {n: each for n, each in self._questions.items() if n in self._pending}
            if not self._awaited():
                return
            if self._tunnel is not None and self._connection is not None:
                self._check(self._tunnel)
            elif self._clock >= self._retry_at:
                self._open_session()

    def _open_session(self) -> None:
        if self._tunnel is None or self._tunnel.failure is not None:
            self._tunnel = Tunnel(self._carrier, self._wake_thread)
        needs_daemon = any(pending.number not in self._questions for pending in self._awaited())
        opening = Opening(self._home, self._autostart, start=needs_daemon and self._may_start())
        self._tunnel.open_session(msgspec.json.encode(opening))
        for question in self._questions.values():
            self._tunnel.send(*question)
        self._attach(self._tunnel)

    def _check(self, tunnel: Tunnel) -> None:
        now = time.monotonic()
        if now - (tunnel.unanswered_since or now) > self._answer_timeout:
            tunnel.end(Silent(self._carrier.silence))
        elif tunnel.opened.is_set() and now - tunnel.last_sent > _PING_AFTER:
            self._pinged = next(self._numbers)
            tunnel.send(b"", Kind.PING)

    def _receive(self, connection: Channel) -> None:
        if connection.has_reply():
            self._reached = next(self._numbers)
            self._failures, self._last_error = 0, None
        autostart_from = self._autostart_from
        super()._receive(connection)
        if self._tunnel is None or self._connection is not None:
            return
        if self._tunnel.session_ended_by == Kind.NO_DAEMON:  # So none has just been stopped.
            self._autostart_from = autostart_from
        self._recover(self._tunnel)

    def _recover(self, tunnel: Tunnel) -> None:
        """Fail the calls that another session would not help, and decide when to open it."""
        self._origin = None  # A login's ssh agent ends with it, and the next relay may differ.
        failure = tunnel.failure
        if isinstance(failure, Bounced):
            self._reached = max(self._reached, self._pinged)
        elif tunnel.opened.is_set() and not isinstance(failure, Silent):
            self._reached = next(self._numbers)
        for pending in self._awaited():
            if failure is not None and self._ends_call(pending, failure):
                self.abandon(pending)
                kind = Invalid if isinstance(failure, Invalid) else Unavailable
                pending.settle(kind(str(failure)))
        pause = _BACKOFFS[min(self._failures, len(_BACKOFFS) - 1)]
        self._retry_at = self._clock + (pause if failure else min(pause, _REOPEN_INTERVAL))
        self._failures += 1
        self._last_error = failure
        if not self._awaited():
            self._failures, self._retry_at = 0, 0

    def _ends_call(self, pending: Pending, failure: SvaError) -> bool:
        if isinstance(failure, Refused | Invalid):
            return True
        if not self._carrier.has_connected:
            return not isinstance(failure, Broken) or self._failures + 1 >= _FIRST_TRIES
        # A wait for events is no call.
        is_call = bool(pending.request) or pending.number in self._questions
        return isinstance(failure, Absent) and is_call and pending.number > self._reached

    def _hang_up(self) -> None:
        super()._hang_up()
        self._origin = None
        if self._tunnel is not None:
            self._tunnel.end()
            self._tunnel.join()  # Let it stop ssh or tell the relay, before this process exits.

    def _explain_silence(self) -> str:
        return self._carrier.explain_time_out(self._tunnel, self._last_error)
