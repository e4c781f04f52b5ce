"""`relay.json`: how far a relay has sent this home's events. `sva idle` reads it."""

from pathlib import Path

import msgspec

from supervisord_agent_client import whole_file


class Position(msgspec.Struct, frozen=True):
    store_id: str
    seq: int
    at: str | None = None
    """The time of that event, which tells it from one with the same `seq` after a rollback."""


class RelayCursor(msgspec.Struct, frozen=True):
    box: str
    keep_awake: float
    """For how many seconds a result that is not yet relayed keeps the box busy."""
    sent: Position | None


def read(home: str) -> RelayCursor | None:
    try:
        return msgspec.json.decode(Path(home, "relay.json").read_bytes(), type=RelayCursor)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def write(home: str, cursor: RelayCursor) -> None:
    whole_file.write(Path(home, "relay.json"), msgspec.json.encode(cursor))
