"""The two calls that return a stream: of a job's output, and of events."""

import math
import time
from collections.abc import Generator
from contextlib import closing
from typing import TypeVar

import msgspec

from ..protocol import wire
from ..protocol.records import Chunk, Event, Stream
from ..units import Duration
from .base import BaseClient
from .link import REMOTE_TIMEOUT, Pending
from .options import parse_wait

T = TypeVar("T")

Items = Generator[Pending | T, None, None]
"""A streaming call: like `Steps`, but it also yields the items of the stream."""

# Less than any job may run ahead, so that a reader who has caught up never holds it up.
_PACE_STEP = 16 << 10


def follow(
    self: BaseClient,
    id: str,
    offset: int = 0,
    stream: Stream = "output",
    wait: Duration | None = None,
    *,
    attempt: int | None = None,
    pace: bool = False,
) -> Items[Chunk]:
    """Output as it comes, through any retries, until the job has ended or `wait` has run out.

    With `pace`, the job waits for you instead of dropping output that you have not had. Start
    it with `attend`, so that it drops none before this call.
    """
    left = parse_wait(wait)
    deadline = None if left is None else time.monotonic() + left
    end = math.inf
    (id,) = yield from self._resolve_ids(id)
    with closing(_Pacer(self, id, stream)) as pacer:
        while offset < end:
            if pace:
                pacer.move_to(attempt or 1, offset)
            op = wire.Read(id, offset, stream=stream, attempt=attempt)
            piece = yield from self._ask(op, left)
            offset, attempt = piece.next_offset, piece.attempt
            if piece.data or piece.dropped:
                yield to_chunk(piece)
            if piece.done or left == 0:
                end = min(end, piece.size)  # Never grows, or we could chase a writer forever.
            if piece.retried and offset >= end:
                offset, end, attempt = 0, math.inf, attempt + 1
            if deadline is not None:
                left = max(0, deadline - time.monotonic())


def to_chunk(piece: wire.Piece) -> Chunk:
    chunk = Chunk(piece.data)
    chunk.next_offset, chunk.dropped, chunk.size = piece.next_offset, piece.dropped, piece.size
    chunk.attempt = piece.attempt
    chunk.eof = piece.done and piece.next_offset >= piece.size
    return chunk


class _Pacer:
    """Tells the daemon how far a reader has come, in a request that stays in flight."""

    def __init__(self, client: BaseClient, job_id: str, stream: Stream) -> None:
        self._link, self._owner = client._link, client.owner
        # A host cannot tell a reader that has died from one that is about to log in again.
        linger = REMOTE_TIMEOUT if client.host else 0.0
        self._op = wire.Pace(job_id, wire.new_token(), stream=stream, linger=linger)
        self._next_report = (0, 0)
        self._request = Pending()

    def move_to(self, attempt: int, offset: int) -> None:
        if (attempt, offset) >= self._next_report or self._request.is_settled:
            op = msgspec.structs.replace(self._op, attempt=attempt, offset=offset)
            self._request = self._link.send(self._owner, op, wait=None)
            self._next_report = attempt, offset + _PACE_STEP

    def close(self) -> None:
        self._link.abandon(self._request)


def events(
    self: BaseClient,
    since: int | None = None,
    owner: str | None = None,
    *,
    store_id: str | None = None,
    follow: bool = True,
) -> Items[Event]:
    """Events in order and without gaps: those from now on, or all after the `seq` in `since`.

    `owner` filters by owner. Pass the `store_id` that you saved with `since` to get `CursorInvalid`
    if the store was rebuilt. Without `follow`, the stream ends once it has caught up.
    """
    # A broadcast may lose any message, but events and heartbeats both carry a `seq`. We yield the
    # event that comes next and drop old ones. Any other `seq` shows a gap, which a replay fills.
    link = self._link
    with link.subscribed() as feed:
        page = yield from self._ask(wire.Replay(since, store_id))
        cursor = page.newest if since is None else since
        batch, newest = page.events, page.newest
        while True:
            for event in batch:
                cursor = event.seq
                if owner is None or event.job.owner == owner:
                    yield event
            batch = []
            if cursor < newest:
                page = yield from self._ask(wire.Replay(cursor, page.store_id))
                batch = page.events
            elif not follow:
                return
            else:
                frame = yield from link.next_broadcast(feed)
                heard = msgspec.json.decode(frame, type=wire.Heartbeat)  # An event has its fields.
                if heard.store_id != page.store_id:
                    newest = cursor + 1  # Force a replay, which the daemon refuses with a reason.
                elif heard.type != "heartbeat" and heard.seq == cursor + 1:
                    batch = [msgspec.json.decode(frame, type=Event)]
                else:
                    newest = max(newest, heard.seq)
