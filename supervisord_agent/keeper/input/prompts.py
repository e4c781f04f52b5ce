"""Whether a job is waiting for input. The kernel does not announce this, so it is sampled.

Silence proves nothing: one of the job's threads must be asleep in a system call on the input. If
that call waits for other things too, as a server's event loop does, the output must end in a
prompt.
"""

import os
import time
from contextlib import suppress

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.system import blocked_input

from ..process_tree import ProcessTree
from .channels import Pipe

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 4.0


class PromptDetector:
    def __init__(self, folder: JobFolder, tree: ProcessTree, source: Pipe) -> None:
        self.waiting = False
        self._folder = folder
        self._tree = tree
        self._source = source
        self._last_reader: str | None = None
        self._pause = _FIRST_PAUSE
        self.due = time.monotonic() + self._pause

    def note_activity(self) -> None:
        """Sample soon after output. If the job was waiting, more output must not put that off."""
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
        with suppress(OSError, ValueError):  # Try the last reader before walking the whole tree.
            if self._last_reader is not None and self._waits(self._last_reader):
                return True
        hidden = not blocked_input.SUPPORTED
        for process in self._tree.members():
            try:
                for thread in blocked_input.threads_of(process.pid):
                    if self._waits(thread):
                        self._last_reader = thread
                        return True
            except PermissionError:  # Processes such as sudo and ssh cannot be inspected.
                hidden = True
            except (OSError, ValueError):
                pass
        return hidden and self._source.asks_for_a_secret()

    def _waits(self, thread: str) -> bool:
        call = blocked_input.waiting_call(thread, self._source.names)
        return call == "read" or (call is not None and self._ends_in_a_prompt())

    def _ends_in_a_prompt(self) -> bool:
        path = self._folder.file("output")
        end = blocked_input.read_at(path, max(0, os.stat(path).st_size - 256), 256)
        text, *escapes = end.rpartition(b"\n")[2].split(b"\x1b")
        text += b"".join(escape.lstrip(b"[(?;0123456789")[1:] for escape in escapes)
        return bool(text.strip())
