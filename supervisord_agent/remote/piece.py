"""`sva piece`: one command of a client whose `via` is a function.

It hands its words to that client's far end, and prints the answer. The first piece starts the far
end. This runs for every exchange, so it loads next to nothing.
"""

import _socket
import os
import sys

# The client's `_remote/function.py` knows these exit codes.
_GONE = 69
_REFUSED = 77


def main(name: str, action: str, *details: str) -> int:
    address = f"\0sva-{os.geteuid()}-{name}"  # It is in no folder, so it leaves nothing behind.
    if action == "open":
        _start_far_end(address)
    far_end = _socket.socket(_socket.AF_UNIX)
    try:
        far_end.connect(address)
        if not is_own_user(far_end):
            print("Another user has taken sva's socket. Try again.")
            return _REFUSED
        far_end.sendall(" ".join([action, *details]).encode() + b"\n")
        answer = b"".join(iter(lambda: far_end.recv(1 << 20), b""))
    except ConnectionError:
        return _GONE
    sys.stdout.buffer.write(answer)
    if not answer:
        return _GONE
    return 0 if answer.startswith(b"sva-piece:") else _REFUSED


def is_own_user(connection: _socket.socket) -> bool:
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[4:8], sys.byteorder) == os.geteuid()


def _start_far_end(address: str) -> None:
    listener = _socket.socket(_socket.AF_UNIX)
    try:
        listener.bind(address)
    except OSError:  # An earlier try has started it.
        return
    listener.listen(128)
    if os.fork():
        listener.close()
        return
    import asyncio

    from .piece_server import serve  # Now, so that the client sees it if this fails.

    # Detach, so that the exec command can return while the far end runs on.
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nothing, descriptor)
    os.closerange(3, listener.fileno())
    os.closerange(listener.fileno() + 1, 1024)
    asyncio.run(serve(listener.detach(), is_own_user))
    os._exit(0)
