"""A link to the daemon of another machine. It opens another session whenever one ends."""

import os
import time
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from .._client.callbacks import Callbacks
from .._client.connection import Channel
from .._client.link import REMOTE_TIMEOUT, Link, Pending, Steps
from .._client.origin import Origin
from ..home import Home, StrPath
from ..hosts import Argv, Exec, Route, is_nats
from ..protocol import wire
from ..protocol.errors import Invalid, SvaError, Unavailable
from .argv import ArgvCarrier
from .function import FunctionCarrier
from .ssh import SshCarrier
from .tunnel import Absent, Broken, Carrier, Kind, Look, Opening, Refused, Silent, Tunnel

if TYPE_CHECKING:
    from .._client.file_access import Step

_BACKOFFS = (0.0, 0.1, 0.25, 0.5, 1.0)
# How often we ask a far end that is up whether its daemon is back.
_REOPEN_INTERVAL = 0.1
# A busy sshd drops some new connections at random.
_FIRST_TRIES = 5
# A box that has never answered may be a typing mistake, or its relay may be restarting.
_FIRST_WAIT = 5.0
# A little under the link's tick, so that each tick of a long wait sends one.
_PING_AFTER = 0.75


def _carrier(route: Route, patience: float, callbacks: Callbacks | None) -> Carrier:
    if isinstance(route, Exec):
        assert callbacks is not None
        return FunctionCarrier(route, callbacks, patience)
    if isinstance(route, Argv):
        return ArgvCarrier(route.words, route.name, patience)
    if is_nats(route):
        from .nats.carrier import NatsCarrier  # Imported late: it needs an extra.

        return NatsCarrier(route, patience)
    return SshCarrier(route, patience)


