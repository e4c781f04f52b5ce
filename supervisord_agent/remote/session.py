"""The far end of a session. It passes frames to and from its daemon without reading them."""

import asyncio
from collections.abc import Callable

import msgspec

from supervisord_agent_client import SvaError, __version__
from supervisord_agent_client._client import connection
from supervisord_agent_client._client.origin import Origin
from supervisord_agent_client._remote.tunnel import Kind, Look, Outbox
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire

_NO_DAEMON = "The box is up, but its daemon is not. See the relay's log."
# A client that falls this far behind loses broadcasts, and gets them back by replay.
_MAX_BACKLOG = 1000


class Session:
    def __init__(self, outbox: Outbox, home: Home, origin: Origin, if_no_daemon: Kind) -> None:
        """`if_no_daemon` is the message that ends the session if no daemon listens."""
        self._outbox = outbox
        self._home = home
        self._origin = origin
        self._if_no_daemon = if_no_daemon
        self._loop = asyncio.get_running_loop()
        self._daemon: connection.Connection | None = None
        self._is_closed = False

    def receive(self, kind: str | None, data: bytes) -> None:
        if self._is_closed:
            return
        try:
            match kind:
                case Kind.FRAME:
                    self._use_daemon(lambda daemon: daemon.send(data))
                case Kind.SUBSCRIBE | Kind.UNSUBSCRIBE:
                    self._use_daemon(lambda daemon: daemon.set_subscribed(kind == Kind.SUBSCRIBE))
                case Kind.LOOK:
                    self.answer(int(data), Look(self._origin, self._home.daemon_listens()))
                case Kind.PING:
                    self._send(Kind.PING, b"")
                case Kind.CLOSE:
                    self.close("The client closed the session.")
                case _ if kind != Kind.PART:
                    self.refuse(f"The box's sva {__version__} has no {kind!r}. Upgrade it.")
        except (SvaError, ValueError, OSError, connection.Error) as error:
            self.refuse(str(error))

    def answer(self, number: int | None, result: object = None) -> None:
        """Reply as the daemon would. With no number, that is a heartbeat."""
        reply = {"v": wire.VERSION, "id": number, "result": result}
        self._send(Kind.FRAME, msgspec.json.encode(reply))

    def refuse(self, why: str) -> None:
        self._send(Kind.REFUSE, why.encode(errors="replace"))
        self.close(why)

    def close(self, why: str, kind: Kind = Kind.CLOSE) -> None:
        self._send(kind, why.encode(errors="replace"))
        self._is_closed = True
        daemon, self._daemon = self._daemon, None
        if daemon is not None:
            for descriptor in daemon.descriptors:
                self._loop.remove_reader(descriptor)
            daemon.close()

    def _send(self, kind: Kind, data: bytes) -> None:
        if not self._is_closed:
            self._outbox.put_nowait((kind, data))

    def _use_daemon(self, act: Callable[[connection.Connection], None]) -> None:
        watched = set(self._daemon.descriptors) if self._daemon else set()
        if self._daemon is None:
            if not self._home.daemon_listens():
                self.close(_NO_DAEMON, self._if_no_daemon)
                return
            self._daemon = connection.Connection(self._home.endpoints())
        act(self._daemon)
        for descriptor in watched.difference(self._daemon.descriptors):
            self._loop.remove_reader(descriptor)
        for descriptor in set(self._daemon.descriptors) - watched:
            self._loop.add_reader(descriptor, self._pass_back)
        self._pass_back()  # Using a socket may have consumed its read event.

    def _pass_back(self) -> None:
        if self._daemon is None:
            return
        hung_up = self._daemon.hung_up()  # First, so that we read every reply before the hang-up.
        for frame in self._daemon.replies():
            self._send(Kind.FRAME, frame)
        for frame in self._daemon.broadcasts():
            if self._outbox.qsize() < _MAX_BACKLOG:
                self._send(Kind.EVENT, frame)
        if hung_up:
            self.close(_NO_DAEMON)
