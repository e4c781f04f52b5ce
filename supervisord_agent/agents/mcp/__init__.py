"""`sva mcp`. Only this package imports the MCP SDK, which takes a second to load."""
