"""A job's input: a pipe or a terminal. The keeper holds it, so it stays open between daemons.

Input is kept in memory only. It reaches the disk only if the job or its terminal echoes it.
"""

import os
import select
import termios
import time
from contextlib import suppress

from supervisord_agent.files.job_folder import DEFAULT_TERMINAL_SIZE, JobFolder
from supervisord_agent.system import linux
from supervisord_agent.system.clock import NEVER

from ..capture import Capture
from ..sandbox.sandbox import TERMINAL
from .queries import Queries, without_replies

_MAX_UNWRITTEN = 256 << 10
# This must fit in the smallest pipe, because the keeper also reads the pipe that it writes to.
_TERMINAL_READ = 4096
# Enough to empty a terminal's buffer, but finite, because a leftover process may keep writing.
_READS_PER_TURN = 64

_LINE_ENDS = b"\r\n\x03\x04"
# In line mode, the kernel drops whatever a line has beyond this.
_LONGEST_LINE = 4095
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.25

# How long a program that has sent a query may take to leave line mode.
_REPLY_TIMEOUT = 2.0
_MAX_REPLIES = 16 << 10
# How long the terminal behind `sva attach` may take to reply to a query as well.
_SECOND_REPLY_TIMEOUT = 30.0


class Pipe:
    def __init__(self, job_end: int, descriptor: int, output: Capture) -> None:
        self.job_end, self._descriptor, self.output = job_end, descriptor, output
        os.set_blocking(self._descriptor, False)
        self.names = [os.readlink(f"/proc/self/fd/{self.job_end}")]
        """What `/proc/PID/fd` calls it."""
        self._is_open = True
        self.inputs_taken = 0
        self._unwritten = bytearray()
        self._due = NEVER
        """When to flush again, if no event will say so."""
        self._unconfirmed: dict[str, int] = {}

    def register(self, poller: select.poll) -> float:
        """Returns when to go on, if nothing happens before."""
        if events := self._events():
            poller.register(self._descriptor, events)
        return self._due

    def take(self, token: str, data: bytes, eof: bool) -> bool:
        """Returns false if the input is closed. A token that comes again is taken only once."""
        if token not in self._unconfirmed and self._is_open:
            self.collect_output()
            self._unconfirmed[token] = self.output.size
            self._write(data, eof)
            self.inputs_taken += 1
        return token in self._unconfirmed

    def step(self) -> dict[str, int]:
        """Returns the tokens to confirm. They wait while the job is behind, to slow the sender."""
        self.collect_output()
        self._flush()  # After the output, which may have held a query.
        if self._is_backed_up():
            return {}
        confirmed, self._unconfirmed = self._unconfirmed, {}
        return confirmed

    def _is_backed_up(self) -> bool:
        return len(self._unwritten) > _MAX_UNWRITTEN

    def _events(self) -> int:
        return select.POLLOUT if self._unwritten else 0

    def _write(self, data: bytes, eof: bool) -> None:
        self._unwritten += data
        self._is_open = not eof
        self._flush()

    def _flush(self) -> None:
        with suppress(BlockingIOError):
            while self._unwritten:
                del self._unwritten[: os.write(self._descriptor, self._unwritten)]
        if not self._is_open and not self._unwritten and self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def has_unread(self) -> bool:
        # Unlike FIONREAD, this also sees what a terminal has yet to process.
        return bool(self._unwritten) or linux.is_readable(self.job_end)

    def collect_output(self) -> None:
        self.output.drain()

    def passes_keys(self) -> bool:
        """Whether the job gets each key at once, and not only whole lines."""
        return True

    def close(self) -> None:
        os.close(self.job_end)
        if self._descriptor >= 0:
            os.close(self._descriptor)


