"""Moving a job's output from its pipes to its files.

Offsets in a file are always offsets in the stream. Bytes that cannot be kept become holes in the
file, and the folder records where they are. Past `max_output` that is the middle of the output, and
on a full disk it is what did not fit.

Nothing holds the job up, except a reader that sets the pace. The job then waits instead of losing
what that reader has not had.
"""

import errno
import fcntl
import os
import termios
import time
from contextlib import suppress

from supervisord_agent.files.job_folder import JobFolder, folders_with_sockets
from supervisord_agent.system import linux
from supervisord_agent.system.clock import NEVER

_MIB = 1 << 20
_DEFAULT_PIPE_SIZE = 1 << 16
_BLOCK = 4096
_LEAST_LIMIT = 1 << 16
_LEAST_UNREAD = _LEAST_LIMIT // 2
_LOW_ROOM = 2 * _MIB
_ROOM_FOR_A_RESULT = _MIB // 4
_MOST_HOLES = 64
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
# Output that has taken this share of the free space is what filled the disk.
_FAIR_SHARE = 0.75
# Nothing announces that a disk has room again.
ROOM_CHECK_INTERVAL = 0.25
# The job itself may be about to free that room, so it does not wait for long.
_ROOM_TIMEOUT = 10.0
# How long the job still waits for a slow reader while no daemon is connected.
_READER_GRACE = 10.0

_held = memoryview(bytearray(4)).cast("i")  # A C int, for the kernel to fill in.


