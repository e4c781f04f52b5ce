"""The daemon's side of the launcher: starting it when needed, and asking it for keepers."""

import asyncio
import logging
import os
import resource
import socket

from supervisord_agent import prerequisites
from supervisord_agent.keeper.archive import Archive
from supervisord_agent.system import packet_sockets
from supervisord_agent_client.home import Home

_LONGEST_LINE = 4096

log = logging.getLogger(__name__)


class LauncherLink:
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
                self._home.serving_environment(os.environ),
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
