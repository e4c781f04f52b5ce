"""`sva mcp`. Only this package imports the MCP SDK, which loads while the daemon starts."""

import asyncio
from contextlib import suppress

from supervisord_agent_client import AsyncClient, SvaError
from supervisord_agent_client.tools import AgentTools

from ..conversation import Conversations


async def main(conversations: Conversations, asks: bool) -> None:
    # This also finds a bad option now, and not at the first call.
    definitions = AgentTools(conversations.client, **conversations.tool_options).definitions
    async with conversations.client as client:
        connecting = asyncio.create_task(_connect(client))
        await asyncio.sleep(0)  # Once the request is made, the client's own thread does the rest.
        from .server import serve

        await serve(conversations, definitions, asks)
    await connecting


async def _connect(client: AsyncClient) -> None:
    if not client.host:  # A login can ask the user for a key, so it waits until it is needed.
        with suppress(SvaError):  # The first tool call will report the error.
            await client.status()
