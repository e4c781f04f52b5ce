"""Whether a job is waiting for input. The kernel does not announce this, so it is sampled.

Silence proves nothing: one of the job's threads must be asleep in a system call on the input. If
that call waits for other things too, as a server's event loop does, the output must end in a
prompt or a menu. So must a service's, because many read their input only to exit when it ends.
"""

import os
import re
import select
import struct
import time
from contextlib import suppress

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system.linux import read_at

from ..process_tree import ProcessTree
from .sources import Pipe, Terminal

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 4.0
# A spinner hides the cursor and reads keys as a menu does, but it does not keep still.
_MENU_STILLNESS = 0.3

_RECENT = 1024
_MOST_SCANNED = 64 << 10
_HIDE_CURSOR, _SHOW_CURSOR = b"\x1b[?25l", b"\x1b[?25h"
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P][^\x07\x1b]*\x07?|[ -/]*[0-~])")
_QUESTION = re.compile(rb"(?i)(\w\?|\by(es)?/no?[\])]\W*)\s*\Z")

_X86_64 = {"read": (0, 19, 275), "poll": (7, 271), "select": (23, 270), "epoll": (232, 281, 441)}
_GENERIC = {"read": (63, 65, 76), "poll": (73,), "select": (72,), "epoll": (22, 441)}
_NUMBERS = {"x86_64": _X86_64, "aarch64": _GENERIC, "riscv64": _GENERIC}.get(os.uname().machine, {})
_CALLS = {b"%d" % number: call for call, numbers in _NUMBERS.items() for number in numbers}
_MAX_DESCRIPTORS = 1024
_POLLFD = struct.Struct("ihh")
_UNREADABLE = (OSError, ValueError, struct.error)  # A thread can move on while it is looked at.


class PromptDetector:
    def __init__(self, folder: JobFolder, tree: ProcessTree, source: Pipe, kind: str) -> None:
        self.waiting = False
        self._folder = folder
        self._tree = tree
        self._source = source
        self._is_service = kind == "service"
        self._active_at = time.monotonic()
        self._hides_cursor = False
        self._scanned = 0
        self._last_reader: str | None = None
        self._inputs_seen = self._size_seen = 0
        self.due = self._active_at + _FIRST_PAUSE

    def let_settle(self) -> None:
        """A thread that was just continued runs for a moment before it waits again."""
        self.due = max(self.due, time.monotonic() + _FIRST_PAUSE)

    def step(self) -> bool:
        """Returns whether `waiting` has changed."""
        was_waiting, source, now = self.waiting, self._source, time.monotonic()
        if source.inputs_taken > self._inputs_seen:
            self.waiting = False
        if (source.inputs_taken, source.output.size) != (self._inputs_seen, self._size_seen):
            self._inputs_seen, self._size_seen = source.inputs_taken, source.output.size
            # Sample soon. If the job was waiting, more output must not put that off.
            self._active_at, soon = now, now + _FIRST_PAUSE
            self.due = min(self.due, soon) if self.waiting else soon
        if now >= self.due:
            try:
                if not self._tree.is_paused():  # A stopped thread does not show what it waits for.
                    self.waiting = not source.has_unread() and self._is_blocked()
            except OSError:
                self.waiting = False
            pause = min(max(_FIRST_PAUSE, now - self._active_at), _LONGEST_PAUSE)
            self.due = time.monotonic() + pause
        return self.waiting != was_waiting

    def _is_blocked(self) -> bool:
        with suppress(*_UNREADABLE):  # Try the last reader before walking the whole tree.
            if self._last_reader is not None and self._waits(self._last_reader):
                return True
        hidden = not _CALLS
        for process in self._tree.members():
            try:
                for name in os.listdir(threads := f"/proc/{process.pid}/task"):
                    if self._waits(thread := f"{threads}/{name}"):
                        self._last_reader = thread
                        return True
            except PermissionError:  # Processes such as sudo and ssh cannot be inspected.
                hidden = True
            except _UNREADABLE:
                pass
        return hidden and isinstance(self._source, Terminal) and self._source.asks_for_a_secret()

    def _waits(self, thread: str) -> bool:
        number, *words = read_at(f"{thread}/syscall").split()
        if (call := _CALLS.get(number)) is None:
            return False
        awaited = _awaited(thread, call, int(words[0], 16), int(words[1], 16))
        if not any(os.readlink(f"{thread}/fd/{each}") in self._source.names for each in awaited):
            return False
        if call == "read" and not self._is_service:
            return True
        if self._cursor_is_hidden() and self._source.passes_keys():
            return self.waiting or time.monotonic() - self._active_at >= _MENU_STILLNESS
        if call != "read":
            return self._ends_in_a_prompt("output")
        return any(map(self._ends_in_a_prompt, ("output", "stderr")))

    def _cursor_is_hidden(self) -> bool:
        path = self._folder.file("output")
        size = os.stat(path).st_size
        start = max(0, self._scanned - len(_HIDE_CURSOR), size - _MOST_SCANNED)
        new, self._scanned = read_at(path, start, max(0, size - start)), size
        hidden_at, shown_at = new.rfind(_HIDE_CURSOR), new.rfind(_SHOW_CURSOR)
        if hidden_at != shown_at:
            self._hides_cursor = hidden_at > shown_at
        return self._hides_cursor

    def _ends_in_a_prompt(self, stream: str) -> bool:
        """An unfinished line, or a question."""
        path = self._folder.file(stream)
        with suppress(FileNotFoundError):
            end = read_at(path, max(0, os.stat(path).st_size - _RECENT), _RECENT)
            text = _ESCAPE.sub(b"", end)
            return bool(text.rpartition(b"\n")[2].strip() or _QUESTION.search(text))
        return False


def _awaited(thread: str, call: str, first: int, second: int) -> list[int]:
    """The descriptors from which a system call with these first two arguments waits to read."""
    if call == "read":
        return [first]
    if call == "epoll":  # Lines of `tfd: 5 events: 19 …`.
        rows = map(bytes.split, read_at(f"{thread}/fdinfo/{first}").splitlines())
        return [int(row[1]) for row in rows if row[0] == b"tfd:" and int(row[3], 16) & 1]
    if call == "select":
        count = min(first, _MAX_DESCRIPTORS) if second else 0
        bits = int.from_bytes(read_at(f"{thread}/mem", second, (count + 7) // 8), "little")
        return [descriptor for descriptor in range(count) if bits >> descriptor & 1]
    entries = read_at(f"{thread}/mem", first, _POLLFD.size * min(second, _MAX_DESCRIPTORS))
    polled = _POLLFD.iter_unpack(entries)
    return [each for each, events, _ in polled if each >= 0 and events & select.POLLIN]
