"""Job keys, made from a call's position in the conversation because call ids can repeat."""

import hashlib
from typing import NamedTuple
from urllib.parse import quote

_LONGEST_PART = 200


class Step(NamedTuple):
    """A model reply's position. Save it with the reply, because `recover` needs the same step."""

    turn: str | int
    """The user's request."""
    run: str | int
    """The attempt at that turn. It changes when you regenerate, and not when you restart."""
    step: str | int
    """The reply within that run."""

    def key(self, call_id: str, repeat: int = 0) -> str:
        """The key of a call's job. `repeat` counts the earlier calls with that id in this reply."""
        parts = [*self, call_id, repeat] if repeat else [*self, call_id]
        return "/".join(_escaped(str(part)) for part in parts)


def _escaped(part: str) -> str:
    text = quote(part, safe="", errors="surrogatepass")
    return text if len(text) <= _LONGEST_PART else "#" + hashlib.sha256(text.encode()).hexdigest()
