"""The program of a `Worker`. A daemon that still runs after an upgrade starts it by this name."""

import os
import pickle
import socket
import sys
import threading
from contextlib import suppress

from supervisord_agent.system.linux import set_name

HEADER_SIZE = 4


def frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return len(body).to_bytes(HEADER_SIZE) + body


def main() -> None:
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    set_name(sys.argv[1].encode())
    daemon, sending = socket.socket(fileno=0), threading.Lock()

    def reply(number: int, result: object, error: Exception | None) -> None:
        with sending, suppress(ConnectionError):
            daemon.sendall(frame((number, result, error)))

    def run(number: int, call: bytes) -> None:
        try:
            function, args = pickle.loads(call)
            reply(number, function(*args), None)
        except Exception as error:
            reply(number, None, error)

    with daemon.makefile("rb") as requests, suppress(ConnectionError, EOFError, pickle.PickleError):
        while header := requests.read(HEADER_SIZE):
            number, call = pickle.loads(requests.read(int.from_bytes(header)))
            try:
                threading.Thread(target=run, args=(number, call)).start()
            except RuntimeError as error:  # The user's limit on processes counts threads.
                reply(number, None, OSError(str(error)))
    os._exit(0)  # Without waiting for calls that are stuck.


if __name__ == "__main__":
    main()
