"""Cleaning up after this process, even if it is killed.

A shell reads a socket of ours and is given each chore as its exit trap. However we end, the socket
closes and the shell exits.
"""

import os
import shlex
import socket
import subprocess
import weakref

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class Cleanup:
    def __init__(self) -> None:
        self._commands: list[str] = []
        self._socket, theirs = socket.socketpair()
        _sockets.add(self._socket)
        with theirs:
            self._shell = subprocess.Popen(
                ["/bin/sh"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,  # Out of reach of a signal to our process group.
            )
        self._send("trap", "", "HUP", "INT", "TERM")

    def add(self, *command: str) -> None:
        """Chores run in the reverse order of their adding."""
        self._commands.insert(0, shlex.join(command))
        self._send("trap", "; ".join(self._commands), "EXIT")

    def run(self) -> None:
        self._socket.close()
        self._shell.wait()

    def _send(self, *command: str) -> None:
        self._socket.sendall(os.fsencode(shlex.join(command) + "\n"), socket.MSG_NOSIGNAL)


def _close_after_fork() -> None:
    """A fork's copies would put off the sweep for as long as the fork lives."""
    for each in list(_sockets):
        each.close()


os.register_at_fork(after_in_child=_close_after_fork)
