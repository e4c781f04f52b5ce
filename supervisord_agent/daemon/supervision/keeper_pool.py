"""The daemon's side of keepers: a link to one, and a supply of warm ones."""

import asyncio
import socket
from typing import Any

from supervisord_agent.keeper import protocol
from supervisord_agent_client.home import Home

from .launcher_link import LauncherLink

_WARM_KEEPERS = 8


class KeeperLink:
    def __init__(self, connection: socket.SocketType) -> None:
        self._connection = connection
        self._received: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(connection.fileno(), self._read)

    @property
    def closed(self) -> bool:
        return self._connection.fileno() < 0

    def send(self, kind: str, **fields: object) -> None:
        protocol.send(self._connection, kind, **fields)

    async def receive(self) -> dict[str, Any] | None:
        """`None` once the link has closed."""
        return await self._received.get()

    def close(self) -> None:
        if not self.closed:
            self._loop.remove_reader(self._connection.fileno())
            self._connection.close()
            self._received.put_nowait(None)

    def _read(self) -> None:
        message = protocol.receive(self._connection)
        if message is None:
            self.close()
        else:
            self._received.put_nowait(message)


class KeeperPool:
    """Hands out idle keepers, and has the launcher fork more."""

    def __init__(self, home: Home) -> None:
        self._warm: list[KeeperLink] = []
        self._launcher = LauncherLink(home)

    async def take(self) -> KeeperLink:
        """A link that can be written to at once. If the keeper fails to start, the link closes."""
        while self._warm:
            if not (link := self._warm.pop()).closed:
                return link
        return KeeperLink(await self._launcher.fork_keeper())

    def put_back(self, link: KeeperLink) -> None:
        if len(self._warm) < _WARM_KEEPERS:
            self._warm.append(link)
        else:
            link.close()

    def close(self) -> None:
        """Idle keepers and the launcher exit when their sockets close."""
        while self._warm:
            self._warm.pop().close()
        self._launcher.close()
