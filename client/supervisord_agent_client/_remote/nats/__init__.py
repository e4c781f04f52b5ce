"""Reaching the daemon of another machine through NATS. docs/fleet.md describes the messages."""

import re
from importlib.util import find_spec

from ...hosts import shown
from ...platforms import missing_extra
from ...protocol.errors import Invalid

if find_spec("nats") is None:
    raise missing_extra("nats")

STREAM = "SVA"
BUCKET = "SVA_BOXES"
LEDGER = "SVA_ACKS"

EVENTS = "sva.events"
REPORTS = f"$KV.{BUCKET}"
ACKS = "sva.acks"
CONTROL = "sva.control"
REPLIES = "sva.replies"
TWINS = "sva.twins"


def check_name(name: str, what: str = "box") -> str:
    """A name becomes one token of a subject, so it must hold no dot, wildcard or space."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,128}", name)):
        raise Invalid(
            f"{shown(str(name))!r} cannot name a {what}. Use up to 128 ASCII letters, digits, "
            "hyphens and underscores."
        )
    return name
