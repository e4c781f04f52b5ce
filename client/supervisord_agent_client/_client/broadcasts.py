"""A gapless stream of events, made from a broadcast that may lose any of them.

Events and heartbeats both carry a `seq`. We yield the event that comes next in order, and drop old
messages. Any other `seq` shows a gap, which we fill from the daemon's stored events.
"""

import msgspec

from ..protocol import wire
from ..protocol.records import Event, Job
from .base import BaseClient
from .methods import Items


class _Broadcast(wire.Heartbeat):
    """A heartbeat or, if `at` and `job` are set, an event."""

    at: str = ""
    job: Job | None = None


_decode_broadcast = msgspec.json.Decoder(_Broadcast).decode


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
    link = self._shared.link
    feed = link.subscribe()
    try:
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
            elif not feed.messages:
                arrival = link.expect_broadcast(feed)
                yield arrival
                arrival.result()
            else:
                heard = _decode_broadcast(feed.messages.popleft())
                if heard.store_id != page.store_id:
                    newest = cursor + 1  # Force a replay, which the daemon refuses with a reason.
                elif heard.job is not None and heard.seq == cursor + 1:
                    batch = [Event(heard.store_id, heard.seq, heard.type, heard.at, heard.job)]
                else:
                    newest = max(newest, heard.seq)
    finally:
        link.unsubscribe(feed)
