"""Moving a job's output from its pipes to its files, without ever holding the job up.

Offsets in a file are always offsets in the stream. Bytes that cannot be kept, past `max_output`
or on a full disk, become one hole in the file, and the folder records where it is.
"""

import errno
import fcntl
import os
import termios
from contextlib import suppress

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system import linux

_MIB = 1 << 20
_DEFAULT_PIPE_SIZE = 1 << 16
_BLOCK = 4096
_LEAST_LIMIT = 1 << 16
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)

_held = memoryview(bytearray(4)).cast("i")  # A C int, for the kernel to fill in.


class Capture:
    """One stream. The job gets a pipe, because `> /dev/stderr` would truncate a file."""

    def __init__(self, folder: JobFolder, stream: str, limit: int) -> None:
        self.stream = stream
        self.size = 0
        self._limit = limit
        self._folder = folder
        self._hole = range(0)
        self._can_free = True
        self._pipe_enlarged = False
        self._file = folder.open(stream)
        self.pipe, self.job_end = os.pipe()
        os.set_blocking(self.pipe, False)  # A job can read its own pipe, by way of /dev/stdout.

    def drain(self) -> int:
        """Move what the pipe holds at this moment, and return how much that was."""
        fcntl.ioctl(self.pipe, termios.FIONREAD, _held)
        held = _held[0]
        end = self.size + held
        while self.size < end and (moved := self._move(end - self.size)):
            self.size += moved
        if self._kept() > self._limit:
            self._free_the_middle()
        if held >= _DEFAULT_PIPE_SIZE and not self._pipe_enlarged:
            # Enlarge only the pipes that fill up, because a user's pipes share one quota.
            self._pipe_enlarged = True
            with suppress(OSError):
                fcntl.fcntl(self.pipe, fcntl.F_SETPIPE_SZ, _MIB)
        return held

    def whole_if_small(self) -> bytes:
        """Otherwise nothing. It saves the daemon a trip to the disk before it can answer."""
        with suppress(OSError):
            if 0 < self.size <= _BLOCK and not self._hole:
                return self._folder.read_start(self.stream, self.size)
        return b""

    def close(self) -> None:
        os.close(self.pipe)
        os.close(self._file)

    def _kept(self) -> int:
        return self.size - len(self._hole)

    def _move(self, count: int) -> int:
        while self._can_free:
            try:
                return os.splice(self.pipe, self._file, count, offset_dst=self.size)
            except BlockingIOError:
                return 0
            except OSError as error:
                smaller = min(self._kept(), self._limit) // 2
                if error.errno not in _DISK_FULL or smaller < _LEAST_LIMIT:
                    break
            # Free older output: the newest matters most, and the daemon needs room to commit.
            self._limit = smaller
            self._free_the_middle()
        return self._discard(count)

    def _discard(self, count: int) -> int:
        try:
            discarded = len(os.read(self.pipe, count))
        except BlockingIOError:
            return 0
        self._drop(self.size, self.size + discarded)
        with suppress(OSError):
            os.ftruncate(self._file, self.size + discarded)
        return discarded

    def _free_the_middle(self) -> None:
        head = min(_MIB, self._limit // 4) // _BLOCK * _BLOCK
        # Free an extra sixteenth of the limit, so that this is not needed after every write.
        newest = self._limit - head - self._limit // 16
        self._drop(head, (self.size - newest) // _BLOCK * _BLOCK)

    def _drop(self, start: int, end: int) -> None:
        if self._hole:
            start, end = min(start, self._hole.start), max(end, self._hole.stop)
        self._hole = range(start, end)
        # Record the hole before making it, so that a reader never takes its zeros for output.
        with suppress(OSError):
            self._folder.record_hole(self.stream, self._hole)
        try:
            linux.punch_hole(self._file, start, end)
        except OSError as error:
            # If the file system cannot punch holes, discard new output to keep within the limit.
            self._can_free = error.errno != errno.EOPNOTSUPP
