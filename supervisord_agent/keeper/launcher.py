"""The fork server, which forks a keeper for each socket that the daemon passes to it.

The daemon is large and has threads, so it cannot fork keepers itself. Everything is imported before
the first fork, so that an upgrade cannot mix two versions in one keeper.
"""

import _signal
import _socket
import gc
import os
import resource
import sys

from supervisord_agent.system.linux import become_subreaper, set_name, watch_children
from supervisord_agent.system.processes import HAS_SUBREAPERS

from .keeper import serve
from .warm_up import warm_up

# A stray `kill $PPID` or a logout must not lose a job's result. Jobs get the default handlers.
_IGNORED = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "TSTP", "PIPE", "XFSZ")


def main() -> None:
    home, shell, descriptor_limit = sys.argv[1:]
    # The daemon raised its own limit. Programs that use select() need the usual one.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (int(descriptor_limit), hard_limit))
    os.closerange(3, hard_limit)
    daemon = _socket.socket(fileno=os.dup(0))
    os.close(0)
    os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)  # The stdin of every job.
    for name in _IGNORED:
        _signal.signal(getattr(_signal, f"SIG{name}"), _signal.SIG_IGN)
    set_name(b"sva-launcher")
    gc.disable()  # A collection writes to every object, which would unshare a keeper's memory.

    warm_up(home, shell)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)  # The kernel reaps the keepers.

    while True:
        message, attachments, _, _ = daemon.recvmsg(
            1, _socket.CMSG_LEN(4), _socket.MSG_CMSG_CLOEXEC
        )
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
            os.close(descriptor)  # If the fork failed, the daemon sees a hang-up and asks again.


def _become_keeper(home: str, shell: str, descriptor: int) -> None:
    try:
        os.dup2(1, 2)  # The launcher's stderr goes to the daemon, which a keeper outlives.
        os.setsid()
        set_name(b"sva-keeper")
        if HAS_SUBREAPERS:
            become_subreaper()
        serve(home, shell, _socket.socket(fileno=descriptor), watch_children())
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)
