"""Results that a relay has yet to send. They keep the box busy, or a pause would delay them."""

import sqlite3

from supervisord_agent.files import relay_cursor
from supervisord_agent.store import activity
from supervisord_agent.system.clock import timestamp


def count(db: sqlite3.Connection, home: str) -> int:
    """Only recent ones count, so that an outage of the fleet cannot keep every box awake."""
    if (cursor := relay_cursor.read(home)) is None:
        return 0
    store_id, seq = (cursor.sent.store_id, cursor.sent.seq) if cursor.sent else ("", 0)
    return activity.results_after(db, store_id, seq, timestamp(-cursor.keep_awake))


def would_count(home: str, finished_at: str) -> bool:
    """Whether `count` will include this result, once a daemon has recorded it."""
    cursor = relay_cursor.read(home)
    return cursor is not None and finished_at > timestamp(-cursor.keep_awake)
