"""A link to the daemon of a box, through NATS. It opens another session when one ends."""

import time

from ..._client.connection import Channel
from ..._client.link import Link, Pending, Steps
from ..._client.origin import Origin
from ...home import StrPath
from ...protocol import wire
from ...protocol.errors import Invalid, SvaError, Unavailable
from .address import parse
from .channel import Absent, Bounced, NatsChannel, Silent
from .connection import Refused
from .tunnel import Kind, Look

_BACKOFFS = (0.0, 0.1, 0.25, 0.5, 1.0)
# A little under the link's tick, so that each tick of a long wait sends one.
_PING_AFTER = 0.75


class NatsLink(Link):
    def __init__(self, host: str, home: StrPath | None, autostart: bool, timeout: float) -> None:
        self._address = parse(host, with_box=True)
        if home is not None:
            raise Invalid("A box of a fleet has one home, which its relay chose. Leave out home.")
        self._answer_timeout = max(2 * wire.HEARTBEAT_INTERVAL, timeout / 5)
        self._channel: NatsChannel | None = None
        self._origin: Origin | None = None
        self._looks: set[int] = set()
        self._reached = 0
        """Calls with a lower number began while the relay was there, so they wait for it."""
        self._pinged = 0
        """Calls with a lower number were sent before the last ping, and did not bounce."""
        self._ever_reached_server = False
        self._failures = 0
        self._last_error: SvaError | None = None
        self._retry_at = 0.0
        super().__init__(autostart, timeout)

    def daemon_listens(self) -> Steps[bool]:
        return (yield from self._look()).listens

    def origin(self) -> Steps[Origin]:
        origin = self._origin = self._origin or (yield from self._look()).origin
        return origin

    def _look(self) -> Steps[Look]:
        with self._lock:
            pending = self._expect(next(self._numbers))
            self._looks.add(pending.number)
            if self._channel is not None and self._connection is not None:
                self._channel.send(b"%d" % pending.number, Kind.LOOK)
        try:
            return (yield from self.outcome(pending, Look))
        finally:
            with self._lock:
                self._looks.discard(pending.number)

    def _maintain_connection(self) -> None:
        with self._lock:
            if not self._awaited():
                return
            if self._channel is not None and self._connection is not None:
                self._check(self._channel)
            elif self._clock >= self._retry_at:
                self._channel = NatsChannel(self._address, self._wake_from_channel)
                for number in list(self._looks):
                    self._channel.send(b"%d" % number, Kind.LOOK)
                self._attach(self._channel)

    def _check(self, channel: NatsChannel) -> None:
        now = time.monotonic()
        if now - (channel.unanswered_since or now) > self._answer_timeout:
            box = self._address.box
            channel.fail(Silent(f"The box {box} does not answer, so it may be paused. Wake it."))
        elif channel.is_open and now - channel.last_sent > _PING_AFTER:
            self._pinged = next(self._numbers)
            channel.send(b"", Kind.PING)

    def _wake_from_channel(self) -> None:
        with self._lock:
            self._wake_thread()

    def _receive(self, connection: Channel) -> None:
        if connection.has_reply():
            self._reached = next(self._numbers)
            self._failures, self._last_error = 0, None
        super()._receive(connection)

    def _disconnect(self) -> None:
        channel = self._channel if self._connection is not None else None
        super()._disconnect()
        self._origin = None
        if channel is not None and channel.failure is not None:
            self._recover_from(channel.failure, channel)

    def _recover_from(self, failure: SvaError, channel: NatsChannel) -> None:
        self._ever_reached_server |= channel.reached_server
        if isinstance(failure, Bounced):
            self._reached = max(self._reached, self._pinged)
        elif channel.is_open and not isinstance(failure, Silent):
            self._reached = next(self._numbers)
        is_hopeless = isinstance(failure, Refused | Invalid) or not self._ever_reached_server
        is_absent = isinstance(failure, Absent) and not channel.is_open
        for pending in self._awaited():
            if is_hopeless or (is_absent and self._is_new_call(pending)):
                self.abandon(pending)
                kind = Invalid if isinstance(failure, Invalid) else Unavailable
                pending.settle(kind(str(failure)))
        self._last_error = failure
        self._failures = self._failures + 1 if self._awaited() else 0
        self._retry_at = self._clock + _BACKOFFS[max(0, min(self._failures, len(_BACKOFFS)) - 1)]

    def _is_new_call(self, pending: Pending) -> bool:
        """Whether it began after the relay was last there. A wait for events never counts."""
        is_call = pending.request is not None or pending.number in self._looks
        return is_call and pending.number > self._reached

    def _hang_up(self) -> None:
        super()._hang_up()
        if self._channel is not None:
            self._channel.join()  # Let it tell the relay, before this process exits.

    def _explain_silence(self) -> str:
        silence = f"The box {self._address.box} did not answer for {self._timeout:g} s."
        return f"{silence} {self._last_error or 'Check that neither it nor its daemon is stopped.'}"
