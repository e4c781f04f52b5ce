"""Finding another relay that has this box's name, as on a cloned box.

A clone can have the very same home, so nothing on disk tells the two apart. Each relay calls out to
the box's name, and whoever hears a call or gets an answer has a twin.
"""

import asyncio
import logging
from typing import NoReturn

from nats.aio.msg import Msg
from nats.errors import NoRespondersError

from supervisord_agent_client._remote.nats.connection import Connection
from supervisord_agent_client._remote.nats.subjects import TWINS
from supervisord_agent_client._remote.tunnel import race

log = logging.getLogger(__name__)

# A server keeps a dead connection for a while, such as our own from before a pause.
_ANSWER_TIMEOUT = 1.5
# A cluster takes a moment to spread a subscription, so the first calls come quickly.
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0


class Twins:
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
