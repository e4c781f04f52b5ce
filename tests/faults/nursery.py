"""A fork server for actors, because imports would be most of the cost of a restart.

It is the subreaper of all that they start, so whatever leaks is among its descendants. It kills
them when its socket closes.
"""

import gc
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import traceback
from contextlib import suppress
from importlib import import_module

import psutil

from supervisord_agent.system import linux

_PRELOADED = (
    "uvloop",
    "supervisord_agent.cli.program",
    "supervisord_agent.cli.commands.daemon",
    "supervisord_agent.cli.commands.idle",
    "supervisord_agent.daemon.main",
    "supervisord_agent.daemon.serve",
    "tests.faults.features",
)
_MAX_REQUEST = 1 << 17


class Actor:
    """Held by a pidfd, since a long campaign goes through every PID several times."""

    def __init__(self, pid, pidfd):
        self.pid = pid
        self._pidfd = pidfd

    def ended(self, wait=0):
        return bool(select.select([self._pidfd], [], [], wait)[0])

    def signal(self, number):
        linux.pidfd_send_signal(self._pidfd, number)

    def __del__(self):
        os.close(self._pidfd)


class Nursery:
    def __init__(self, root, environment, log):
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs, log.open("a") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, root],
                stdin=theirs,
                stdout=output,
                stderr=output,
                cwd=root,
                env=environment,
                start_new_session=True,
            )

    def start(self, actor, *arguments):
        """Call `actor(root, *arguments)` in a new process."""
        self._socket.send(pickle.dumps((actor, *arguments)))
        pid, (pidfd,), _, _ = socket.recv_fds(self._socket, 16, 1)
        return Actor(int(pid), pidfd)

    def descendants(self):
        return psutil.Process(self._process.pid).children(recursive=True)

    def has(self, process):
        return any(parent.pid == self._process.pid for parent in process.parents())

    def close(self):
        self._socket.close()
        self._process.wait()


def _serve(root):
    for module in _PRELOADED:
        import_module(module)
    gc.freeze()
    linux.become_subreaper()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    rig = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(ConnectionError):
        while request := rig.recv(_MAX_REQUEST):
            if os.fork() == 0:
                _act(rig, root, *pickle.loads(request))
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=0.1)


def _act(rig, root, actor, *arguments):
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        pidfd = linux.pidfd_open(os.getpid())
        socket.send_fds(rig, [b"%d" % os.getpid()], [pidfd])
        os.close(pidfd)
        rig.close()
        actor(root, *arguments)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve(sys.argv[1])
