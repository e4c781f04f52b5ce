"""What a harness waits for in place of its shell. It shows a job's output, and exits as that did.

Descriptor 3 is a pipe to the harness's shell, which waits in `handover.sh`. The shim writes "sent"
there before a job can start, and then "back" if none did, or else "done". The pipe closes when the
harness stops that shell, as it does for Esc or at a time limit. Signals to the shim mean nothing.

It runs for each call, under `python -IS`. Importing pyzmq, or even `json`, would take longer than
all the rest, so it uses only modules that are written in C, and frames its own ZeroMQ messages.
"""

import _json
import _signal
import _socket
import binascii
import posix
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# ZMTP 3.0 (https://rfc.zeromq.org/spec/23/), with no security, as a DEALER.
_GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
_READY = b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
_LONG_FRAME = 0x02

_SHELL = 3
_SILENCE_MS = 10_000
"""A daemon that holds a request sends a heartbeat each second."""
_RECONNECTS = 3
_SVA_FAILED = 125
_STILL_RUNNING = (
    "\nJob {} is STILL RUNNING. This is not its result. Do not start it again: do other work or "
    "end your turn, and its <task_notification> will wake you. job_cancel stops it.\n"
)


class Stopped(Exception):
    """The harness has stopped its shell."""


class Refused(Exception):
    """The daemon will not start the job."""


class _Json:
    """The settings that `json`'s C scanner reads."""

    strict = True
    object_hook = object_pairs_hook = None
    parse_int, parse_float, parse_constant = int, float, float


def _decode(text: bytes) -> "Any":
    return _json.make_scanner(_Json)(text.decode(), 0)[0]  # type: ignore[arg-type]


def _encode(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_encode(k)}:{_encode(v)}" for k, v in value.items()) + "}"
    if isinstance(value, str):
        return _json.encode_basestring_ascii(value)
    return "null" if value is None else str(value).lower()


class Daemon:
    def __init__(self, ticket: "dict[str, Any]") -> None:
        self._ticket = ticket
        self.minds_the_shell = True

    def connect(self) -> None:
        self._socket = socket = _socket.socket(_socket.AF_UNIX)
        socket.settimeout(_SILENCE_MS / 1000)
        if socket.connect_ex(self._ticket["socket"]):
            import subprocess

            subprocess.run(self._ticket["start_daemon"], stdout=subprocess.DEVNULL)
            socket.connect(self._ticket["socket"])
        socket.sendall(_GREETING + _READY)
        self._read(len(_GREETING))
        self._read_frame()

    def ask(self, request: "dict[str, Any]", wait: float | None = 0) -> "Any":
        """Every request is safe to repeat, so one that a daemon dropped goes to the next."""
        envelope = {"v": 1, "id": 1, "owner": self._ticket["owner"], "wait": wait}
        frame = _encode(envelope | {"request": request}).encode()
        for attempt in range(_RECONNECTS + 1):
            try:
                if attempt:
                    self.connect()
                self._socket.sendall(bytes([_LONG_FRAME]) + len(frame).to_bytes(8) + frame)
                while "id" not in (reply := _decode(self._read_frame())):
                    pass
            except OSError:
                continue
            if not (error := reply.get("error")):
                return reply["result"]
            is_certain = not attempt and "job_id" not in error and error["code"] != "internal"
            raise (Refused if is_certain else ConnectionError)(error["message"])
        raise ConnectionError("The daemon does not answer. See `sva doctor`.")

    def _read_frame(self) -> bytes:
        is_long = self._read(1)[0] & _LONG_FRAME
        return self._read(int.from_bytes(self._read(8 if is_long else 1)))

    def _read(self, size: int) -> bytes:
        data, poller = bytearray(), select.poll()
        poller.register(self._socket, select.POLLIN)
        if self.minds_the_shell:
            poller.register(_SHELL, 0)
        while len(data) < size:
            if not (ready := dict(poller.poll(_SILENCE_MS))):
                raise TimeoutError("it does not answer")
            if _SHELL in ready:
                raise Stopped
            if not (piece := self._socket.recv(size - len(data))):
                raise ConnectionError("The daemon hung up.")
            data += piece
        return bytes(data)


def _show(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _decline(ticket: "dict[str, Any]", why: str) -> int:
    posix.write(_SHELL, b"back")
    with open(ticket["obstacle_file"], "w") as file:
        file.write(why)
    return _SVA_FAILED


def _run(daemon: Daemon, ticket: "dict[str, Any]", deadline: float | None) -> int:
    def left() -> float | None:
        return deadline and max(0, deadline - time.monotonic())

    viewer = {"harness": ticket["harness"], "masked": ticket["masked"]}
    start = {"op": "builtin_start", "shell": int(sys.argv[1]), "token": posix.urandom(12).hex()}
    start["umask"] = posix.umask(0o077)
    piece = daemon.ask(start | viewer | ticket["call"], left())
    while True:
        _show(binascii.a2b_base64(piece["data"]))
        if piece["exit_code"] is not None:
            return int(piece["exit_code"])
        if left() == 0:
            _show(_STILL_RUNNING.format(piece["id"]).encode())
            return 0
        follow = {"op": "builtin_follow", "id": piece["id"], "offset": piece["next_offset"]}
        try:
            piece = daemon.ask(follow | viewer, left())
        except Refused as refusal:
            raise ConnectionError(refusal) from None


def _take_call() -> int:
    with open(file := posix.environ[b"SVA_CALL"], "rb") as opened:
        posix.unlink(file)  # Only one shell can do this. The plugin then knows that it has started.
        ticket = _decode(opened.read())
    deadline = ticket.get("wait") and time.monotonic() + ticket["wait"]
    daemon = Daemon(ticket)
    try:
        daemon.connect()
    except OSError as error:
        return _decline(ticket, f"The daemon could not be reached: {error}.")
    for number in _signal.SIGTERM, _signal.SIGINT:
        _signal.signal(number, _signal.SIG_IGN)
    posix.write(_SHELL, b"sent")
    try:
        exit_code = _run(daemon, ticket, deadline)
        posix.write(_SHELL, b"done")
        return exit_code
    except Refused as refusal:
        return _decline(ticket, str(refusal))
    except Stopped:
        if deadline is None or time.monotonic() < deadline:  # A job past its deadline runs on.
            daemon.minds_the_shell = False
            daemon.connect()  # The last frame may be half read.
            key, harness = ticket["call"]["key"], ticket["harness"]
            daemon.ask({"op": "builtin_stop", "key": key, "harness": harness})
    except OSError as error:
        _show(f"\nsva: {error}".encode())
    return _SVA_FAILED


def main() -> None:
    posix._exit(_take_call())  # Nothing is buffered, and Python's own clean-up takes 2 ms.
