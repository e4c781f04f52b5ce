"""A relay's end of the sessions. It passes frames to and from its daemon without reading them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec
from nats.aio.msg import Msg

from supervisord_agent_client._client import connection as local
from supervisord_agent_client._client.origin import Origin
from supervisord_agent_client._remote.nats.connection import FAILURES, Connection
from supervisord_agent_client._remote.nats.subjects import CONTROL, REPLIES
from supervisord_agent_client._remote.nats.tunnel import (
    SESSION_TIMEOUT,
    Broken,
    Kind,
    Look,
    Tunnel,
    kind_of,
)
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.protocol.errors import SvaError

from .twins import Twins

_NO_DAEMON = "Its relay is up, but its daemon is not. See the relay's log."


class _Session:
    def __init__(self, client: str, home: Home, origin: Origin) -> None:
        self.tunnel = Tunnel(client)
        self._home = home
        self._origin = origin
        self._loop = asyncio.get_running_loop()
        self._daemon: local.Connection | None = None
        self._is_closed = False
        self._expiry = self._loop.call_later(SESSION_TIMEOUT, self.close, "The session expired.")

    def receive(self, message: Msg, address: str) -> None:
        if self._is_closed:
            return
        self._expiry.cancel()
        self._expiry = self._loop.call_later(SESSION_TIMEOUT, self.close, "The session expired.")
        try:
            kind, data = self.tunnel.receive(message, 4 * wire.MAX_FRAME)
            match kind:
                case Kind.OPEN:
                    self.tunnel.send(Kind.OPEN, address.encode())
                case Kind.FRAME:
                    self._use_daemon(lambda daemon: daemon.send(data))
                case Kind.SUBSCRIBE | Kind.UNSUBSCRIBE:
                    self._use_daemon(lambda daemon: daemon.set_subscribed(kind == Kind.SUBSCRIBE))
                case Kind.LOOK:
                    look = Look(self._origin, self._home.daemon_listens())
                    reply = {"v": wire.VERSION, "id": int(data), "result": look}
                    self.tunnel.send(Kind.FRAME, msgspec.json.encode(reply))
                case Kind.PING:
                    self.tunnel.send(Kind.PING)
                case Kind.CLOSE:
                    self.close("The client closed the session.")
                case _ if kind != Kind.PART:
                    self.close(f"The relay does not know the kind {kind!r}. Upgrade it.")
        except (SvaError, ValueError, OSError, local.Error) as error:
            self.close(str(error))

    def refuse(self, why: str) -> None:
        self.tunnel.send(Kind.REFUSE, why.encode())
        self.close(why)

    def close(self, why: str) -> None:
        self._is_closed = True
        self._expiry.cancel()
        self.tunnel.send(Kind.CLOSE, why.encode(errors="replace"))
        daemon, self._daemon = self._daemon, None
        if daemon is not None:
            for descriptor in daemon.descriptors:
                self._loop.remove_reader(descriptor)
            daemon.close()

    def _use_daemon(self, act: Callable[[local.Connection], None]) -> None:
        watched = set(self._daemon.descriptors) if self._daemon else set()
        if self._daemon is None:
            if not self._home.daemon_listens():
                raise Broken(_NO_DAEMON)
            self._daemon = local.Connection(self._home.endpoints())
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
            self.tunnel.send(Kind.FRAME, frame)
        for frame in self._daemon.broadcasts():
            self.tunnel.send(Kind.EVENT, frame)
        if hung_up:
            self.close(_NO_DAEMON)


async def serve_control(
    connection: Connection, box: str, home: Home, origin: Origin, twins: Twins
) -> None:
    """Serve until cancelled."""
    # Sessions go on at an address of our own, so two relays with one name never both get a request.
    address = f"{CONTROL}.{box}.{wire.new_token()}"
    sessions: dict[str, _Session] = {}
    deliveries: set[asyncio.Task[None]] = set()

    async def deliver(client: str) -> None:
        try:
            with suppress(*FAILURES):
                await sessions[client].tunnel.deliver(connection)
        finally:
            sessions.pop(client).close("The relay has stopped.")

    async def on_message(message: Msg) -> None:
        # Serve only this box's clients. Anyone can make the server itself send an answer here,
        # but such a message has no reply subject.
        if not (client := message.reply).startswith(f"{REPLIES}.{box}."):
            return
        has_twin = await twins.one_answers()
        if client not in sessions:
            if kind_of(message) != Kind.OPEN:
                await Tunnel(client).publish(connection, Kind.CLOSE, b"The session expired.")
                return
            sessions[client] = _Session(client, home, origin)
            deliveries.add(task := asyncio.create_task(deliver(client)))
            task.add_done_callback(deliveries.discard)
        if has_twin:  # Each twin has its own keys, so one key could start a job on both.
            sessions[client].refuse(twins.complaint)
        else:
            sessions[client].receive(message, address)

    await connection.nats.subscribe(address, cb=on_message)
    await connection.nats.subscribe(f"{CONTROL}.{box}", queue="relays", cb=on_message)
    try:
        await connection.lost()
    finally:
        for task in deliveries:
            task.cancel()
