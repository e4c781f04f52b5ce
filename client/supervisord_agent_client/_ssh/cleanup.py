"""Cleaning up after this process, even if it is killed.

A helper shell reads from a pipe, and we put the clean-up commands in its EXIT trap. However this
process ends, the pipe closes, so the shell exits and runs them.
"""

import os
import shlex
import subprocess
import weakref

from .input_pipe import InputPipe

_pipes: weakref.WeakSet[InputPipe] = weakref.WeakSet()


class Cleanup:
    def __init__(self) -> None:
        self._commands: list[str] = []
        self._input = InputPipe()
        _pipes.add(self._input)
        self._shell = subprocess.Popen(
            ["/bin/sh"],
            stdin=self._input.reader,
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
        self._input.close()
        self._shell.wait()

    def _send(self, *command: str) -> None:
        self._input.write(os.fsencode(shlex.join(command) + "\n"))


def _close_after_fork() -> None:
    """A forked child's copies of the pipes would delay the clean-up until the child exits."""
    for each in list(_pipes):
        each.close()


os.register_at_fork(after_in_child=_close_after_fork)
