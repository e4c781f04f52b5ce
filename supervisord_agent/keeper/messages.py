"""What a daemon and a keeper say to each other: one JSON object a packet.

Keepers outlive upgrades, so each side ignores the types and fields that it does not know.

    to the keeper                   from the keeper
    start     job                   refused              another won the ticket
    stop      grace                 running    pid       also greets a new connection
    signal    signal, token         signalled  token
    watch     stream, offset        output     stream, size   it has grown past the offset
    recorded                        ended      ending, reusable   also greets a new connection
                                    stopped    survivors a stop after the ending has done its work
"""

import json
import socket
from contextlib import suppress
from typing import Any

VERSION = 1

Message = dict[str, Any]


def send(peer: socket.socket, kind: str, **fields: object) -> None:
    """Never blocks. A peer that takes no messages is hung up on, and can connect again."""
    try:
        packet = json.dumps({"v": VERSION, "type": kind, **fields}).encode()
        peer.send(packet, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
    except OSError:
        with suppress(OSError):
            peer.shutdown(socket.SHUT_RDWR)


def receive(peer: socket.socket) -> Message | None:
    """The next message, or `None` when the peer has gone or makes no sense."""
    try:
        message = json.loads(peer.recv(1 << 16))
    except (ConnectionError, ValueError):
        return None
    return message if isinstance(message, dict) and "type" in message else None
