"""`sva relay --control`: the far end of the tunnels that NATS carries, unless it has a twin."""

import asyncio
import logging
from contextlib import suppress
from typing import NoReturn

from nats.aio.msg import Msg
from nats.errors import NoRespondersError

from supervisord_agent_client._client.origin import Origin
from supervisord_agent_client._remote.nats import CONTROL, REPLIES, TWINS
from supervisord_agent_client._remote.nats.carrier import Side
from supervisord_agent_client._remote.nats.connection import FAILURES, Connection
from supervisord_agent_client._remote.tunnel import Broken, Kind, Outbox, race
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire

from .session import Session

log = logging.getLogger(__name__)

_SESSION_TIMEOUT = 60.0
# A server keeps a dead connection for a while, such as our own from before a pause.
_ANSWER_TIMEOUT = 1.5
# A cluster takes a moment to spread a subscription, so the first calls come quickly.
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0


class Twins:
    """Finds another relay that has this box's name, as on a cloned box.

    A clone can have the very same home, so nothing on disk tells the two apart. Each relay calls
    out to the box's name, and whoever hears a call or gets an answer has a twin.
    """

    def __init__(self, connection: Connection, box: str) -> None:
        self.complaint = (
            f"Two relays have the name {box}, as on a cloned box, so neither carries out requests. "
            "Stop one, or give it another --box."
        )
        self._connection = connection
        self._subject = f"{TWINS}.{box}"
        self._signs = 0
        self._is_suspected = False

    async def announce(self) -> None:
        """Do this before serving, so that a twin stops no later than we would start."""
        await self._connection.nats.subscribe(self._subject, cb=self._answer)
        await race(self._call(), self._connection.denied())

    async def keep_calling(self) -> NoReturn:
        """Twins that connected to two parts of a split cluster missed each other's first call."""
        pause = _FIRST_PAUSE
        while True:
            await asyncio.sleep(pause)
            await self._call()
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def one_answers(self) -> bool:
        """This costs a round trip only if there was a twin lately."""
        if self._is_suspected:
            await self._call()
        return self._is_suspected

    async def _call(self) -> None:
        signs = self._signs
        try:
            await self._connection.nats.request(self._subject, timeout=_ANSWER_TIMEOUT)
        except (NoRespondersError, TimeoutError):
            if self._is_suspected and self._signs == signs:
                self._is_suspected = False
                log.info("The other relay with this box's name has gone.")
        else:
            self._note_sign()

    async def _answer(self, call: Msg) -> None:
        if call.reply:
            self._note_sign()
            await call.respond(b"")

    def _note_sign(self) -> None:
        if not self._is_suspected:
            log.warning("%s", self.complaint)
        self._signs += 1
        self._is_suspected = True


async def serve_control(
    connection: Connection, box: str, home: Home, origin: Origin, twins: Twins
) -> NoReturn:
    # Sessions go on at an address of our own, so two relays with one name never both get a request.
    address = f"{CONTROL}.{box}.{wire.new_token()}"
    arrivals = asyncio.Queue[Msg]()
    inboxes: dict[str, asyncio.Queue[Msg]] = {}
    """Each client's messages, by its reply subject."""

    async def receive(side: Side, session: Session) -> NoReturn:
        while True:
            try:
                async with asyncio.timeout(_SESSION_TIMEOUT):
                    message = await inboxes[side.subject].get()
                kind, data = side.receive(message, 4 * wire.MAX_FRAME)
            except TimeoutError:
                session.close("The session expired.")
            except Broken as error:
                session.close(str(error))
            else:
                # Each twin has its own keys, so one key could start a job on both.
                if await twins.one_answers():
                    session.refuse(twins.complaint)
                elif kind == Kind.OPEN:
                    session.send(Kind.OPEN, address.encode())
                else:
                    session.receive(kind, data)

    async def serve_client(subject: str) -> None:
        side, outbox = Side(connection, subject), Outbox()
        session = Session(outbox, home, origin, if_no_daemon=Kind.CLOSE)
        try:
            with suppress(*FAILURES):
                await race(side.deliver(outbox), receive(side, session))
        finally:
            del inboxes[subject]
            session.close("The relay has stopped.")

    await connection.nats.subscribe(address, cb=arrivals.put)
    await connection.nats.subscribe(f"{CONTROL}.{box}", queue="relays", cb=arrivals.put)
    async with asyncio.TaskGroup() as clients:
        while True:
            message = await arrivals.get()
            # Serve only this box's clients. Anyone can make the server itself send an answer here,
            # but such a message has no reply subject.
            if message.reply.startswith(f"{REPLIES}.{box}."):
                if message.reply not in inboxes:
                    inboxes[message.reply] = asyncio.Queue()
                    clients.create_task(serve_client(message.reply))
                inboxes[message.reply].put_nowait(message)
