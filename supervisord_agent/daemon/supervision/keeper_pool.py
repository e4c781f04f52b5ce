"""The daemon's side of keepers: a link to one, a supply of warm ones, and their launcher."""

import asyncio
import os
import resource
import socket
from contextlib import suppress
from typing import Any

from supervisord_agent import prerequisites
from supervisord_agent.keeper import archive, protocol
from supervisord_agent.system import linux
from supervisord_agent_client import StorageError
from supervisord_agent_client.home import Home

from .. import troubles

START_KEEPERS = "start keepers, so jobs fail"

_WARM_KEEPERS = 8


class NoKeeper(OSError):
    """No keeper has claimed the job. A `failure` is either a shortage, or it will last."""

    def __init__(self, cause: str, failure: OSError | None = None) -> None:
        super().__init__(f"{cause}: {failure}" if failure else cause)
        self.is_shortage = failure is not None and failure.errno in troubles.SHORTAGES
        self.is_lasting = failure is not None and not self.is_shortage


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
        if (message := protocol.receive(self._connection)) is None:
            self.close()
        else:
            self._received.put_nowait(message)


class KeeperPool:
    """Hands out idle keepers, and has the launcher fork more. All of them exit with the daemon."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._warm: list[KeeperLink] = []
        self._launcher: socket.socket | None = None
        self._failure: OSError | None = None
        """Why the last launcher could not start or fork."""
        try:
            self._command = archive.pack()
        except OSError as error:
            raise StorageError(
                f"Cannot pack the keepers' code into a file in memory: {error}. "
                "Raise `ulimit -f` if it is set, and check that sva's files can be read."
            ) from None
        self._turn = asyncio.Lock()
        self._shell = prerequisites.bash().path
        # The daemon needs a descriptor for each running job. Jobs get the usual limit back.
        self._usual_limit, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    async def take(self) -> KeeperLink:
        """A link that can be written to at once. If the keeper fails to start, the link closes."""
        while self._warm:
            if not (link := self._warm.pop()).closed:
                return link
        try:
            async with self._turn:
                launcher = self._launcher = self._launcher or await self._start_launcher()
                await _writable(launcher)  # A burst of jobs fills its queue.
                ours, theirs = socket.socketpair(type=linux.PACKETS)
                with ours, theirs:
                    socket.send_fds(launcher, [b"k"], [theirs.fileno()])
                    return KeeperLink(socket.socket(fileno=ours.detach()))
        except ConnectionError:
            raise self.explain_hang_up() from None
        except OSError as error:
            raise NoKeeper("the launcher cannot be run", error) from None

    def put_back(self, link: KeeperLink, reusable: bool) -> None:
        if reusable and len(self._warm) < _WARM_KEEPERS:
            self._warm.append(link)
        else:
            link.close()

    def explain_hang_up(self) -> NoKeeper:
        """Why a link closed before the keeper had claimed its job."""
        if self._failure is not None:
            return NoKeeper("the launcher failed", self._failure)
        return NoKeeper("the keeper or its launcher was killed, or crashed. See daemon.log")

    async def _start_launcher(self) -> socket.socket:
        ours, theirs = socket.socketpair(type=linux.PACKETS)
        with ours, theirs:
            pid = await asyncio.to_thread(self._spawn, theirs)
            launcher = socket.socket(fileno=ours.detach())
        launcher.setblocking(False)
        # The event loop keeps only a weak reference to a task.
        self._listening = asyncio.create_task(self._listen(launcher, pid))
        return launcher

    async def _listen(self, launcher: socket.socket, pid: int) -> None:
        """The launcher answers each request with one byte: 0, or the `errno` of its fork."""
        with suppress(ConnectionError):
            while answer := await asyncio.get_running_loop().sock_recv(launcher, 1):
                if number := answer[0]:
                    self._failure = OSError(number, f"cannot fork a keeper: {os.strerror(number)}")
                else:
                    self._failure = None
                    troubles.clear(START_KEEPERS)
        async with self._turn:
            self._launcher = None
            launcher.close()
            code = os.waitstatus_to_exitcode((await asyncio.to_thread(os.waitpid, pid, 0))[1])
            self._failure = _failure_of(code)

    def _spawn(self, stdin: socket.socket) -> int:
        append = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        return os.posix_spawn(
            self._command[0],
            [*self._command, str(self._home), self._shell, str(self._usual_limit)],
            self._home.serving_environment(whole=True),
            file_actions=[
                (os.POSIX_SPAWN_DUP2, stdin.fileno(), 0),
                # Not the daemon's own stdout, which keepers would hold open after it exits.
                (os.POSIX_SPAWN_OPEN, 1, self._home.log, append, 0o600),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ],
            setpgroup=0,  # Out of reach of a Ctrl-C that is meant for the daemon.
            setsigmask=(),
        )


def _failure_of(exit_code: int) -> OSError | None:
    """A launcher exits with the `errno` of its failure, if that has one. A kill says nothing."""
    if exit_code in troubles.SHORTAGES:
        return OSError(exit_code, os.strerror(exit_code))
    return OSError(f"it exited with {exit_code}. See daemon.log") if exit_code > 0 else None


async def _writable(connection: socket.socket) -> None:
    loop, descriptor, ready = asyncio.get_running_loop(), connection.fileno(), asyncio.Event()
    loop.add_writer(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(descriptor)
