"""The fork server: a keeper for each socket that the daemon passes in.

The daemon has threads and is large, so it cannot fork keepers itself. Everything is imported
before the first fork, or an upgrade would mix two versions in one keeper.
"""

import _signal
import _socket
import gc
import os
import resource
import sys

from . import linux
from .keeper import serve
from .rehearsal import rehearse

# A stray `kill $PPID` or a logout must not cost a job its ending. Jobs get the defaults back.
_IGNORED = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "TSTP", "PIPE", "XFSZ")
_DESCRIPTOR_SPACE = _socket.CMSG_LEN(4)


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
    linux.set_name(b"sva-launcher")
    gc.disable()  # A collection writes to every object, which would unshare a keeper's memory.

    child_ended = _watch_children()
    rehearse(home, shell, child_ended)
    os.close(child_ended)
    os.close(_signal.set_wakeup_fd(-1))
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)  # The kernel reaps the keepers.

    while True:
        message, attachments, _, _ = daemon.recvmsg(1, _DESCRIPTOR_SPACE, _socket.MSG_CMSG_CLOEXEC)
        if not message:
            return
        for _, _, attachment in attachments:
            descriptor = int.from_bytes(attachment, sys.byteorder)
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
        linux.set_name(b"sva-keeper")
        linux.become_subreaper()
        serve(home, shell, _adopt_socket(descriptor), _watch_children())
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)


def _adopt_socket(descriptor: int) -> _socket.socket:
    return _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, descriptor)


def _watch_children() -> int:
    """A descriptor that becomes readable when a child ends."""
    child_ended, notifier = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    _signal.signal(_signal.SIGCHLD, lambda number, frame: None)
    _signal.set_wakeup_fd(notifier, warn_on_full_buffer=False)
    return child_ended
