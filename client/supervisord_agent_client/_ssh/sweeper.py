"""Cleaning up after this process, even if it is killed.

A shell reads a socket of ours and is given each chore as its exit trap. However we end, the socket
closes and the shell exits.
"""

import os
import shlex
import socket
import subprocess
import weakref

_lifelines: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class Sweeper:
    def __init__(self) -> None:
        self._chores: list[str] = []
        self._lifeline, theirs = socket.socketpair()
        _lifelines.add(self._lifeline)
        with theirs:
            self._shell = subprocess.Popen(
                ["/bin/sh"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,  # Out of reach of a signal to our process group.
            )
        self._tell("trap", "", "HUP", "INT", "TERM")

    def at_end(self, *command: str) -> None:
        """Chores run in the reverse order of their adding."""
        self._chores.insert(0, shlex.join(command))
        self._tell("trap", "; ".join(self._chores), "EXIT")

    def sweep(self) -> None:
        self._lifeline.close()
        self._shell.wait()

    def _tell(self, *command: str) -> None:
        self._lifeline.sendall(os.fsencode(shlex.join(command) + "\n"), socket.MSG_NOSIGNAL)


def _let_go() -> None:
    """A fork's copies would put off the sweep for as long as the fork lives."""
    for lifeline in list(_lifelines):
        lifeline.close()


os.register_at_fork(after_in_child=_let_go)
