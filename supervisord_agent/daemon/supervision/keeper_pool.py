"""The daemon's side of keepers: a link to one, and a supply of warm ones."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

from supervisord_agent.keeper import protocol
from supervisord_agent_client.home import Home

from .. import troubles
from ..backoff import is_shortage
from .launcher_link import LauncherLink

START_KEEPERS = "start keepers, so jobs fail"

_WARM_KEEPERS = 8


class NoKeeper(OSError):
    """No keeper has claimed the job. It is `lasting` if waiting will not help."""

    def __init__(self, cause: str, *, lasting: bool = False) -> None:
        super().__init__(cause)
        self.lasting = lasting


class KeeperLink:
    def __init__(
        self, connection: socket.SocketType, on_answer: Callable[[], None] | None = None
    ) -> None:
        """`on_answer` is called at the keeper's first message."""
        self._on_answer = on_answer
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
            return
        if self._on_answer is not None:
            self._on_answer()
            self._on_answer = None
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
        try:
            return KeeperLink(await self._launcher.fork_keeper(), self._launcher_works)
        except ConnectionError:
            raise self.explain_hang_up() from None
        except OSError as error:
            cause = f"the launcher cannot be run: {error}"
            raise NoKeeper(cause, lasting=not is_shortage(cause)) from None

    def explain_hang_up(self) -> NoKeeper:
        """Why a link closed before the keeper had claimed its job."""
        if cause := self._launcher.last_error():
            return NoKeeper(f"the launcher failed: {cause}", lasting=not is_shortage(cause))
        return NoKeeper("the keeper or its launcher was killed, or crashed. See daemon.log")

    def _launcher_works(self) -> None:
        self._launcher.forget_error()
        troubles.clear(START_KEEPERS)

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
