"""The MCP server on stdio: which handler answers what."""

import gc
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from mcp import types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server

from supervisord_agent_client import __version__
from supervisord_agent_client.tools import INSTRUCTIONS, Tool

from ..conversation import Conversations
from ..profiles import Profile
from .calls import Calls
from .pipes import standard_streams
from .resources import Resources
from .updates import Updates

_IF_WOKEN = {
    None: "",
    True: " If you have ended your turn, the notification starts a new one.",
    False: " A notification comes only with a tool result, so wait before you end your turn.",
}
_IN_A_SANDBOX = {
    None: "",
    "workspace": " Commands run in a sandbox, which keeps only what they write in the workspace.",
    "offline": " Commands run offline, and only what they write in the workspace is kept.",
}


async def serve(conversations: Conversations, definitions: Sequence[Tool]) -> None:
    """Serve until stdin closes. Jobs keep running afterwards."""
    updates, handlers = None, {}
    if not conversations.profile.text_only:
        conversation = conversations.get()
        updates = Updates(conversation.client)
        handlers = _resource_handlers(Resources(conversation.client, conversation.tools), updates)
    calls = Calls(conversations, definitions, updates)
    server = Server(
        "supervisord-agent",
        version=__version__,
        instructions=_instructions(conversations.profile, conversations.tool_options["sandbox"]),
        on_list_tools=calls.definitions,
        on_call_tool=calls.call,
        **handlers,
    )
    server.middleware.clear()  # It only does tracing, which is unused here and slows each call.
    options = server.create_initialization_options(NotificationOptions(resources_changed=True))
    async with AsyncExitStack() as stack:
        pipes = await stack.enter_async_context(standard_streams())
        incoming, outgoing = await stack.enter_async_context(stdio_server(pipes, pipes))
        calls.is_written = pipes and pipes.is_written
        stack.push_async_callback(calls.close)
        server.add_notification_handler(
            "notifications/cancelled", types.CancelledNotificationParams, calls.cancelled
        )
        if updates:
            stack.push_async_callback(updates.close)
            server.add_notification_handler(
                "notifications/initialized", types.NotificationParams, updates.initialized
            )
        gc.freeze()  # The SDK is large, so keep the garbage collector from scanning it.
        await server.run(incoming, outgoing, options)


def _instructions(profile: Profile, sandbox: str | None) -> str:
    return INSTRUCTIONS + _IF_WOKEN[profile.is_woken] + _IN_A_SANDBOX[sandbox]


def _resource_handlers(resources: Resources, updates: Updates) -> dict[str, Any]:
    return {
        "on_list_resources": resources.page,
        "on_list_resource_templates": resources.templates,
        "on_read_resource": resources.read,
        "on_subscribe_resource": updates.subscribe,
        "on_unsubscribe_resource": updates.unsubscribe,
        "on_subscriptions_listen": updates.listen,
    }
