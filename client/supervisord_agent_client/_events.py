"""A gapless stream of events, made from a broadcast that may lose any of them.

Broadcasts and heartbeats both carry a `seq`. One that comes next is passed on, an old one is
dropped, and any other shows a gap, which is read from the daemon's log.
"""

import msgspec

from . import wire
from ._session import Items, Session
from .records import Event


def events(
    self: Session,
    since: int | None = None,
    owner: str | None = None,
    *,
    store_id: str | None = None,
    follow: bool = True,
) -> Items[Event]:
    """Events in order and without gaps: those from now on, or all after the `seq` in `since`.

    `owner` keeps only one owner's. Pass the `store_id` that you saved with `since`, and a rebuilt
    store raises `CursorInvalid`. Without `follow`, the stream ends once it has caught up.
    """
    link = self._line.link
    feed = link.subscribe()
    try:
        page = yield from self._ask(wire.Replay(since, store_id), wire.EventPage)
        cursor = page.newest if since is None else since
        batch, newest = page.events, page.newest
        while True:
            for event in batch:
                cursor = event.seq
                if owner is None or event.job.owner == owner:
                    yield event
            batch = []
            if cursor < newest:
                page = yield from self._ask(wire.Replay(cursor, page.store_id), wire.EventPage)
                batch = page.events
            elif not follow:
                return
            elif not feed.messages:
                arrival = link.expect_broadcast(feed)
                yield arrival
                arrival.result()
            else:
                message = feed.messages.popleft()
                head = msgspec.json.decode(message, type=wire.Heartbeat)
                is_event = head.type != "heartbeat"
                if head.store_id != page.store_id:
                    newest = cursor + 1  # The replay is refused, with the reason.
                elif is_event and head.seq == cursor + 1:
                    batch = [msgspec.json.decode(message, type=Event)]
                else:
                    newest = max(newest, head.seq)
    finally:
        link.unsubscribe(feed)
