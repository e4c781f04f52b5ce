"""The Unix sockets between a daemon and its keepers, which keep each message whole."""

import _socket
from collections.abc import Callable

from .linux import follow_directory

KIND = _socket.SOCK_SEQPACKET


def open_at(path: str, join: Callable[[_socket.socket, str], None]) -> _socket.socket:
    """`join` binds or connects. An address is at most 107 bytes, so it gets a shorter path."""
    folder, _, name = path.rpartition("/")
    descriptor, short_path = follow_directory(folder)
    with descriptor:
        new = _socket.socket(_socket.AF_UNIX, KIND | _socket.SOCK_NONBLOCK)
        try:
            join(new, f"{short_path}/{name}")
        except OSError:
            new.close()
            raise
        return new