class Capture:
    """One stream. The job gets a pipe, because `> /dev/stderr` would truncate a file."""

    def __init__(self, folder: JobFolder, stream: str, limit: int, *, paced: bool) -> None:
        self.stream = stream
        self.size = 0
        self.dropped = 0
        self.is_ending = False
        """While the last output is stored, it does not matter how far behind the reader is."""
        self.watched_from = NEVER
        """A daemon wants to hear when the size has passed this."""
        self._limit = self._max_output = limit
        self._folder = folder
        self._holes: list[range] = []
        self._is_recorded = self._can_free = True
        self._read_to = 0
        self._paced_until = time.monotonic() + _READER_GRACE if paced else 0.0
        self._full_since = NEVER
        self._full_until = 0.0
        self._file = folder.open(stream)
        self._room_at_start = self._room()
        self.pipe, self.job_end = os.pipe()
        os.set_blocking(self.pipe, False)  # A job can read its own pipe, by way of /dev/stdout.

    def pace(self, read_to: int | None) -> None:
        """Keep all from this offset on, where the slowest reader is. `None`: there is no reader."""
        self._read_to = read_to or 0
        self._paced_until = 0.0 if read_to is None else NEVER
        self._full_until = 0.0  # What the reader has had can be freed.

    def await_next_daemon(self) -> None:
        self._paced_until = min(self._paced_until, time.monotonic() + _READER_GRACE)

    def waits_until(self) -> float | None:
        """While the pipe must be left alone: when to look again, if no order comes first."""
        if not self._is_paced():
            return None
        if self._full_until > time.monotonic():
            return self._full_until
        if self.is_ending or (unread := self.size - self._read_to) < _LEAST_UNREAD:
            return None
        # What the reader has not had cannot be freed, so it must not take the last of the disk.
        is_too_far = unread >= self._low_water() - self._head() or self._room() < _LOW_ROOM
        return self._paced_until if is_too_far else None

    def drain(self) -> bool:
        """Move what the pipe holds at this moment. Returns whether the pipe was empty."""
        fcntl.ioctl(self.pipe, termios.FIONREAD, _held)
        held = _held[0]
        if not held or self.waits_until() is not None:
            return not held
        end = self.size + held
        while self.size < end and (moved := self._move(end - self.size)):
            self.size += moved
        self._keep_within_limit()
        if held == _DEFAULT_PIPE_SIZE:
            # Enlarge only the pipes that fill up, because a user's pipes share one quota.
            with suppress(OSError):
                fcntl.fcntl(self.pipe, linux.F_SETPIPE_SZ, _MIB)
        return False

    def leave_room_for_the_result(self) -> None:
        if self.size > _LEAST_LIMIT and self._room() < _ROOM_FOR_A_RESULT:
            self._give_way()

    def whole_if_small(self) -> bytes:
        """All the output if it is small, or else b"". The daemon then need not read the file."""
        with suppress(OSError):
            if 0 < self.size <= _BLOCK and not self._holes:
                return self._folder.read_start(self.stream, self.size)
        return b""

    def close(self) -> None:
        os.close(self.pipe)
        os.close(self._file)

    def _is_paced(self) -> bool:
        return self._paced_until > time.monotonic()

    def _kept(self) -> int:
        return self.size - self.dropped

    def _head(self) -> int:
        return min(_MIB, self._limit // 4) // _BLOCK * _BLOCK

    def _low_water(self) -> int:
        """A little under the limit, so that not every write has to free something."""
        return self._limit - self._limit // 16

    def _room(self) -> int:
        disk = os.fstatvfs(self._file)
        return disk.f_frsize * (disk.f_bavail if os.geteuid() else disk.f_bfree)

    def _move(self, count: int) -> int:
        while self._may_write():
            try:
                moved = os.splice(self.pipe, self._file, count, offset_dst=self.size)
                self._full_since = NEVER
                return moved
            except BlockingIOError:
                return 0
            except OSError as error:
                if error.errno not in _DISK_FULL:
                    break
            if self._give_way():
                continue
            self._full_since = min(self._full_since, now := time.monotonic())
            if not self._is_paced() or now > self._full_since + _ROOM_TIMEOUT:
                break
            self._full_until = now + ROOM_CHECK_INTERVAL
            return 0
        return self._discard(count)

    def _may_write(self) -> bool:
        if not self._is_recorded:  # Writing past that hole would make its zeros look like output.
            self._is_recorded = self._record(self._holes[-1])
        # If old output cannot be freed, new output is discarded to keep within the limit.
        return self._is_recorded and (self._can_free or self._is_paced())

    def _give_way(self) -> bool:
        """Free older output if it is what filled the disk. Returns whether any was freed."""
        kept = self._kept()
        if (smaller := int(kept * _FAIR_SHARE)) < _LEAST_LIMIT:
            return False
        # Several jobs can fill a disk together. Those that have less than the average are spared.
        sizes, own = [kept], os.fstat(self._file)
        for folder in folders_with_sockets(self._folder.home):
            for stream in ("output", "stderr"):
                with suppress(OSError):
                    if not os.path.samestat(other := os.stat(folder.file(stream)), own):
                        sizes.append(512 * other.st_blocks)
        if sum(sizes) >= self._room_at_start * _FAIR_SHARE and kept * len(sizes) >= sum(sizes):
            self._limit = min(self._limit, smaller)
            self._free_the_middle()
        return self._kept() < kept

    def _keep_within_limit(self) -> None:
        if self._limit < min(self._kept(), self._max_output):  # The disk may have room again.
            affordable = int((self._kept() + self._room()) * _FAIR_SHARE)
            self._limit = min(self._max_output, max(self._limit, affordable))
        if self._kept() > self._limit:
            self._free_the_middle()

    def _free_the_middle(self) -> None:
        head = self._head()
        stop = head + self._kept() - self._low_water()
        for hole in self._holes:
            if hole.start <= stop:
                stop += len(range(max(head, hole.start), hole.stop))
        stop = min(stop, self._read_to) if self._is_paced() else stop
        if (stop := stop // _BLOCK * _BLOCK) > head:
            hole = self._joined(head, stop)
            # Record the hole before making it, so that a reader never takes its zeros for output.
            if is_recorded := self._record(hole):
                self._count(hole)
            self._can_free = is_recorded and linux.punch_hole(self._file, hole)

    def _discard(self, count: int) -> int:
        try:
            discarded = len(os.read(self.pipe, count))
        except BlockingIOError:
            return 0
        start = self._holes[-1].start if len(self._holes) >= _MOST_HOLES else self.size
        hole = self._joined(start, self.size + discarded)
        self._count(hole)
        self._is_recorded = self._record(hole)
        if self._is_recorded:
            linux.punch_hole(self._file, hole)
            with suppress(OSError):
                os.ftruncate(self._file, hole.stop)
        return discarded

    def _joined(self, start: int, stop: int) -> range:
        """That range, with the holes that it touches."""
        for hole in self._holes:
            if hole.start <= stop and start <= hole.stop:
                start, stop = min(start, hole.start), max(stop, hole.stop)
        return range(start, stop)

    def _record(self, hole: range) -> bool:
        with suppress(OSError):
            self._folder.record_hole(self.stream, hole)
            return True
        return False

    def _count(self, hole: range) -> None:
        others = [each for each in self._holes if each.start not in hole]
        self._holes = sorted([*others, hole], key=lambda each: each.start)
        self.dropped = sum(map(len, self._holes))