class Terminal(Pipe):
    """It takes lines of any length, and replies to queries."""

    def __init__(self, folder: JobFolder, output: Capture) -> None:
        ours, theirs = os.openpty()  # Hold both, or it would hang up between programs.
        super().__init__(theirs, ours, output)
        self.names += ["/dev/tty", TERMINAL]
        self._folder = folder
        self._to_output = os.dup(output.job_end)
        self._mid_line = False
        self._line_length = 0
        self._awaits_reader = False
        self._pause = _FIRST_PAUSE
        self._queries = Queries()
        self._replies = b""
        self._asked_at = self._replied_at = -NEVER
        self._expected_echo = b""
        self.resize(*DEFAULT_TERMINAL_SIZE)

    def _events(self) -> int:
        reading = select.POLLIN if self.output.waits_until() is None else 0
        return reading | (0 if self._awaits_reader else super()._events())

    def _write(self, data: bytes, eof: bool) -> None:
        if time.monotonic() < self._replied_at + _SECOND_REPLY_TIMEOUT:
            data = without_replies(data)
        if data.startswith(b"\x03") and self._is_on(termios.ISIG) and self.has_unread():
            # Ctrl-C discards unread input, but a full terminal would not get as far as seeing it.
            self._unwritten.clear()
            with suppress(termios.error):
                termios.tcflush(self.job_end, termios.TCIFLUSH)
        if data:
            self._mid_line = data[-1] not in _LINE_ENDS
        if eof:  # In mid-line, the first Ctrl-D only flushes the text typed so far.
            data += b"\x04\x04" if self._mid_line else b"\x04"
            self._mid_line = False
        super()._write(data, eof=False)

    def _flush(self) -> None:
        if self._replies:
            self._release_replies()
        with suppress(BlockingIOError):
            while piece := self._next_piece():
                written = piece[: os.write(self._descriptor, piece)]
                del self._unwritten[: len(written)]
                ended = _through_last_line_end(written)
                self._line_length = len(written) - ended + (0 if ended else self._line_length)
                self._pause = _FIRST_PAUSE
        # The kernel announces neither that the job has read its input, nor a change of mode.
        self._due = NEVER
        if self._awaits_reader or self._replies:
            self._due = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def _next_piece(self) -> bytearray:
        """As much as can be written now with no line being cut."""
        self._awaits_reader = False
        room = _LONGEST_LINE - self._line_length
        ahead = self._unwritten[: room + 1]
        if whole_lines := _through_last_line_end(ahead):
            return ahead[:whole_lines]
        if len(ahead) < room:
            return ahead
        # What came before may change the mode, as `cat` does in a shell. So let it be read first.
        if linux.is_readable(self.job_end):
            self._awaits_reader = True
            return bytearray()
        if self.passes_keys():
            self._line_length = 0
            return ahead[: _LONGEST_LINE // 2]
        # In mid-line, Ctrl-D hands the text over and is itself dropped.
        self._unwritten[room:room] = b"\x04"
        return self._unwritten[: room + 1]

    def _release_replies(self) -> None:
        """In line mode a reply cannot be read, and would spoil the next line that is typed."""
        if self.passes_keys() and not self._is_backed_up():
            if self._is_on(termios.ECHO):
                self._expected_echo = self._replies.replace(b"\x1b", b"^[").replace(b"\a", b"^G")
            self._unwritten += self._replies
            self._replies, self._replied_at = b"", time.monotonic()
        elif time.monotonic() > self._asked_at + _REPLY_TIMEOUT:
            self._replies = b""

    def collect_output(self) -> None:
        with suppress(OSError):
            for _ in range(_READS_PER_TURN):
                while not self.output.drain():  # A write to a full pipe would block for good.
                    if self.output.waits_until() is not None:
                        return
                output = os.read(self._descriptor, _TERMINAL_READ)
                if self._expected_echo and self._expected_echo in output:
                    output, self._expected_echo = output.replace(self._expected_echo, b"", 1), b""
                os.write(self._to_output, output)
                replies = self._queries.replies_to(output, *self._size)
                if replies and len(self._replies) < _MAX_REPLIES:
                    self._replies += replies
                    self._asked_at, self._pause = time.monotonic(), _FIRST_PAUSE
        super().collect_output()

    def resize(self, rows: int, columns: int) -> None:
        self._size = rows, columns
        with suppress(OSError):
            self._folder.record_terminal(rows, columns)
        termios.tcsetwinsize(self._descriptor, self._size)

    def passes_keys(self) -> bool:
        return not self._is_on(termios.ICANON)

    def asks_for_a_secret(self) -> bool:
        return not self.passes_keys() and not self._is_on(termios.ECHO)

    def _is_on(self, mode: int) -> bool:
        return bool(termios.tcgetattr(self._descriptor)[3] & mode)

    def close(self) -> None:
        super().close()
        os.close(self._to_output)


def _through_last_line_end(data: bytearray) -> int:
    return max(map(data.rfind, _LINE_ENDS)) + 1
