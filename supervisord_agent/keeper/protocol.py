"""What a daemon and a keeper say to each other: one JSON object a packet.

Keepers outlive upgrades, so each side ignores the types and fields that it does not know.

    to the keeper                   from the keeper
    start     job                   refused              it lost the race for the start file
    stop      grace, signal,        running    pid, level, paused   also greets a new connection
              interrupt, reason,
              cancellation
    pause     token, paused         steered    token, refusal
                                    paused     paused    it has changed, for whatever cause
    signal    signal, token,        signalled  token, offset
              ctrl_c, cancellation
    send      token, hex, eof       sent       token, offset   null once the input is closed
    recall    token                 recalled   token, offset   null if it was never sent
    resize    token, size           resized    token
                                    needs_input  waiting   also greets a new connection
    watch     stream, offset        output     stream, size   it has grown past the offset
    pace      stream, offset                             the slowest reader's, or null
    recorded                        ended      ending, reusable, hex, quiet   also a greeting
                                    stopped    survivors leftovers were stopped
                                    walled     walled, survivors   the order was refused

The `reason` and `cancellation` of the first `stop` go into the exit record.
The `hex` of `ended` is the whole output, if that is small.
`quiet` is the seconds since the job's leftovers last worked, or null if they never have.
A process that is walled in more tightly than the keeper may only `watch` and `recall`. A keeper of
0.3.0 refuses only its input, in a `sent` that has `walled`.

A message that is too long for a packet goes in an anonymous file, which the packet carries.
"""

import _socket
import json
import sys
from contextlib import suppress
from typing import Any

from supervisord_agent.files.formats import from_json
from supervisord_agent.system import linux

STEERING = 1
"""The level from which a keeper knows `recall`, `pause` and the `signal` of `stop`."""
LEVEL = STEERING

_MAX_PACKET = 1 << 16
_AT_ONCE = _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL
_ROOM_FOR_A_FILE = _socket.CMSG_LEN(4)

_REMEMBERED = 1024
# About 60 tokens, which usually fit in the exit record's reserved space.
_RECORDED_CHARACTERS = 2000


class Receipts(dict[str, int]):
    """The token of each input and signal that was obeyed, with the size of the output then.

    A client sends a request again if the daemon dies, and the job may have ended by then. So the
    newest go in the exit record, where the next daemon looks before it orders anything of a retry.
    """

    def add(self, token: str, offset: int) -> None:
        self[token] = offset
        if len(self) > _REMEMBERED:
            del self[next(iter(self))]

    def newest(self) -> dict[str, int]:
        newest, room = {}, _RECORDED_CHARACTERS
        for token, offset in reversed(self.items()):
            if (room := room - len(f'"{token}": {offset}, ')) < 0:
                break
            newest[token] = offset
        return newest


def level_of(greeting: dict[str, Any]) -> int:
    """Keepers up to 0.3.0 do not say. Of those, only the last says whether it is paused."""
    return int(greeting.get("level", STEERING if "paused" in greeting else 0))


def send(peer: _socket.socket, kind: str, **fields: object) -> None:
    """Never blocks. If the peer is not reading, hang up on it: it can connect again."""
    packet = json.dumps({"type": kind, **fields}).encode()
    try:
        if len(packet) <= _MAX_PACKET:
            peer.send(packet, _AT_ONCE)
            return
        with open(linux.memfd_create(b"sva-message"), "wb") as file:
            file.write(packet)
            file.seek(0)
            attached = file.fileno().to_bytes(4, sys.byteorder)
            peer.sendmsg([b" "], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, attached)], _AT_ONCE)
    except OSError:
        with suppress(OSError):
            peer.shutdown(_socket.SHUT_RDWR)


def receive(peer: _socket.socket) -> dict[str, Any] | None:
    """The next message, or `None` if the peer has gone or has sent something malformed."""
    try:
        packet, files, _, _ = peer.recvmsg(_MAX_PACKET, _ROOM_FOR_A_FILE, _socket.MSG_CMSG_CLOEXEC)
        if files and (attached := files[0][2]):
            with open(int.from_bytes(attached, sys.byteorder), "rb") as file:
                packet = file.read()
        message = from_json(packet)
    except (ConnectionError, ValueError):
        return None
    return message if isinstance(message, dict) and "type" in message else None
