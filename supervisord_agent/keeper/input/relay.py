"""Passing a client's input on to the job, and telling daemons when the job waits for more."""

import select
import time

from ..protocol import Peers, send_to_all
from .prompts import PromptDetector
from .sources import Pipe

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
        self, source: Pipe, detector: PromptDetector, receipts: Receipts, peers: Peers
    ) -> None:
        self.source = source
        self.detector = detector
        self._receipts = receipts
        self._peers = peers
        self._size_seen = 0
        self._unconfirmed: dict[str, int] = {}

    def register(self, poller: select.poll, shell_runs: bool) -> float:
        """Returns when to go on, if nothing happens before."""
        if events := self.source.events:
            poller.register(self.source.descriptor, events)
        return min(self.detector.due, self.source.due) if shell_runs else self.source.due

    def report(self) -> None:
        send_to_all(self._peers, "needs_input", waiting=self.detector.waiting)

    def take(self, token: str, data: bytes, eof: bool, shell_runs: bool) -> None:
        if token in self._receipts:
            send_to_all(self._peers, "sent", token=token, offset=self._receipts[token])
        elif token in self._unconfirmed or not shell_runs:
            pass  # The daemon will hear of the confirmation, or of the job's end.
        elif not self.source.is_open:
            send_to_all(self._peers, "sent", token=token, offset=None)
        else:
            self.source.collect_output()
            self._unconfirmed[token] = self.source.output.size
            self.source.write(data, eof)
            if self.detector.waiting:
                self.detector.waiting = False
                self.report()
            self.detector.note_activity()

    def step(self, shell_runs: bool) -> None:
        self.source.collect_output()
        self.source.flush()  # After the output, which may have held a query.
        # Delay the confirmation while the job is behind, so that the sender slows down.
        if not self.source.is_backed_up:
            for token, offset in self._unconfirmed.items():
                self._receipts.add(token, offset)
                send_to_all(self._peers, "sent", token=token, offset=offset)
            self._unconfirmed.clear()
        if self.source.output.size > self._size_seen:
            self._size_seen = self.source.output.size
            self.detector.note_activity()
        if shell_runs and time.monotonic() >= self.detector.due:
            was_waiting = self.detector.waiting
            self.detector.sample()
            if self.detector.waiting != was_waiting:
                self.source.collect_output()  # The prompt must be on disk before anyone looks.
                self.report()
