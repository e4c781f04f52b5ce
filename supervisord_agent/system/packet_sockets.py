"""The Unix sockets between a daemon and its keepers, which keep each message whole."""

import os
import socket
from collections.abc import Callable

_KIND = socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK


def pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def listen(path: str) -> socket.socket:
    listener = _open(path, socket.socket.bind)
    listener.listen()
    return listener


def connect(path: str) -> socket.socket:
    return _open(path, socket.socket.connect)


def _open(path: str, join: Callable[[socket.socket, str], None]) -> socket.socket:
    """Go through a descriptor of the folder, because a socket's address is at most 107 bytes."""
    folder, _, name = path.rpartition("/")
    descriptor = os.open(folder, os.O_PATH)
    try:
        new = socket.socket(socket.AF_UNIX, _KIND)
        try:
            join(new, f"/proc/self/fd/{descriptor}/{name}")
        except OSError:
            new.close()
            raise
        return new
    finally:
        os.close(descriptor)
