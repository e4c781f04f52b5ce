"""Telling the daemon how far a reader has come, so that its job waits for it."""

from ..protocol import wire
from ..protocol.records import Stream
from .base import BaseClient
from .link import REMOTE_TIMEOUT, Pending

# Less than any job may run ahead, so that a reader who has caught up never holds it up.
_STEP = 16 << 10


class Pacer:
    """It keeps one request in flight. The link sends that again to each new daemon."""

    def __init__(self, client: BaseClient, job_id: str, stream: Stream) -> None:
        self._link = client._shared.link
        self._owner = client.owner
        self._job_id = job_id
        self._stream: Stream = stream
        self._token = wire.new_token()
        # A host cannot tell a reader that has died from one that is about to log in again.
        self._linger = REMOTE_TIMEOUT if client.host else 0.0
        self._next_report = (0, 0)
        self._request: Pending | None = None

    def move_to(self, attempt: int, offset: int) -> None:
        has_failed = self._request is not None and self._request.outcome is not None
        if (attempt, offset) >= self._next_report or has_failed:
            op = wire.Pace(self._job_id, self._token, offset, self._stream, attempt, self._linger)
            self._request = self._link.send(self._owner, op, wait=None)
            self._next_report = attempt, offset + _STEP

    def close(self) -> None:
        if self._request is not None and not self._link.inherited:
            self._link.abandon(self._request)
