"""The MCP server on stdio: which handler answers what."""

import gc
from contextlib import AsyncExitStack

from mcp import types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server

from supervisord_agent import __version__
from supervisord_agent_client import AsyncClient
from supervisord_agent_client.tools import INSTRUCTIONS, AgentTools

from .calls import Calls
from .pipes import standard_streams
from .resources import Resources
from .updates import Updates


async def serve(client: AsyncClient, tools: AgentTools) -> None:
    """Serve until stdin closes. Jobs keep running afterwards."""
    resources, updates = Resources(client, tools), Updates(client)
    calls = Calls(tools, updates)
    server = Server(
        "supervisord-agent",
        version=__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=calls.definitions,
        on_call_tool=calls.call,
        on_list_resources=resources.page,
        on_list_resource_templates=resources.templates,
        on_read_resource=resources.read,
        on_subscribe_resource=updates.subscribe,
        on_unsubscribe_resource=updates.unsubscribe,
        on_subscriptions_listen=updates.listen,
    )
    server.middleware.clear()  # It only does tracing, which is unused here and slows each call.
    server.add_notification_handler(
        "notifications/initialized", types.NotificationParams, updates.initialized
    )
    options = server.create_initialization_options(NotificationOptions(resources_changed=True))
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(client)
        pipes = await stack.enter_async_context(standard_streams())
        incoming, outgoing = await stack.enter_async_context(stdio_server(pipes, pipes))
        stack.push_async_callback(calls.close)
        stack.push_async_callback(updates.close)
        gc.freeze()  # The SDK is large, so keep the garbage collector from scanning it.
        await server.run(incoming, outgoing, options)
