"""Reaching the daemon of another machine through NATS. docs/fleet.md describes the messages."""

from importlib.util import find_spec

from ..errors import Invalid

if find_spec("nats") is None:
    raise Invalid(
        "A fleet needs the nats extra. Install it with `pip install 'supervisord-agent[nats]'`."
    )
