"""`sva mcp`. Only this package imports the MCP SDK, which takes a second to load."""

from importlib.util import find_spec

from supervisord_agent_client import Invalid


def require_sdk() -> None:
    if find_spec("mcp") is None:
        raise Invalid(
            "The MCP server needs the extra supervisord-agent[mcp]. Install sva again from its "
            "clone, as with `uv tool install --force '.[all]'`."
        )
