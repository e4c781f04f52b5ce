"""The far end that stays in the box between the pieces of a client whose `via` is a function."""

import asyncio
import socket
from base64 import b64decode
from collections.abc import Callable
from contextlib import closing, suppress
from typing import NoReturn

from supervisord_agent.system.walls import Peer
from supervisord_agent_client._remote.framing import Reassembly, Unconfirmed, header
from supervisord_agent_client._remote.function import FAR_END_IDLE, answer
from supervisord_agent_client._remote.tunnel import Kind, race

from .session import HEARTBEAT, Login

_LONGEST_PIECE = 1 << 18
# Answers often come in twos and threes, and each piece costs the client a round trip.
_GATHERING = 0.02
_STRANGER = b"This command is confined more than the one before it, so it may not use that one.\n"


async def serve(listener: int, is_own_user: Callable[[socket.socket], bool]) -> None:
    await _PieceServer(is_own_user).serve(socket.socket(fileno=listener))


class _PieceServer:
    def __init__(self, is_own_user: Callable[[socket.socket], bool]) -> None:
        self._is_own_user = is_own_user
        self._login = Login()
        self._incoming, self._outgoing = Reassembly(), Unconfirmed()
        self._has_news = False
        self._turn = asyncio.Event()
        """Setting it ends the wait of the newest piece."""
        self._in_use_until = asyncio.timeout(FAR_END_IDLE)

    async def serve(self, listener: socket.socket) -> None:
        await asyncio.start_unix_server(self._serve_piece, sock=listener, limit=_LONGEST_PIECE)
        with suppress(TimeoutError):
            async with self._in_use_until:
                await race(self._login.serve(), self._collect())
        self._turn.set()

    async def _collect(self) -> NoReturn:
        """Buffer what goes to the client. A heartbeat is not news, so it does not end a wait."""
        last_broadcast = None
        while True:
            kind, body = await self._login.outbox.get()
            self._outgoing.data += header(kind, body) + body
            if kind == Kind.EVENT:
                is_news, last_broadcast = body != last_broadcast, body
            else:
                is_news = kind != Kind.PART and body != HEARTBEAT
            if is_news:
                self._has_news = True
                self._turn.set()

    async def _serve_piece(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        connection = writer.get_extra_info("socket")
        # The daemon trusts this process, so a caller in a sandbox must not get to speak through it.
        is_trusted = self._is_own_user(connection) and Peer(connection.fileno()).walls() == []
        with closing(writer), suppress(ConnectionError, ValueError, EOFError):
            action, *details = (await reader.readuntil()).split()
            if not is_trusted:
                writer.write(_STRANGER)
            elif action == b"close":
                self._stay_for(0)
            else:
                writer.write(await self._exchange(*details))

    async def _exchange(self, *words: bytes) -> bytes:
        _version, wait, received, resend, most, offset, data = words
        self._stay_for(float(wait) + FAR_END_IDLE)
        self._outgoing.confirm(int(received))
        if int(resend):
            self._outgoing.rewind()
            self._has_news |= self._outgoing.has_unsent
        for kind, body in self._incoming.feed(int(offset), b64decode(data[1:])):
            self._login.receive(kind, body)
        self._turn.set()
        turn = self._turn = asyncio.Event()
        with suppress(TimeoutError):
            async with asyncio.timeout(float(wait)):
                if not self._has_news:
                    await turn.wait()
                if len(self._outgoing.data) < int(most):
                    await self._login.inbox.join()
                    await asyncio.sleep(_GATHERING)
        # A piece that was overtaken may have lost its caller, so it leaves the news to the newest.
        size = int(most) if turn is self._turn else 0
        reply = answer(self._incoming.offset, *self._outgoing.next_piece(size))
        self._has_news &= self._outgoing.has_unsent
        return reply

    def _stay_for(self, seconds: float) -> None:
        with suppress(RuntimeError):  # It is leaving already.
            self._in_use_until.reschedule(asyncio.get_running_loop().time() + seconds)
