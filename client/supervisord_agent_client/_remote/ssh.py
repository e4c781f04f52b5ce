"""Carrying a tunnel through the system's `ssh`, which runs `sva remote` on the host.

Each message is one line on its stdin or stdout: `sva:KIND BODY`. A body is JSON or a sentence. Any
other line was printed by a shell's start-up files.
"""

import asyncio
import os
import re
import shlex
import subprocess
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile
from typing import IO, NoReturn

from .._version import __version__
from ..hosts import shown
from ..protocol.errors import Invalid, SvaError, Unavailable
from ..text import one_line
from .tunnel import Broken, Kind, Outbox, Refused, Silent, Tunnel, race

_PREFIX = b"sva:"

_SVA_FAILED = 125
_NOT_FOUND = 127
_SSH_FAILED = 255

# sshd does not load the profile, so we run sva through a login shell (sh for csh, which has no
# `-l -c`). The profile must not read our stdin. It may replace PATH, so we search the old one too.
_AFTER_PROFILE = (
    'sva=$(PATH="$PATH:$SVA_SSH_PATH:$HOME/.local/bin"; command -v sva) || exit 127; '
    f'unset SVA_SSH_PATH; exec "$sva" remote {__version__} <&3 3<&-'
)
_BEFORE_PROFILE = (
    "case $SHELL in *csh) shell=/bin/sh;; *) shell=$SHELL;; esac; "
    'SVA_SSH_PATH=$PATH; export SVA_SSH_PATH; exec "$shell" -l -c "$0" 3<&0 </dev/null'
)
_EXEC_SH = ["exec", "/bin/sh", "-c"]
_COMMAND = shlex.join([*_EXEC_SH, _BEFORE_PROFILE, shlex.join([*_EXEC_SH, _AFTER_PROFILE])])

_OPTIONS = [
    "-oBatchMode=yes",
    "-oClearAllForwardings=yes",  # Configured forwardings belong to the user's own sessions.
    "-oControlMaster=no",  # This still goes through the user's master connection, if one is open.
    "-oLogLevel=ERROR",
    "-oRemoteCommand=none",
    "-oRequestTTY=no",
]
# An ssh before 8.7 refuses these, so each is given only if `ssh -G` lists it.
_NEWER_OPTIONS = {"forkafterauthentication": "no", "sessiontype": "default", "stdinnull": "no"}

# A ProxyCommand passes the host to a shell as %h and %r, so `--` alone does not make it safe.
_NOT_IN_A_HOST = re.compile(r"""(^|[@/])-|[\s'"`$;&|<>(){}]|^(?!ssh:)\w+://""")

# The first matching pattern wins, because ssh prints "Connection closed" after a jump host's error.
_CAUSES: list[tuple[bytes, type[Unavailable], str]] = [
    (
        rb"Permission denied \(|Too many authentication failures",
        Refused,
        "{host} refused the login: {said} sva cannot answer prompts, so use a key that needs none, "
        "an ssh agent, or an open ControlMaster connection.",
    ),
    (
        rb"Host key verification failed",
        Refused,
        "The host key of {host} is unknown or has changed. Run `ssh {host}` once to check it.",
    ),
    (
        rb"Could not resolve hostname|Name or service not known",
        Unavailable,
        "The host {host} is unknown: {said} Check the name, and ~/.ssh/config.",
    ),
    (
        rb"connect to host|open failed|timed out",
        Unavailable,
        "Cannot connect to {host}: {said} Check that it is up, and that `ssh {host}` works.",
    ),
]

# TERM lets a proxy clean up. ssh needs KILL, or it tries to disconnect over a dead link.
_WATCHER = 'trap "" HUP INT TERM; read _; kill -s TERM -- "-$0"; kill -s KILL "$0"'
_watchers_inputs: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


