"""A job's input as a pipe. The keeper holds it, so it stays open between daemons.

Input is kept in memory only. It reaches the disk only if the job or its terminal echoes it.
"""

import os
import select
from contextlib import suppress

from supervisord_agent.system import linux
from supervisord_agent.system.clock import NEVER

_MAX_UNWRITTEN = 256 << 10


class Pipe:
    def __init__(self) -> None:
        self.job_end, self.descriptor = self._open()
        os.set_blocking(self.descriptor, False)
        self.names = [os.readlink(f"/proc/self/fd/{self.job_end}")]
        """What `/proc/PID/fd` calls it."""
        self.is_open = True
        self.unwritten = bytearray()
        self.due = NEVER
        """When to call `flush` again, if no event will say so."""

    def _open(self) -> tuple[int, int]:
        return os.pipe()

    @property
    def is_backed_up(self) -> bool:
        return len(self.unwritten) > _MAX_UNWRITTEN

    @property
    def events(self) -> int:
        """What to poll `descriptor` for."""
        return select.POLLOUT if self.unwritten else 0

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
        return bool(self.unwritten) or self._is_readable()

    def _is_readable(self) -> bool:
        # Unlike FIONREAD, this also sees what a terminal has yet to process.
        return linux.is_readable(self.job_end)

    def passes_keys(self) -> bool:
        """Whether the job gets each key at once, and not only whole lines."""
        return True

    def asks_for_a_secret(self) -> bool:
        return False

    def close(self) -> None:
        os.close(self.job_end)
        if self.descriptor >= 0:
            os.close(self.descriptor)
