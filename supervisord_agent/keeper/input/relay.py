"""Passing a client's input on to the job, and telling daemons when the job waits for more."""

import select
import time
from collections.abc import Callable

from ..capture import Capture
from .pipe import Pipe
from .prompts import PromptDetector
from .terminal import Terminal

_REMEMBERED = 1024
# About 60 tokens, which usually fit in the exit record's reserved space.
_RECORDED_CHARACTERS = 2000


class Receipts(dict[str, int]):
    """The token of each input and signal that was obeyed, with the size of the output then.

    A client sends a request again if the daemon dies, and the job may have ended by then. So the
    newest go in the exit record, where the next daemon looks before it orders anything of a retry.
    """

    def add(self, token: str, offset: int) -> None:
        self[token] = offset
        if len(self) > _REMEMBERED:
            del self[next(iter(self))]

    def newest(self) -> dict[str, int]:
        newest, room = {}, _RECORDED_CHARACTERS
        for token, offset in reversed(self.items()):
            if (room := room - len(f'"{token}": {offset}, ')) < 0:
                break
            newest[token] = offset
        return newest


class InputRelay:
    def __init__(
        self,
        source: Pipe,
        detector: PromptDetector,
        output: Capture,
        receipts: Receipts,
        tell_all: Callable[..., None],
    ) -> None:
        self._source = source
        self._detector = detector
        self._output = output
        self._tell_all = tell_all
        self._shell_runs = True
        self._size_seen = 0
        self._receipts = receipts
        self._unconfirmed: dict[str, int] = {}

    @property
    def due(self) -> float:
        return min(self._detector.due, self._source.due) if self._shell_runs else self._source.due

    def register(self, poller: select.poll) -> None:
        if events := self._source.events:
            poller.register(self._source.descriptor, events)

    def note_exit(self) -> None:
        self._shell_runs = False

    def note_resume(self) -> None:
        self._detector.let_settle()

    def report(self) -> None:
        self._tell_all("needs_input", waiting=self._detector.waiting)

    def take(self, token: str, data: bytes, eof: bool) -> None:
        if token in self._receipts:
            self._tell_all("sent", token=token, offset=self._receipts[token])
        elif token in self._unconfirmed or not self._shell_runs:
            pass  # The daemon will hear of the confirmation, or of the job's end.
        elif not self._source.is_open:
            self._tell_all("sent", token=token, offset=None)
        else:
            self.collect_output()
            self._unconfirmed[token] = self._output.size
            self._source.write(data, eof)
            if self._detector.waiting:
                self._detector.waiting = False
                self.report()
            self._detector.note_activity()

    def resize(self, rows: int, columns: int) -> None:
        if isinstance(self._source, Terminal):
            self._source.resize(rows, columns)

    def collect_output(self) -> None:
        if isinstance(self._source, Terminal):
            self._source.pass_on_output()
        self._output.drain()

    def step(self) -> None:
        self.collect_output()
        self._source.flush()  # After the output, which may have held a query.
        # Delay the confirmation while the job is behind, so that the sender slows down.
        if not self._source.is_backed_up:
            for token, offset in self._unconfirmed.items():
                self._receipts.add(token, offset)
                self._tell_all("sent", token=token, offset=offset)
            self._unconfirmed.clear()
        if self._output.size > self._size_seen:
            self._size_seen = self._output.size
            self._detector.note_activity()
        if self._shell_runs and time.monotonic() >= self._detector.due:
            was_waiting = self._detector.waiting
            self._detector.sample()
            if self._detector.waiting != was_waiting:
                self.collect_output()  # The prompt must be on disk before anyone looks for it.
                self.report()
