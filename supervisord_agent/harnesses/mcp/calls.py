"""The agent tools as MCP tools. A call's key, and the request to recover one, ride on `_meta`."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.types.version import is_version_at_least

from supervisord_agent_client import Invalid, Options, SvaError
from supervisord_agent_client.tools import AgentTools, Tool, ToolResult

from ..conversation import Conversation, Conversations
from .approval import Approval
from .resources import Resources, as_mcp_error, link_to
from .review import PLACE_OF, place_of
from .unanswered import Unanswered

_PROGRESS_INTERVAL = 2
# A client ignores the result of a call that it has cancelled, and the two can cross on the way.
_CANCEL_DELAY = 0.25
_KEY = "sva/key"
_PICK_UP = "sva/pickUp"
_LONGEST_KEY = 1024
_NEVER_STARTED = "This command never started, and now never will. Call shell again to run it."
_FIRST_VERSION_WITH_LINKS = "2025-06-18"

_Handover = tuple[object, AgentTools, ToolResult]


class Calls:
    def __init__(
        self,
        conversations: Conversations,
        tools: Sequence[Tool],
        resources: Resources | None,
        approval: Approval,
    ) -> None:
        self._approval = approval
        self._conversations = conversations
        self._tools = tools
        self._resources = resources
        self.is_written: Callable[[], Awaitable[bool]] | None = None
        """Waits until the client's pipe has taken all output, and says whether it is still open."""
        self._handovers: dict[asyncio.Task[None], _Handover] = {}
        self._unanswered: dict[Conversation, Unanswered] = {}
        self._closing = asyncio.get_running_loop().create_future()

    async def close(self) -> None:
        self._closing.set_result(None)
        await asyncio.gather(*self._handovers, return_exceptions=True)
        await asyncio.gather(*(each.finish_checks() for each in self._unanswered.values()))

    async def cancelled(
        self, context: ServerRequestContext, params: types.CancelledNotificationParams
    ) -> None:
        for task, (request_id, tools, result) in self._handovers.items():
            if str(request_id) == str(params.request_id) and task.cancel():
                tools.withdraw(result.seen)

    async def _hand_over(self, tools: AgentTools, result: ToolResult) -> None:
        """MCP has no receipt. A result counts as read once it is written and was not cancelled."""
        await asyncio.wait([self._closing], timeout=_CANCEL_DELAY)
        if self.is_written is None or await self.is_written():
            tools.confirm(result.seen)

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
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.name not in (names := [tool.name for tool in self._tools]):
            problem = f"Unknown tool {params.name!r}. The tools are {', '.join(names)}."
            raise MCPError(types.INVALID_PARAMS, problem)
        if question := (params.arguments or {}).get(PLACE_OF):
            place = await place_of(question, self._conversations)
            return types.CallToolResult(content=[types.TextContent(text=place)])
        conversation = self._conversation_of(params)
        try:
            launcher = await self._approval.launcher_for(context, params)
        except Invalid as refusal:
            content: list[types.ContentBlock] = [types.TextContent(text=str(refusal))]
            return types.CallToolResult(content=content, is_error=True)
        if isinstance(launcher, types.InputRequiredResult):
            return launcher
        # The user chose sva's sandbox over the harness's.
        if self._conversations.tool_options["sandbox"]:
            launcher = []
        if conversation not in self._unanswered:
            self._unanswered[conversation] = Unanswered(conversation)
        heartbeat = asyncio.create_task(_report_progress(context.session))
        try:
            result = await _answer(
                conversation.tools, self._unanswered[conversation], params, launcher
            )
        except asyncio.CancelledError:
            if self._resources:
                self._resources.catch_up(context)
            raise
        finally:
            heartbeat.cancel()
        # Do not await below: a cancellation would lose a result that already counts as reported.
        content = [types.TextContent(text=result.text)]
        if self._resources and params.name == "shell" and result.job and not result.job.done:
            self._resources.promoted(context, result.job.id)
            if is_version_at_least(context.protocol_version, _FIRST_VERSION_WITH_LINKS):
                content.append(link_to(result.job))
        handover = asyncio.create_task(self._hand_over(conversation.tools, result))
        self._handovers[handover] = context.request_id, conversation.tools, result
        handover.add_done_callback(self._handovers.pop)
        is_for_a_model = self._conversations.profile.text_only and not _key_in(params, _PICK_UP)
        structured = None if is_for_a_model else result.structured
        return types.CallToolResult(
            content=content, structured_content=structured, is_error=result.is_error
        )

    def _conversation_of(self, call: types.CallToolRequestParams) -> Conversation:
        profile, meta = self._conversations.profile, dict(call.meta or {})
        named = meta.get("threadId")  # Codex sends this.
        if profile.conversation_argument and call.arguments:
            named = call.arguments.pop(profile.conversation_argument, None)
        if isinstance(named, str):
            conversation = self._conversations.get(named)
        else:
            conversation = self._conversations.of_call(meta)
        conversation.note_tool_call()
        if profile.is_never_woken(meta):
            conversation.tools.is_woken = False
        return conversation


async def _answer(
    tools: AgentTools,
    unanswered: Unanswered,
    call: types.CallToolRequestParams,
    launcher: list[str],
) -> ToolResult:
    if (key := _key_in(call, _PICK_UP)) is None:
        options = Options(key=_key_in(call, _KEY), launcher=launcher)
        return await unanswered.draft(call.name, call.arguments, options)
    if call.name != "shell" or call.arguments:
        # A server that does not know `sva/pickUp` would run the command.
        raise MCPError(types.INVALID_PARAMS, f"Send {_PICK_UP} on a shell call with no arguments.")
    try:
        result = await tools.recover(key)
    except SvaError as error:
        # Not an error result, which a harness could pass to the model as the command's failure.
        raise as_mcp_error(error) from None
    unanswered.forget(key)
    if result is None:
        return ToolResult(_NEVER_STARTED, {"message": _NEVER_STARTED, "started": False})
    return replace(result, structured=result.structured | {"started": True})


def _key_in(call: types.CallToolRequestParams, name: str) -> str | None:
    """A key that is ignored would let a command start twice, so a bad one is refused."""
    meta = dict(call.meta or {})
    if name not in meta:
        return None
    if isinstance(key := meta[name], str) and 0 < len(key) <= _LONGEST_KEY:
        return key
    problem = f'_meta["{name}"] must be a string of 1 to {_LONGEST_KEY:,} characters.'
    raise MCPError(types.INVALID_PARAMS, problem)


async def _report_progress(session: ServerSession) -> None:
    """The SDK sends progress notifications only to a client that asked for them."""
    for seconds in itertools.count(_PROGRESS_INTERVAL, _PROGRESS_INTERVAL):
        await asyncio.sleep(_PROGRESS_INTERVAL)
        await session.report_progress(seconds, message=f"still running after {seconds} s")
