"""The fork server: a keeper for each socket that the daemon passes in.

The daemon has threads and is large, so it cannot fork keepers itself. Everything is imported
before the first fork, or an upgrade would mix two versions in one keeper.
"""

import gc
import os
import resource
import signal
import socket
import sys

from . import linux
from .keeper import serve

# A stray `kill $PPID` or a logout must not cost a job its ending. Jobs get the defaults back.
_IGNORED = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "TSTP", "PIPE", "XFSZ")


def main() -> None:
    home, shell, descriptor_limit = sys.argv[1:]
    # The daemon raised its own limit. Programs that use select() need the usual one.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (int(descriptor_limit), hard_limit))
    os.closerange(3, hard_limit)
    for name in _IGNORED:
        signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the keepers.
    linux.set_name(b"sva-launcher")
    # A collection writes to every object, which would unshare each keeper's memory.
    gc.disable()

    daemon = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    while True:
        message, descriptors, _, _ = socket.recv_fds(daemon, 1, 1)
        if not message:
            return
        for descriptor in descriptors:
            try:
                if os.fork() == 0:
                    daemon.close()
                    _become_keeper(home, shell, descriptor)
            except OSError as error:
                print(f"sva-launcher: cannot fork a keeper: {error}", file=sys.stderr)
            os.close(descriptor)  # With no keeper at this end, the daemon asks again.


def _become_keeper(home: str, shell: str, descriptor: int) -> None:
    try:
        os.setsid()
        os.set_inheritable(descriptor, False)
        linux.set_name(b"sva-keeper")
        linux.become_subreaper()
        serve(home, shell, socket.socket(fileno=descriptor))
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)
