"""The daemon's side of keepers: a link to one, a supply of warm ones, and their launcher."""

import asyncio
import logging
import os
import resource
import socket
from collections.abc import Callable
from typing import Any

from supervisord_agent import prerequisites
from supervisord_agent.keeper import protocol
from supervisord_agent.keeper.archive import Archive
from supervisord_agent.system import packet_sockets
from supervisord_agent_client.home import Home

from .. import troubles
from ..backoff import is_shortage

START_KEEPERS = "start keepers, so jobs fail"

_WARM_KEEPERS = 8
_LONGEST_LINE = 4096

log = logging.getLogger(__name__)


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
        self._launcher = _LauncherLink(home)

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


class _LauncherLink:
    """Starts the launcher when it is needed, and asks it for keepers."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._socket: socket.socket | None = None
        self._pid: int | None = None
        self._archive = Archive()
        self._turn = asyncio.Lock()
        self._last_line = self._partial_line = b""
        self._shell = prerequisites.bash().path
        # The daemon needs a descriptor for each running job. Jobs get the usual limit back.
        self._usual_limit, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    async def fork_keeper(self) -> socket.socket:
        """Returns our end of the keeper's socket. Raises `OSError` if it has no launcher."""
        async with self._turn:
            launcher = self._socket = self._socket or await self._start()
            await _writable(launcher)  # A burst of jobs fills its queue.
            ours, theirs = socket.socketpair(type=packet_sockets.KIND)
            with theirs:
                try:
                    socket.send_fds(launcher, [b"k"], [theirs.fileno()])
                except OSError as error:
                    ours.close()
                    if isinstance(error, ConnectionError):
                        self.close()
                    raise
            return ours

    def last_error(self) -> str:
        """The last line of a launcher's stderr, which says why it died or could not fork."""
        if self._socket is not None:
            self._read_stderr(self._socket)
        return self._last_line.decode(errors="replace")

    def forget_error(self) -> None:
        self._last_line = b""

    def _read_stderr(self, launcher: socket.socket) -> None:
        while True:
            try:
                text = launcher.recv(_LONGEST_LINE)
            except BlockingIOError:
                return
            except ConnectionResetError:  # It died with requests unread. Its last words follow.
                continue
            if not text:
                self._reap(launcher)
                return
            *lines, self._partial_line = (self._partial_line + text).split(b"\n")
            for line in filter(None, lines):
                self._last_line = line
                log.warning("The launcher says: %s", line.decode(errors="replace"))

    def _reap(self, launcher: socket.socket) -> None:
        """It holds its end of the socket until it exits."""
        loop = asyncio.get_running_loop()
        loop.remove_reader(launcher.fileno())
        if self._pid is not None:
            loop.run_in_executor(None, os.waitpid, self._pid, 0)
            self._pid = None

    def close(self) -> None:
        if self._socket is not None:
            self._read_stderr(self._socket)
            asyncio.get_running_loop().remove_reader(self._socket.fileno())
            self._socket.close()
            self._socket = None

    async def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair(type=packet_sockets.KIND)
        with theirs:
            try:
                self._pid = await asyncio.to_thread(self._spawn, theirs)
            except BaseException:
                ours.close()
                raise
        ours.setblocking(False)
        asyncio.get_running_loop().add_reader(ours.fileno(), self._read_stderr, ours)
        return ours

    def _spawn(self, stdin: socket.socket) -> int:
        append = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with self._archive.command() as command:
            return os.posix_spawn(
                command[0],
                [*command, str(self._home), self._shell, str(self._usual_limit)],
                self._home.serving_environment(whole=True),
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, stdin.fileno(), 0),
                    # Not the daemon's own stdout, which keepers would hold open after it exits.
                    (os.POSIX_SPAWN_OPEN, 1, self._home.log, append, 0o600),
                    (os.POSIX_SPAWN_DUP2, 0, 2),  # So that we learn why it fails, if it does.
                ],
                setpgroup=0,  # Out of reach of a Ctrl-C that is meant for the daemon.
                setsigmask=(),
            )


async def _writable(connection: socket.socket) -> None:
    loop, descriptor, ready = asyncio.get_running_loop(), connection.fileno(), asyncio.Event()
    loop.add_writer(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(descriptor)
