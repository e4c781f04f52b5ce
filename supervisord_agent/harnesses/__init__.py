"""Support for agent harnesses: the MCP server, hooks, choosing an owner, and setup steps."""
