"""The agent tools as MCP tools."""

import asyncio
import itertools
from collections.abc import Sequence
from contextlib import suppress

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.types.version import is_version_at_least

from supervisord_agent_client import SvaError
from supervisord_agent_client.tools import AgentTools, Tool

from ..conversation import Conversation, Conversations
from . import keys
from .resources import link_to
from .updates import Updates

_PROGRESS_INTERVAL = 2
_ACK_DELAY = 0.05
_FIRST_VERSION_WITH_LINKS = "2025-06-18"


class Calls:
    def __init__(
        self, conversations: Conversations, tools: Sequence[Tool], updates: Updates | None
    ) -> None:
        self._conversations = conversations
        self._tools = tools
        self._updates = updates
        self._pending_acks: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        await asyncio.gather(*self._pending_acks)

    async def definitions(
        self, context: ServerRequestContext, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=tool.name,
                    description=tool.description,
                    input_schema=tool.schema,
                    annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
                )
                for tool in self._tools
            ]
        )

    async def call(
        self, context: ServerRequestContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name not in (names := [tool.name for tool in self._tools]):
            problem = f"Unknown tool {params.name!r}. The tools are {', '.join(names)}."
            raise MCPError(types.INVALID_PARAMS, problem)
        conversation = self._conversation_of(params)
        heartbeat = asyncio.create_task(_report_progress(context.session))
        try:
            result = await keys.answer(conversation.tools, params)
        except asyncio.CancelledError:
            if self._updates:
                self._updates.catch_up(context)
            raise
        finally:
            heartbeat.cancel()
        # Do not await below: a cancellation would lose a result that already counts as reported.
        content: list[types.ContentBlock] = [types.TextContent(text=result.text)]
        if self._updates and params.name == "shell" and result.job and not result.job.done:
            self._updates.promoted(context, result.job.id)
            if is_version_at_least(context.protocol_version, _FIRST_VERSION_WITH_LINKS):
                content.append(link_to(result.job))
        if result.endings:
            ack = asyncio.create_task(_acknowledge(conversation.tools, result.endings))
            self._pending_acks.add(ack)
            ack.add_done_callback(self._pending_acks.discard)
        is_for_a_model = self._conversations.profile.text_only and not keys.is_pick_up(params)
        structured = None if is_for_a_model else result.structured
        return types.CallToolResult(
            content=content, structured_content=structured, is_error=result.is_error
        )

    def _conversation_of(self, call: types.CallToolRequestParams) -> Conversation:
        named = dict(call.meta or {}).get("threadId")  # Codex sends this.
        if (argument := self._conversations.profile.conversation_argument) and call.arguments:
            named = call.arguments.pop(argument, None)
        conversation = self._conversations.get(named if isinstance(named, str) else None)
        conversation.note_tool_call()
        return conversation


async def _acknowledge(tools: AgentTools, ids: tuple[str, ...]) -> None:
    # An MCP client does not confirm a result, so just wait until the result has been sent.
    await asyncio.sleep(_ACK_DELAY)
    with suppress(SvaError):  # If this fails, the results are reported again.
        await tools.acknowledge(ids)


async def _report_progress(session: ServerSession) -> None:
    """The SDK sends progress notifications only to a client that asked for them."""
    for seconds in itertools.count(_PROGRESS_INTERVAL, _PROGRESS_INTERVAL):
        await asyncio.sleep(_PROGRESS_INTERVAL)
        await session.report_progress(seconds, message=f"still running after {seconds} s")