class RemoteLink(Link):
    def __init__(
        self,
        route: Route,
        home: StrPath | None,
        autostart: bool,
        patience: float | None = None,
        callbacks: Callbacks | None = None,
    ) -> None:
        timeout = patience or REMOTE_TIMEOUT
        self._carrier = _carrier(route, timeout, callbacks)
        if home is not None and is_nats(route):
            raise Invalid("A fleet's box has one home, which its relay chose. Leave out home.")
        if home is not None:
            Home(home)  # Raises for a path that is invalid on any machine.
        self._home = None if home is None else os.fspath(home)
        self._tunnel: Tunnel | None = None
        self._origin: Origin | None = None
        self._questions: dict[int, tuple[bytes, Kind]] = {}
        """What the far end answers itself, by the number of its `Pending`."""
        self._doubts_the_name = patience is None
        self._opened_at = 0.0
        self._lacks_daemon = False
        self._failures = 0
        self._last_error: SvaError | None = None
        self._retry_at = 0.0
        super().__init__(autostart, timeout)
        self._wake_after += self._carrier.longest_wait or 0

    def daemon_listens(self) -> Steps[bool]:
        return (yield from self.outcome(self.ask(Kind.LOOK), Look)).listens

    def origin(self) -> Steps[Origin]:
        origin = self._origin or (yield from self.outcome(self.ask(Kind.LOOK), Look)).origin
        self._origin = origin
        return origin

    def send(
        self, owner: str, op: wire.Op[Any], wait: float | None = 0, *, awaited: bool = True
    ) -> Pending:
        if awaited:
            self._carrier.may_be_paused = isinstance(op, wire.GetIdle) and bool(op.hold)
        return super().send(owner, op, wait, awaited=awaited)

    def use_file(self, step: "Step", *, awaited: bool = True) -> Pending:
        return self.ask(Kind.FILE, msgspec.msgpack.encode(step), awaited=awaited)

    def ask(self, kind: Kind, *details: bytes, awaited: bool = True) -> Pending:
        """Ask the far end itself. That never starts a daemon."""
        with self.lock:
            pending = self._expect(next(self._numbers))
            pending.awaited = awaited
            self._questions[pending.number] = b" ".join([b"%d" % pending.number, *details]), kind
            if self._takes_requests:
                self._resend(pending)
        return pending

    def _resend(self, pending: Pending) -> None:
        if self._tunnel is not None and (question := self._questions.get(pending.number)):
            self._tunnel.send(*question)
            pending.may_have_arrived = question[1] != Kind.LOOK  # A look has no effect.
        super()._resend(pending)

    def _maintain_connection(self) -> None:
        with self.lock:
            self._questions = {n: each for n, each in self._questions.items() if n in self._pending}
            if not self._awaited():
                return
            if self._tunnel is not None and self._connection is not None:
                self._check(self._tunnel)
            elif self._clock >= self._retry_at:
                self._open_session()

    def _open_session(self) -> None:
        """Only looks go with the opening, so no other request can reach a box that is silent."""
        self._carrier.expects_outages = self.waker is not None
        if self._tunnel is None or self._tunnel.failure is not None:
            self._tunnel, self._opened_at = Tunnel(self._carrier, self._wake_thread), self._clock
        needs_daemon = any(pending.number not in self._questions for pending in self._awaited())
        opening = Opening(self._home, self._autostart, start=needs_daemon and self._may_start())
        self._tunnel.open_session(msgspec.json.encode(opening))
        looks = [each for each in self._questions.values() if each[1] == Kind.LOOK]
        for look in looks[:1]:  # The answer may be long, and the opening has to be short.
            self._tunnel.send(*look)
        self._connection = self._tunnel
        self._tunnel.start()

    def _check(self, tunnel: Tunnel) -> None:
        if self._carrier.longest_wait is not None:
            return  # Such a carrier times its own answers.
        now = time.monotonic()
        if now - (tunnel.unanswered_since or now) > self._carrier.answer_timeout:
            tunnel.end(Silent(self._carrier.silence))
        elif tunnel.opened.is_set() and now - tunnel.last_sent > _PING_AFTER:
            tunnel.send(b"", Kind.PING)

    def _receive(self, connection: Channel) -> None:
        tunnel = self._tunnel
        assert tunnel is not None
        was_resting, is_open = tunnel.is_resting, tunnel.opened.is_set()
        if tunnel.has_reply() or tunnel.has_advanced:
            self._failures, self._last_error, self._doubts_the_name = 0, None, False
            self._lacks_daemon = tunnel.has_advanced = False
            self._note_answer()
        while tunnel.file_replies:
            self._take_file_reply(tunnel.file_replies.popleft())
        autostart_from = self._autostart_from
        super()._receive(connection)
        if self._connection is None:
            # No daemon was stopped, so skip the grace period.
            if tunnel.session_ended_by == Kind.NO_DAEMON:
                self._autostart_from = autostart_from
            self._recover(tunnel)
        elif is_open and not self._takes_requests:
            self._attach(tunnel)
            tunnel.set_subscribed(bool(self._feeds))
        elif was_resting and tunnel.is_resting and self._needs_news():
            tunnel.send(b"", Kind.PING)

    def _needs_news(self) -> bool:
        if self.is_closed:
            return bool(self._pending)
        return bool(self._awaited())

    def _take_file_reply(self, reply: bytes) -> None:
        from .._client.file_access import Outcome

        number, outcome = msgspec.msgpack.decode(reply, type=tuple[int, Outcome])
        self._questions.pop(number, None)
        if pending := self._pending.pop(number, None):
            pending.settle(outcome)

    def _recover(self, tunnel: Tunnel) -> None:
        """Fail the calls that another session would not help, and decide when to open it."""
        self._origin = None  # A login's ssh agent ends with it, and the next relay may differ.
        failure = tunnel.failure
        self._lacks_daemon = failure is None
        if isinstance(failure, Invalid):
            for pending in self._awaited():
                self.abandon(pending)
                pending.settle(Invalid(str(failure)))
        elif failure is not None:
            self._fail([each for each in self._awaited() if self._ends(each, failure)], failure)
        pause = _BACKOFFS[min(self._failures, len(_BACKOFFS) - 1)]
        self._retry_at = self._clock + (pause if failure else min(pause, _REOPEN_INTERVAL))
        self._failures += 1
        self._last_error = failure
        if not self._awaited():
            self._failures, self._retry_at, self._last_error = 0, 0, None

    def renew_patience(self) -> None:
        super().renew_patience()
        self._failures, self._retry_at = 0, 0  # The box may be back.

    def _ends(self, pending: Pending, failure: SvaError) -> bool:
        if isinstance(failure, Refused):
            return True
        if self.waker is not None:
            return False
        if not self._carrier.has_connected:
            return not isinstance(failure, Broken) or self._failures + 1 >= _FIRST_TRIES
        has_waited = self._clock - pending.since >= _FIRST_WAIT
        return isinstance(failure, Absent) and self._doubts_the_name and has_waited

    def _fail(self, calls: list[Pending], cause: SvaError) -> None:
        super()._fail(calls, cause)
        is_stuck = isinstance(cause, Unavailable) and cause.box and not self._awaited()
        if is_stuck and self._tunnel is not None:
            # End the tunnel, or it would go on trying to send.
            self._tunnel.end(Silent(self._carrier.silence))
            self._disconnect()
            self._origin = self._last_error = None

    def _is_surely_away(self) -> bool:
        return isinstance(self._last_error, Absent | Silent)

    def state_of_box(self) -> Literal["absent", "silent"] | None:
        if self._lacks_daemon:
            return None
        error = self._last_error
        if not isinstance(error, Unavailable):
            return "silent"
        hangs = self._clock - self._opened_at > self._carrier.answer_timeout
        return "silent" if hangs and isinstance(error, Absent | Broken) else error.box

    def _hang_up(self) -> None:
        super()._hang_up()
        self._origin = None
        if self._tunnel is not None:
            self._tunnel.end()
            self._tunnel.join()  # Let it stop ssh or tell the relay, before this process exits.

    def _explain_silence(self) -> str:
        is_answering = self._takes_requests and self._carrier.longest_wait is None
        return self._carrier.explain_time_out(self._lacks_daemon or is_answering, self._last_error)
