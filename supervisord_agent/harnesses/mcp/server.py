"""The MCP server on stdio: which handler answers what."""

import gc
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from mcp import types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server

from supervisord_agent_client import __version__
from supervisord_agent_client.tools import INSTRUCTIONS, Tool

from ..conversation import Conversations
from . import review
from .approval import Approval
from .calls import Calls
from .pipes import standard_streams
from .resources import Resources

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


class _Server(Server[Any]):
    """The SDK takes experimental capabilities for `initialize`, but not for `server/discover`."""

    experimental: Sequence[str] = ()

    def get_capabilities(self, *arguments: Any, **options: Any) -> types.ServerCapabilities:
        capabilities = super().get_capabilities(*arguments, **options)
        capabilities.experimental = {name: {} for name in self.experimental} or None
        return capabilities


async def serve(conversations: Conversations, definitions: Sequence[Tool], asks: bool) -> None:
    """Serve until stdin closes. Jobs keep running afterwards."""
    resources, profile = None, conversations.profile
    if not profile.text_only:
        conversation = conversations.get()
        resources = Resources(conversation.client, conversation.tools)
    approval = Approval(profile, asks=asks, is_local=not conversations.client.host)
    calls = Calls(conversations, definitions, resources, approval)
    sandbox = conversations.tool_options["sandbox"]
    server = _Server(
        "supervisord-agent",
        version=__version__,
        instructions=INSTRUCTIONS + _IF_WOKEN[profile.is_woken] + _IN_A_SANDBOX[sandbox],
        on_list_tools=calls.definitions,
        on_call_tool=calls.call,
        **(resources.handlers if resources else {}),
    )
    server.experimental = profile.capabilities
    server.add_request_handler(review.METHOD, review.Params, partial(review.review, conversations))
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
        if resources:
            stack.push_async_callback(resources.close)
            server.add_notification_handler(
                "notifications/initialized", types.NotificationParams, resources.initialized
            )
        gc.freeze()  # The SDK is large, so keep the garbage collector from scanning it.
        await server.run(incoming, outgoing, options)
