"""The fork server, which forks a keeper for each socket that the daemon passes to it.

The daemon is large and has threads, so it cannot fork keepers itself. Everything is imported before
the first fork, so that an upgrade cannot mix two versions in one keeper.
"""

import _signal
import _socket
import errno
import gc
import os
import resource
import sys
from contextlib import closing, suppress

from supervisord_agent.files import tree
from supervisord_agent.files.job_folder import WARM_UP_PREFIX, JobFolder, encode_launch_spec
from supervisord_agent.system import linux, processes

from . import protocol
from .keeper import Keeper, serve

# A stray `kill $PPID` or a logout must not lose a job's result. Jobs get the default handlers.
_IGNORED = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "TSTP", "PIPE", "XFSZ")
_WARM_UP_ROUNDS = 10  # CPython 3.11 specialises a function at its eighth call.
_WARM_UP_JOB = encode_launch_spec(
    {
        "cwd": "/",
        "env": "LANG=C\0",
        "umask": 0o077,
        "timeout": 5.0,
        "separate_stderr": False,
        "max_output": 1 << 20,
    }
)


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
    linux.set_name(b"sva-launcher")
    processes.set_title(b"sva (launcher or keeper)")
    gc.disable()  # A collection writes to every object, which would unshare a keeper's memory.

    _warm_up(home, shell)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)  # The kernel reaps the keepers.

    with suppress(ConnectionError):
        while attached := daemon.recvmsg(1, _socket.CMSG_LEN(4), _socket.MSG_CMSG_CLOEXEC)[1]:
            descriptor, answer = memoryview(attached[0][2]).cast("i")[0], b"\0"
            try:
                if os.fork() == 0:
                    daemon.close()
                    _become_keeper(home, shell, descriptor)
            except OSError as error:
                answer = bytes([error.errno or errno.EAGAIN])
            daemon.send(answer)
            os.close(descriptor)  # If the fork failed, the daemon sees a hang-up and asks again.


def _become_keeper(home: str, shell: str, descriptor: int) -> None:
    try:
        os.setsid()
        linux.set_name(b"sva-keeper")
        if linux.HAS_SUBREAPERS:
            linux.become_subreaper()
        serve(home, shell, _socket.socket(fileno=descriptor), linux.watch_children())
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)


def _warm_up(home: str, shell: str) -> None:
    """Run a few trivial jobs in a scratch folder, before any keeper is forked.

    CPython fills caches and rewrites bytecode when code first runs. If the launcher does that, all
    keepers share those pages. If each keeper does it, a running job costs half as much again.
    """
    folder = JobFolder(f"{home}/{WARM_UP_PREFIX}{os.getpid()}", "job")
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, linux.PACKETS)
    # The warm-up only saves memory, so it may fail on a full disk.
    with suppress(OSError), linux.watch_children() as child_ended:
        os.mkdir(folder.home)
        for _ in range(_WARM_UP_ROUNDS):
            folder.prepare(b"echo", _WARM_UP_JOB)
            protocol.send(theirs, "watch", stream="output", offset=0)
            if (claimed := folder.claim()) is not None:
                with closing(Keeper(folder, claimed, ours, child_ended)) as keeper:
                    keeper.run(shell)
    ours.close()
    theirs.close()
    tree.remove(folder.home)
