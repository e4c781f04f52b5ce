"""A job's input, a pipe or a terminal. The keeper holds it, so it stays open between daemons.

Input is kept in memory only. It reaches the disk only if the job or its terminal echoes it.
"""

import fcntl
import os
import select
import sys
import termios
from contextlib import suppress

from supervisord_agent.files.job_folder import DEFAULT_TERMINAL_SIZE, JobFolder

from ..capture import Capture

_MAX_UNWRITTEN = 256 << 10
# This must fit in the smallest pipe, because the keeper also reads the pipe that it writes to.
_TERMINAL_READ = 4096
# Enough to empty a terminal's buffer, but finite, because a leftover process may keep writing.
_READS_PER_TURN = 64


class Pipe:
    def __init__(self) -> None:
        self.job_end, self.descriptor = self._open()
        os.set_blocking(self.descriptor, False)
        self.names = [os.readlink(f"/proc/self/fd/{self.job_end}")]
        """What `/proc/PID/fd` calls it."""
        self.is_open = True
        self.unwritten = bytearray()

    def _open(self) -> tuple[int, int]:
        return os.pipe()

    @property
    def is_backed_up(self) -> bool:
        return len(self.unwritten) > _MAX_UNWRITTEN

    def write(self, data: bytes, eof: bool) -> None:
        self.unwritten += data
        self.is_open = not eof
        self.flush()

    def flush(self) -> None:
        with suppress(BlockingIOError):
            while self.unwritten:
                del self.unwritten[: os.write(self.descriptor, self.unwritten)]
        if not self.is_open and not self.unwritten and self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1

    def has_unread(self) -> bool:
        # Unlike FIONREAD, this also sees what a terminal has yet to process.
        poller = select.poll()
        poller.register(self.job_end, select.POLLIN)
        return bool(self.unwritten or poller.poll(0))

    def asks_for_a_secret(self) -> bool:
        return False

    def close(self) -> None:
        os.close(self.job_end)
        if self.descriptor >= 0:
            os.close(self.descriptor)


class Terminal(Pipe):
    """The keeper holds the job's end too, or the terminal would hang up between programs."""

    def __init__(self, folder: JobFolder, output: Capture) -> None:
        super().__init__()
        self.names.append("/dev/tty")
        self._folder = folder
        self._output = output
        self._to_output = os.dup(output.job_end)
        self._mid_line = False
        self.resize(*DEFAULT_TERMINAL_SIZE)

    def _open(self) -> tuple[int, int]:
        ours, theirs = os.openpty()
        return theirs, ours

    def write(self, data: bytes, eof: bool) -> None:
        if data:
            self._mid_line = data[-1] not in b"\r\n\x03\x04"
        if eof:  # In mid-line, the first Ctrl-D only flushes the text typed so far.
            data += b"\x04\x04" if self._mid_line else b"\x04"
            self._mid_line = False
        super().write(data, eof=False)

    def pass_on_output(self) -> None:
        with suppress(OSError):
            for _ in range(_READS_PER_TURN):
                os.write(self._to_output, os.read(self.descriptor, _TERMINAL_READ))
                self._output.drain()

    def resize(self, rows: int, columns: int) -> None:
        with suppress(OSError):
            self._folder.record_terminal(rows, columns)
        size = rows.to_bytes(2, sys.byteorder) + columns.to_bytes(2, sys.byteorder) + bytes(4)
        fcntl.ioctl(self.descriptor, termios.TIOCSWINSZ, size)

    def asks_for_a_secret(self) -> bool:
        modes: int = termios.tcgetattr(self.descriptor)[3]
        return modes & (termios.ICANON | termios.ECHO) == termios.ICANON

    def close(self) -> None:
        super().close()
        os.close(self._to_output)
