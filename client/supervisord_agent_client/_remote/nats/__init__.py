"""Reaching the daemon of another machine through NATS. docs/fleet.md describes the messages."""

from importlib.util import find_spec

from ...protocol.errors import Invalid

if find_spec("nats") is None:
    raise Invalid(
        "A fleet needs the extra supervisord-agent[nats]. Install sva again from its clone, "
        "as with `uv tool install --force '.[all]'` or `pip install '.[nats]'`."
    )
