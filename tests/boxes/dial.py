"""A provider's tools for its exec service: `dial.py PORT WORD...`, and `run` as its SDK.

It loads little, because it starts as often as `docker exec` would.
"""

import os
import socket
import sys
import threading
from contextlib import suppress


def dial(port, words):
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    request = "\0".join(words).encode()
    connection.sendall(len(request).to_bytes(4) + request)
    return connection


def run(port, command):
    """The command's stdout, or as much as came before a cut. Raises if nothing came."""
    with dial(port, ["sh", "-c", command]) as connection, connection.makefile("rb") as stdout:
        if output := stdout.read():
            return output
    raise ConnectionError("The exec failed.")


def stream(port, words):
    connection = dial(port, words)

    def send():
        with suppress(OSError):
            while data := os.read(0, 1 << 16):
                connection.sendall(data)

    threading.Thread(target=send, daemon=True).start()
    while data := connection.recv(1 << 16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    sys.exit("The exec has ended.")


if __name__ == "__main__":
    stream(int(sys.argv[1]), sys.argv[2:])
