"""One login to another machine, made by the system's `ssh`.

The login runs `sva remote` there, which answers each request with one line. We learn the paths of
the daemon's sockets from an answer, so we forward them after logging in, through ssh's control
socket. We borrow the user's master connection if one is open, and otherwise open our own.
"""

import os
import re
import shlex
import socket
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TypeVar

import msgspec

from .._client.origin import Origin
from ..hosts import shown
from ..protocol import wire
from ..protocol.errors import Invalid, Unavailable
from ..protocol.records import Endpoints
from .cleanup import Cleanup
from .failures import SSH_FAILED, LinkDown, explain_exit, last_line
from .input_pipe import InputPipe

T = TypeVar("T")

Readable = Callable[[int, float], bool]
"""Takes a descriptor and a time-out in seconds, waits, and returns whether it is readable."""

REPLY_PREFIX = b"sva-remote "
"""Starts each answer. Any other line was printed by a shell's start-up files."""


class Probe(msgspec.Struct, tag="look"):
    home: str | None
    start: bool = False


class ProbeResult(msgspec.Struct):
    home: str
    endpoints: Endpoints
    listens: bool


class Run(msgspec.Struct, tag="run"):
    arguments: list[wire.OsText]


class RunResult(msgspec.Struct):
    returncode: int
    stdout: bytes
    stderr: bytes


# sshd does not load the profile, so we run sva through a login shell (sh for csh, which has no
# `-l -c`). The profile must not read our stdin. It may replace PATH, so we search the old one too.
_AFTER_PROFILE = (
    'sva=$(PATH="$PATH:$SVA_SSH_PATH:$HOME/.local/bin"; command -v sva) || exit 127; '
    'unset SVA_SSH_PATH; exec "$sva" remote <&3 3<&-'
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
    "-oControlPersist=no",
    "-oLogLevel=ERROR",
    "-oRemoteCommand=none",
    "-oRequestTTY=no",
]
# An ssh before 8.7 refuses these, so each is given only if `ssh -G` lists it.
_NEWER_OPTIONS = {"forkafterauthentication": "no", "sessiontype": "default", "stdinnull": "no"}

# A ProxyCommand passes the host to a shell as %h and %r, so `--` alone does not make it safe.
_NOT_IN_A_HOST = re.compile(r"""(^|[@/])-|[\s'"`$;&|<>(){}]|^(?!ssh:)\w+://""")


def check_host(host: str) -> None:
    is_text = isinstance(host, str) and host and host.isprintable()
    if not is_text or _NOT_IN_A_HOST.search(host) or shown(host) != host:
        raise Invalid(
            f"{shown(str(host))!r} is not a host. Give NAME, USER@NAME, ssh://USER@NAME:PORT or "
            "nats://SERVER:PORT/BOX, and put any ssh options in ~/.ssh/config."
        )


