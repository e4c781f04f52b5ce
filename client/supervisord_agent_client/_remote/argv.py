"""Carrying a tunnel on the stdin and stdout of a command that reaches the box.

`docker exec` passes the words that we add as an argv, and `ssh` joins them into a shell command. So
we add one word, `/bin/sh`, which means the same to both, and give that shell its script on stdin.
A shell may read ahead, so the tunnel's first messages are in the script, and the others wait until
`sva remote` has answered.
"""

import asyncio
import os
import shutil
import subprocess
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryFile
from typing import IO, NoReturn

from .._version import __version__
from ..protocol.errors import Unavailable
from ..text import one_line
from .framing import drain, read_messages, write_all, write_messages
from .tunnel import Absent, Broken, Carrier, Kind, Refused, Silent, Tunnel, race

_SVA_FAILED = 125
_NOT_FOUND = 127
_EXIT_TIMEOUT = 2.0
_SHORTEST_TRY = 5.0
# The script prints this on stderr. Without it, an exit code is the command's own.
_IN_THE_BOX = "sva: in the box\n"

# TERM lets a proxy clean up. ssh needs KILL, or it tries to disconnect over a dead link.
_WATCHER = 'trap "" HUP INT TERM; read _; kill -s TERM -- "-$0"; kill -s KILL "$0"'
_watchers_inputs: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


def find_sva(path: str = "$PATH") -> str:
    """Shell code that sets `$sva`, and leaves the environment as it is."""
    places = f"{path}:/opt/sva/bin:$HOME/.local/bin"
    return f'unset sva; sva=$(PATH="{places}"; command -v sva) || exit {_NOT_FOUND}'


def explain_missing_sva(name: str, code: int, said: str) -> Refused | None:
    """`code` is that of a script which finds sva and runs it."""
    if code == _NOT_FOUND:
        return Refused(
            f"sva is not installed on {name}, or not on its PATH or in /opt/sva/bin. "
            f"Install supervisord-agent on {name}."
        )
    if code == _SVA_FAILED:  # One that knows our command reports failures through the tunnel.
        return Refused(
            f"The sva on {name} is too old for this client, which is version {__version__}. "
            f"Upgrade it there. It said: {said}"
        )
    return None


class ArgvCarrier(Carrier):
    def __init__(self, argv: Sequence[str], name: str, patience: float) -> None:
        super().__init__(name, patience)
        self._argv = argv
        self._has_stalled = False

    async def carry(self, tunnel: Tunnel) -> None:
        argv, limit = self._plan(tunnel)
        # A link that dies while it opens must leave time for another try. It may also just be
        # slow, so that try gets the whole limit.
        if self.expects_outages and not self._has_stalled:
            limit = min(limit, max(_SHORTEST_TRY, self._patience / 3))
        arguments = f"remote {__version__} {drain(tunnel.outbox).hex()}"
        script = f"echo {_IN_THE_BOX.strip()} >&2; {self._script(arguments)}"
        if shutil.which(argv[0]) is None:
            raise Refused(
                f"Cannot reach {self.name}, as no `{argv[0]}` is on the PATH. Install it."
            )
        # stderr is a file, which unlike a pipe cannot fill up and stall the command.
        with TemporaryFile() as stderr, _child([*argv, "/bin/sh"], stderr) as (child, to, back):
            await race(self._send(to, script, tunnel), self._receive(back, tunnel, limit))
            with suppress(subprocess.TimeoutExpired):
                child.wait(_EXIT_TIMEOUT)
            stderr.seek(0)
            code = -1 if child.returncode is None else child.returncode
            _, ran, after = stderr.read().rpartition(_IN_THE_BOX.encode())
            raise self._explain_exit(code, after, bool(ran), tunnel.opened.is_set())

    def _plan(self, tunnel: Tunnel) -> tuple[Sequence[str], float]:
        """The command that reaches the box, and how long that may take."""
        return self._argv, self._patience

    def _script(self, arguments: str) -> str:
        return f'{find_sva()}; exec "$sva" {arguments}'

    async def _send(self, stdin: int, script: str, tunnel: Tunnel) -> NoReturn:
        await write_all(stdin, f"{script}\n".encode())
        await tunnel.opened.wait()
        await write_messages(stdin, tunnel.outbox)

    async def _receive(self, stdout: int, tunnel: Tunnel, limit: float) -> None:
        try:
            async with asyncio.timeout(limit) as opening:
                async for kind, body in read_messages(stdout):
                    if kind == Kind.OPEN:
                        opening.reschedule(None)
                        self._has_stalled = False
                    self.pass_on(tunnel, kind, body)
        except TimeoutError:
            self._has_stalled = True
            raise Silent(self.silence) from None

    def _explain_exit(self, code: int, stderr: bytes, ran: bool, was_open: bool) -> Unavailable:
        """`ran` says whether our script began in the box."""
        name, said = self.name, last_line(stderr)
        if was_open or code < 0:
            return Broken(f"The link to {name} dropped: {said}")
        if ran:
            return explain_missing_sva(name, code, said) or Broken(
                f"sva ended with code {code} on {name} before it answered: {said}"
            )
        if code == 0:
            return Refused(
                f"The command for {name} ended without running sva. It must pass its stdin on to "
                "the words that are added to it, as `docker exec -i BOX` does."
            )
        return Absent(f"The command for {name} failed with code {code}: {said} Check the box.")


def last_line(stderr: bytes) -> str:
    lines = stderr.decode(errors="replace").strip().splitlines() or ["no reason was given"]
    return one_line(lines[-1][:300]).rstrip(". ") + "."


@contextmanager
def _child(
    command: list[str], stderr: IO[bytes]
) -> Iterator[tuple[subprocess.Popen[bytes], int, int]]:
    """A process, with its stdin and stdout. It is killed at the end, even if we are killed first.

    A shell watches a pipe from us. However this process ends, the pipe closes and the shell acts.
    """
    with ExitStack() as stack:
        # We keep the reading end open too, so that a write never raises SIGPIPE. That signal kills
        # a program that does not ignore it, and not every Mac has MSG_NOSIGNAL.
        reader, writer = os.pipe()
        stack.callback(os.close, reader)
        stack.callback(os.close, writer)
        # In new sessions, they have no terminal to prompt on, and get no Ctrl-C meant for us.
        child = subprocess.Popen(
            command, stdin=reader, stdout=subprocess.PIPE, stderr=stderr, start_new_session=True
        )
        stack.enter_context(child)  # It is reaped last, so that its PID cannot be reused too soon.
        stack.callback(child.kill)  # In case the watcher cannot start.
        watcher = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHER, str(child.pid)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        stack.enter_context(watcher)
        assert watcher.stdin is not None
        assert child.stdout is not None
        _watchers_inputs.add(watcher.stdin)
        yield child, writer, child.stdout.fileno()


def _close_after_fork() -> None:
    """A forked child's copies of the pipes would keep the watchers waiting until it exits."""
    for each in list(_watchers_inputs):
        each.close()


os.register_at_fork(after_in_child=_close_after_fork)