class SshCarrier:
    def __init__(self, host: str, patience: float) -> None:
        is_text = isinstance(host, str) and host and host.isprintable()
        if not is_text or _NOT_IN_A_HOST.search(host) or shown(host) != host:
            raise Invalid(
                f"{shown(str(host))!r} is not a host. Give NAME, USER@NAME, ssh://USER@NAME:PORT "
                "or nats://SERVER:PORT/BOX, and put any ssh options in ~/.ssh/config."
            )
        self.has_connected = False
        self.silence = f"{host} does not answer. Check that `ssh {host} true` returns."
        self._host = host
        self._patience = patience
        self._home = ""
        self._through_master: Tunnel | None = None
        """The last tunnel, if it went through the user's own master connection."""

    async def carry(self, tunnel: Tunnel) -> None:
        command, limit = self._plan(tunnel)
        # stderr is a file, which unlike a pipe cannot fill up and stall ssh.
        with TemporaryFile() as stderr, _child(command, stderr) as (ssh, stdin, stdout):
            await race(write_messages(stdin, tunnel.outbox), self._receive(stdout, tunnel, limit))
            code = ssh.wait()
            stderr.seek(0)
            # Once sva has answered, any exit is a dropped link.
            raise self._explain_exit(_SSH_FAILED if tunnel.opened.is_set() else code, stderr.read())

    def explain_time_out(self, tunnel: Tunnel | None, last_error: SvaError | None) -> str:
        host, seconds = self._host, f"{self._patience:g} s"
        if tunnel is not None and tunnel.opened.is_set() and tunnel.failure is None:
            return (
                f"No daemon answered in {self._home} on {host} for {seconds}. Start one there with "
                "`sva daemon --detach`, or check that it is not stopped and see its daemon.log."
            )
        cause = last_error or f"The login hangs. Check that `ssh {host}` works."
        return f"{host} was out of reach for {seconds}. {cause}"

    async def _receive(self, stdout: int, tunnel: Tunnel, login_limit: float) -> None:
        try:
            async with asyncio.timeout(login_limit) as login:
                async for kind, body in read_messages(stdout):
                    if kind == Kind.REFUSE:
                        raise Refused(f"On {self._host}: {body.decode(errors='replace')}")
                    if kind == Kind.OPEN:
                        login.reschedule(None)
                        self.has_connected, self._home = True, body.decode(errors="replace")
                    tunnel.receive(kind, body)
        except TimeoutError:
            raise Silent(self.silence) from None

    def _plan(self, tunnel: Tunnel) -> tuple[list[str], float]:
        """The command that logs in, and how long that may take."""
        settings = self._settings()
        connect_timeout = max(5, round(self._patience / 3))
        options = [f"-o{key}={value}" for key, value in _NEWER_OPTIONS.items() if key in settings]
        options.append(f"-oConnectTimeout={connect_timeout}")
        limit = max(self._patience, 2 * connect_timeout)
        # A master with a dead link accepts the session and hangs. Leave time to pass over it.
        last, self._through_master = self._through_master, None
        if last is not None and isinstance(last.failure, Silent):
            options.append("-oControlPath=none")
        elif os.path.exists(settings.get("controlpath", "")):
            self._through_master, limit = tunnel, connect_timeout
        return ["ssh", *_OPTIONS, *options, "--", self._host, _COMMAND], limit

    def _settings(self) -> dict[str, str]:
        command = ["ssh", "-G", *_OPTIONS, "--", self._host]
        try:
            listed = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                start_new_session=True,
                timeout=self._patience,
            )
        except FileNotFoundError:
            raise Refused(
                f"Cannot reach {self._host}, as no `ssh` is on the PATH. Install OpenSSH's client."
            ) from None
        except subprocess.TimeoutExpired:
            raise Broken(f"`{shlex.join(command)}` hangs. Find out why.") from None
        if listed.returncode:
            raise Refused(
                f"ssh refuses its settings for {self._host}: {_last_line(listed.stderr)} "
                "Correct the name, or ~/.ssh/config."
            )
        lines = os.fsdecode(listed.stdout).splitlines()
        return {name: value for name, _, value in (line.partition(" ") for line in lines)}

    def _explain_exit(self, code: int, stderr: bytes) -> Unavailable:
        host, said = self._host, _last_line(stderr)
        if code == _NOT_FOUND:
            return Refused(
                f"sva is not installed on {host}, or not on the PATH of a login there. "
                f"Install supervisord-agent on {host}."
            )
        if code == _SVA_FAILED:  # One that knows our command reports failures through the tunnel.
            return Refused(
                f"The sva on {host} is too old for this client, which is version {__version__}. "
                f"Upgrade it there. It said: {said}"
            )
        if 0 <= code < _SSH_FAILED:
            return Refused(
                f"The login to {host} ended with code {code} before sva answered: {said} "
                "Check that sva runs there, and that the shell's profile does not exit or exec."
            )
        for pattern, kind, message in _CAUSES:
            if line := re.search(rb".*(%s).*" % pattern, stderr):
                return kind(message.format(host=host, said=_last_line(line[0])))
        return Broken(f"The link to {host} dropped: {said} Check that `ssh {host}` works.")


async def write_messages(descriptor: int, outbox: Outbox) -> NoReturn:
    loop = asyncio.get_running_loop()
    os.set_blocking(descriptor, False)
    while True:
        kind, body = await outbox.get()
        # Start a new line, because a profile may have printed text without a newline.
        rest = memoryview(b"\n%s%s %s\n" % (_PREFIX, kind.encode(), body.replace(b"\n", b" ")))
        while rest:
            try:
                rest = rest[os.write(descriptor, rest) :]
            except BlockingIOError:
                await _until_ready(descriptor, loop.add_writer, loop.remove_writer)


async def read_messages(descriptor: int) -> AsyncIterator[tuple[str, bytes]]:
    """Ends at end of file."""
    loop = asyncio.get_running_loop()
    unread = bytearray()
    while True:
        await _until_ready(descriptor, loop.add_reader, loop.remove_reader)
        if not (data := os.read(descriptor, 1 << 16)):
            return
        unread += data
        if not data.endswith(b"\n"):
            yield Kind.PING, b""  # On a slow link, the real pings wait behind this long message.
        if b"\n" in data:
            *lines, unread = unread.split(b"\n")
            for line in lines:
                if line.startswith(_PREFIX):
                    kind, _, body = bytes(line).removeprefix(_PREFIX).partition(b" ")
                    yield kind.decode(errors="replace"), body


async def _until_ready(
    descriptor: int,
    watch: Callable[[int, Callable[[], None]], object],
    unwatch: Callable[[int], object],
) -> None:
    ready = asyncio.Event()
    watch(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)


def _last_line(stderr: bytes) -> str:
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
