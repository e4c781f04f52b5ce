"""Whether a job seems blocked on its input. The kernel announces no such thing, so it is sampled.

Silence is no evidence. A thread must be asleep in a system call on the input, and if that call
waits for other things too, as a server's event loop does, the output must end in a prompt.
"""

import os
import select
import sys
import time
from contextlib import suppress

from .folder import JobFolder
from .inputs import Pipe
from .tree import Tree

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 4.0
_MAX_DESCRIPTORS = 1024

_X86_64 = {"read": (0, 19, 275), "poll": (7, 271), "select": (23, 270), "epoll": (232, 281, 441)}
_GENERIC = {"read": (63, 65, 76), "poll": (73,), "select": (72,), "epoll": (22, 441)}
_NUMBERS = {"x86_64": _X86_64, "aarch64": _GENERIC, "riscv64": _GENERIC}.get(os.uname().machine, {})
_CALLS = {b"%d" % number: call for call, numbers in _NUMBERS.items() for number in numbers}


class Sampler:
    def __init__(self, folder: JobFolder, tree: Tree, source: Pipe) -> None:
        self.waiting = False
        self._folder = folder
        self._tree = tree
        self._source = source
        self._last_reader: str | None = None
        self._pause = _FIRST_PAUSE
        self.due = time.monotonic() + self._pause

    def note_activity(self) -> None:
        """A prompt follows output. Output also casts doubt on a wait, so then look in any case."""
        self._pause = _FIRST_PAUSE
        soon = time.monotonic() + self._pause
        self.due = min(self.due, soon) if self.waiting else soon

    def sample(self) -> None:
        self.waiting = False
        with suppress(OSError):
            self.waiting = not self._source.has_unread() and self._is_blocked()
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self.due = time.monotonic() + self._pause

    def _is_blocked(self) -> bool:
        with suppress(OSError, ValueError):  # Spares a job that waits for hours the walk below.
            if self._last_reader is not None and self._waits(self._last_reader):
                return True
        hidden = not _CALLS
        for process in self._tree.members():
            try:
                for thread in os.listdir(f"/proc/{process.pid}/task"):
                    if self._waits(path := f"/proc/{process.pid}/task/{thread}"):
                        self._last_reader = path
                        return True
            except PermissionError:  # As with sudo and ssh.
                hidden = True
            except (OSError, ValueError):
                pass
        return hidden and self._source.asks_for_a_secret()

    def _waits(self, thread: str) -> bool:
        number, *words = _read(f"{thread}/syscall").split()
        if (call := _CALLS.get(number)) is None:
            return False
        awaited = _awaited(thread, call, int(words[0], 16), int(words[1], 16))
        if not any(os.readlink(f"{thread}/fd/{each}") in self._source.names for each in awaited):
            return False
        return call == "read" or self._ends_in_a_prompt()

    def _ends_in_a_prompt(self) -> bool:
        path = self._folder.file("output")
        last_line = _read(path, max(0, os.stat(path).st_size - 256), 256).rpartition(b"\n")[2]
        text, *escapes = last_line.split(b"\x1b")
        text += b"".join(escape.lstrip(b"[(?;0123456789")[1:] for escape in escapes)
        return bool(text.strip())


def _awaited(thread: str, call: str, first: int, second: int) -> list[int]:
    """The descriptors from which a system call with these first two arguments waits to read."""
    if call == "read":
        return [first]
    if call == "epoll":  # Lines of `tfd: 5 events: 19 …`.
        rows = map(bytes.split, _read(f"{thread}/fdinfo/{first}").splitlines())
        return [int(row[1]) for row in rows if row[0] == b"tfd:" and int(row[3], 16) & 1]
    if call == "select":
        count = min(first, _MAX_DESCRIPTORS) if second else 0
        bits = int.from_bytes(_read(f"{thread}/mem", second, (count + 7) // 8), "little")
        return [descriptor for descriptor in range(count) if bits >> descriptor & 1]
    entries = _read(f"{thread}/mem", first, 8 * min(second, _MAX_DESCRIPTORS))
    return [
        descriptor
        for at in range(0, len(entries), 8)
        if (descriptor := int.from_bytes(entries[at : at + 4], sys.byteorder, signed=True)) >= 0
        and int.from_bytes(entries[at + 4 : at + 6], sys.byteorder) & select.POLLIN
    ]


def _read(path: str, offset: int = 0, count: int = 1 << 16) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.pread(descriptor, count, offset)
    finally:
        os.close(descriptor)
