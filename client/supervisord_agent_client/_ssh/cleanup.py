"""Cleaning up after this process, even if it is killed.

A helper shell reads from a socket, and we put the clean-up commands in its EXIT trap. However this
process ends, the socket closes, so the shell exits and runs them.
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
                start_new_session=True,  # Signals to our process group must not reach the shell.
            )
        self._send("trap", "", "HUP", "INT", "TERM")

    def add(self, *command: str) -> None:
        """Add a clean-up command. The last one added runs first."""
        self._commands.insert(0, shlex.join(command))
        self._send("trap", "; ".join(self._commands), "EXIT")

    def run(self) -> None:
        self._socket.close()
        self._shell.wait()

    def _send(self, *command: str) -> None:
        self._socket.sendall(os.fsencode(shlex.join(command) + "\n"), socket.MSG_NOSIGNAL)


def _close_after_fork() -> None:
    """A forked child's copies of the sockets would delay the clean-up until the child exits."""
    for each in list(_sockets):
        each.close()


os.register_at_fork(after_in_child=_close_after_fork)
