"""`sva relay --control`: the far end of the tunnels that NATS carries."""

import asyncio
from contextlib import suppress

from nats.aio.msg import Msg

from supervisord_agent_client._client.origin import Origin
from supervisord_agent_client._remote.nats.carrier import Side, kind_of
from supervisord_agent_client._remote.nats.connection import FAILURES, Connection
from supervisord_agent_client._remote.nats.subjects import CONTROL, REPLIES
from supervisord_agent_client._remote.tunnel import Broken, Kind, Outbox
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire

from .session import Session
from .twins import Twins

_SESSION_TIMEOUT = 60.0
_EXPIRED = "The session expired."


class _Client:
    """One client's session, which ends if the client falls silent."""

    def __init__(self, side: Side, home: Home, origin: Origin) -> None:
        self._side = side
        self._outbox = Outbox()
        self.session = Session(self._outbox, home, origin, if_no_daemon=Kind.CLOSE)
        self._expiry = self._expire_later()

    def receive(self, message: Msg, address: str) -> None:
        self._expiry.cancel()
        self._expiry = self._expire_later()
        try:
            kind, data = self._side.receive(message, 4 * wire.MAX_FRAME)
        except Broken as error:
            self.session.close(str(error))
            return
        if kind == Kind.OPEN:
            self._outbox.put_nowait((Kind.OPEN, address.encode()))
        else:
            self.session.receive(kind, data)

    async def deliver(self) -> None:
        try:
            with suppress(*FAILURES):
                await self._side.deliver(self._outbox)
        finally:
            self._expiry.cancel()
            self.session.close("The relay has stopped.")

    def _expire_later(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(_SESSION_TIMEOUT, self.session.close, _EXPIRED)


async def serve_control(
    connection: Connection, box: str, home: Home, origin: Origin, twins: Twins
) -> None:
    """Serve until cancelled."""
    # Sessions go on at an address of our own, so two relays with one name never both get a request.
    address = f"{CONTROL}.{box}.{wire.new_token()}"
    clients: dict[str, _Client] = {}
    deliveries: set[asyncio.Task[None]] = set()

    async def on_message(message: Msg) -> None:
        # Serve only this box's clients. Anyone can make the server itself send an answer here,
        # but such a message has no reply subject.
        if not (inbox := message.reply).startswith(f"{REPLIES}.{box}."):
            return
        has_twin = await twins.one_answers()
        if inbox not in clients:
            side = Side(connection, inbox)
            if kind_of(message) != Kind.OPEN:
                await side.publish(Kind.CLOSE, _EXPIRED.encode())
                return
            clients[inbox] = _Client(side, home, origin)
            deliveries.add(task := asyncio.create_task(clients[inbox].deliver()))
            task.add_done_callback(deliveries.discard)
            task.add_done_callback(lambda _: clients.pop(inbox))
        if has_twin:  # Each twin has its own keys, so one key could start a job on both.
            clients[inbox].session.refuse(twins.complaint)
        else:
            clients[inbox].receive(message, address)

    await connection.nats.subscribe(address, cb=on_message)
    await connection.nats.subscribe(f"{CONTROL}.{box}", queue="relays", cb=on_message)
    try:
        await connection.lost()
    finally:
        for task in deliveries:
            task.cancel()