class Login:
    """Its methods raise `LinkDown` if another login may work, and otherwise `Unavailable`."""

    def __init__(self, host: str, timeout: float, readable: Readable) -> None:
        self.origin: Origin | None = None
        self.borrowed = False
        """Whether this login goes through the user's own master connection."""
        self._host = host
        self._timeout = timeout
        self._readable = readable
        self._unread = bytearray()
        self._forwarded: dict[str, str] = {}
        self._resources = ExitStack()

    def open(self, may_borrow: bool) -> None:
        settings = self._settings()
        master = settings.get("controlpath")
        self._cleanup = Cleanup()
        self._resources.callback(self._cleanup.run)
        # Not in $TMPDIR, which can be too long for a socket.
        self._folder = f"/tmp/sva-ssh-{wire.new_token()}"
        self._cleanup.add("command", "-p", "rm", "-rf", self._folder)
        os.mkdir(self._folder, 0o700)
        if may_borrow and master and self._run(_to_master(master, "check")).returncode == 0:
            self._master, self.borrowed = master, True
        else:
            self._master = f"{self._folder}/master"
        connect_timeout = max(5, round(self._timeout / 3))
        self._spawn(
            *(f"-o{name}={value}" for name, value in _NEWER_OPTIONS.items() if name in settings),
            f"-oControlMaster={'no' if self.borrowed else 'yes'}",
            f"-oConnectTimeout={connect_timeout}",
            f"-S{_escape_percent(self._master)}",
        )
        # A master with a dead link accepts the session and hangs. Leave time to open our own.
        limit = connect_timeout if self.borrowed else max(self._timeout, 2 * connect_timeout)
        self.origin = self._answer(Origin, limit)

    def close(self) -> None:
        self._resources.close()

    def ask(self, question: Probe | Run, answer_type: type[T], limit: float) -> T:
        # If ssh has exited, the read below reports why.
        self._input.write(msgspec.json.encode(question) + b"\n")
        return self._answer(answer_type, limit)

    def forward(self, endpoint: str) -> str:
        """Forward a remote endpoint, and return the local endpoint that leads to it."""
        if endpoint not in self._forwarded:
            here = f"{self._folder}/{len(self._forwarded)}.sock"
            there = re.sub(r"[\\:\[{]", r"\\\g<0>", endpoint.removeprefix("ipc://"))
            forwarding = f"-L{here}:{_escape_percent(there)}"
            if self.borrowed:
                self._cleanup.add(*_to_master(self._master, "cancel"), forwarding)
            asked = self._run([*_to_master(self._master, "forward"), forwarding])
            if asked.returncode:
                raise LinkDown(f"ssh cannot forward from {self._host}: {last_line(asked.stderr)}")
            self._forwarded[endpoint] = f"ipc://{here}"
        return self._forwarded[endpoint]

    def can_forward(self, endpoint: str, limit: float) -> bool:
        """Test by reading: a daemon sends a greeting, but ssh hangs up if sshd will not forward."""
        with socket.socket(socket.AF_UNIX) as probe:
            try:  # Connecting proves nothing, because ssh accepts every connection.
                probe.connect(self.forward(endpoint).removeprefix("ipc://"))
                return not self._readable(probe.fileno(), limit) or bool(probe.recv(1))
            except (ConnectionError, FileNotFoundError):
                raise self._dropped() from None

    def _settings(self) -> dict[str, str]:
        shown = self._run(["ssh", "-G", *_OPTIONS, "--", self._host])
        if shown.returncode:
            raise Unavailable(
                f"ssh refuses its settings for {self._host}: {last_line(shown.stderr)} "
                "Correct the name, or ~/.ssh/config."
            )
        lines = os.fsdecode(shown.stdout).splitlines()
        return {name: value for name, _, value in (line.partition(" ") for line in lines)}

    def _run(self, command: list[str]) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                start_new_session=True,
                timeout=self._timeout,
            )
        except FileNotFoundError:
            raise Unavailable(
                f"Cannot reach {self._host}, as no `ssh` is on the PATH. Install OpenSSH's client."
            ) from None
        except subprocess.TimeoutExpired:
            raise LinkDown(f"`{shlex.join(command)}` hangs. Find out why.") from None

    def _spawn(self, *options: str) -> None:
        # A file, which unlike a pipe cannot fill up and stall ssh.
        self._stderr = os.open(f"{self._folder}/stderr", os.O_RDWR | os.O_CREAT, 0o600)
        self._resources.callback(os.close, self._stderr)
        self._input = InputPipe()
        self._resources.callback(self._input.close)
        self._channel, theirs = socket.socketpair()
        self._resources.enter_context(self._channel)
        with theirs:
            self._ssh = subprocess.Popen(
                ["ssh", *_OPTIONS, *options, "--", self._host, _COMMAND],
                stdin=self._input.reader,
                stdout=theirs.fileno(),
                stderr=self._stderr,
                start_new_session=True,  # No terminal to prompt on, and no Ctrl-C meant for us.
            )
        # These run in reverse: we reap ssh after killing it, so its PID cannot be reused too soon.
        self._resources.callback(self._ssh.wait)
        self._resources.callback(self._cleanup.run)
        # TERM lets a proxy clean up. ssh needs KILL, or it tries to disconnect over a dead link.
        self._cleanup.add("kill", "-s", "KILL", str(self._ssh.pid))
        self._cleanup.add("kill", "-s", "TERM", "--", f"-{self._ssh.pid}")

    def _answer(self, answer_type: type[T], limit: float) -> T:
        while not (line := self._line(limit)).startswith(REPLY_PREFIX):
            pass
        reply = msgspec.json.decode(line.removeprefix(REPLY_PREFIX), type=wire.Reply)
        if reply.error is not None:
            raise Unavailable(f"On {self._host}: {reply.error.message}")
        return msgspec.json.decode(reply.result, type=answer_type)

    def _line(self, limit: float) -> bytes:
        while b"\n" not in self._unread:
            if not self._readable(self._channel.fileno(), limit):
                raise LinkDown(
                    f"{self._host} did not answer for {limit:g} s. "
                    f"Check that `ssh {self._host} true` returns."
                )
            received = b""
            with suppress(ConnectionResetError):
                received = self._channel.recv(1 << 16)
            if not received:
                raise self._explain_end()
            self._unread += received
        line, _, self._unread = self._unread.partition(b"\n")
        return bytes(line)

    def _explain_end(self) -> Unavailable:
        code = self._ssh.wait()
        if self.origin is not None and not 0 <= code < SSH_FAILED:
            return self._dropped()
        stderr = os.pread(self._stderr, os.fstat(self._stderr).st_size, 0)
        return explain_exit(self._host, code, stderr)

    def _dropped(self) -> LinkDown:
        return LinkDown(f"The link to {self._host} dropped. Try again.")


def _to_master(path: str, order: str) -> list[str]:
    """Skip the user's config, or ssh would add and cancel the user's forwardings with ours."""
    return ["ssh", "-F/dev/null", f"-S{_escape_percent(path)}", f"-O{order}", "master"]


def _escape_percent(path: str) -> str:
    return path.replace("%", "%%")
