"""The fork server: a keeper for each socket that the daemon passes in.

The daemon has threads and is large, so it cannot fork keepers itself. Everything is imported
before the first fork, or an upgrade would mix two versions in one keeper.
"""

import _signal
import gc
import os
import resource
import sys
from _socket import AF_UNIX, CMSG_LEN, MSG_CMSG_CLOEXEC, SOCK_SEQPACKET, socket
from os import setsid

from .keeper import serve
from .linux import become_subreaper, set_name, watch_children
from .packing import fill_holes
from .rehearsal import rehearse

# A stray `kill $PPID` or a logout must not cost a job its ending. Jobs get the defaults back.
_IGNORED = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "TSTP", "PIPE", "XFSZ")
_DESCRIPTOR_SPACE = CMSG_LEN(4)
# A keeper makes many small objects, but so few larger ones that they fit beside its code.
_SMALL_OBJECT = 128


def main() -> None:
    home, shell, descriptor_limit = sys.argv[1:]
    # The daemon raised its own limit. Programs that use select() need the usual one.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (int(descriptor_limit), hard_limit))
    os.closerange(3, hard_limit)
    daemon = _adopt_socket(os.dup(0))
    os.close(0)
    os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)  # The stdin of every job.
    for name in _IGNORED:
        _signal.signal(getattr(_signal, f"SIG{name}"), _signal.SIG_IGN)
    set_name(b"sva-launcher")
    gc.disable()  # A collection writes to every object, which would unshare a keeper's memory.

    rehearse(home, shell)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)  # The kernel reaps the keepers.
    fill_holes(_SMALL_OBJECT)

    while True:
        message, attachments, _, _ = daemon.recvmsg(1, _DESCRIPTOR_SPACE, MSG_CMSG_CLOEXEC)
        if not message:
            return
        for _, _, attachment in attachments:
            descriptor = memoryview(attachment).cast("i")[0]
            try:
                if os.fork() == 0:
                    daemon.close()
                    _become_keeper(home, shell, descriptor)
            except OSError as error:
                print(f"sva-launcher: cannot fork a keeper: {error}", file=sys.stderr)
            os.close(descriptor)  # With no keeper at this end, the daemon asks again.


def _become_keeper(home: str, shell: str, descriptor: int) -> None:
    # This cannot be rehearsed, so it uses bare names: a first `module.name` costs several pages.
    try:
        setsid()
        set_name(b"sva-keeper")
        become_subreaper()
        serve(home, shell, _adopt_socket(descriptor), watch_children())
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)


def _adopt_socket(descriptor: int) -> socket:
    return socket(AF_UNIX, SOCK_SEQPACKET, 0, descriptor)
