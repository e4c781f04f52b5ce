"""Jobs as MCP resources, and word of their end in both old and new versions of the protocol.

Each subscription is a `wait` call for its job. The wait returns at once if the job has finished,
so a late subscriber is notified too. Without subscriptions, the daemon gets no requests from here.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server import ServerRequestContext, subscriptions
from mcp.server.session import ServerSession
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from supervisord_agent_client import AsyncClient, Invalid, Job, NotFound, SvaError, Unavailable
from supervisord_agent_client.protocol.records import UNFINISHED_STATES
from supervisord_agent_client.text import one_line
from supervisord_agent_client.tools import AgentTools

_PREFIX = "sva://jobs/"
_MIME_TYPE = "application/json"
_PAGE = 100
_RESOURCE_NOT_FOUND = -32002  # From protocol version 2026-07-28 on, it is "invalid params".
_RETRY_PAUSE = 2.0


def _uri_of(job_id: str) -> str:
    return _PREFIX + job_id


def _job_id_in(uri: str) -> str:
    if not uri.startswith(_PREFIX):
        raise NotFound(f"There is no resource {uri!r}. A job's is {_PREFIX}<id>.")
    return uri.removeprefix(_PREFIX)


def link_to(job: Job) -> types.ResourceLink:
    return types.ResourceLink(uri=_uri_of(job.id), name=_name(job), mime_type=_MIME_TYPE)


def as_mcp_error(error: SvaError) -> MCPError:
    callers_fault = error.code in ("not_found", "invalid")
    return MCPError(types.INVALID_PARAMS if callers_fault else types.INTERNAL_ERROR, str(error))


def _name(job: Job) -> str:
    return f"{job.id}: {one_line(job.command[:200])}"


class Resources:
    def __init__(self, client: AsyncClient, tools: AgentTools) -> None:
        self._client = client
        self._tools = tools
        self._streams: set[subscriptions.InMemorySubscriptionBus] = set()
        self._watches: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self.handlers: dict[str, Any] = {
            "on_list_resources": self.page,
            "on_list_resource_templates": self.templates,
            "on_read_resource": self.read,
            "on_subscribe_resource": self.subscribe,
            "on_unsubscribe_resource": self.unsubscribe,
            "on_subscriptions_listen": self.listen,
        }

    async def page(
        self, context: ServerRequestContext, params: types.PaginatedRequestParams | None
    ) -> types.ListResourcesResult:
        try:
            jobs = await self._client.list(before=params.cursor if params else None, limit=_PAGE)
            jobs = await asyncio.gather(*map(self._tools._mask_job, jobs))
        except SvaError as error:
            raise as_mcp_error(error) from None
        return types.ListResourcesResult(
            resources=[
                types.Resource(
                    uri=_uri_of(job.id),
                    name=_name(job),
                    description=job.state,
                    mime_type=_MIME_TYPE,
                )
                for job in jobs
            ],
            next_cursor=jobs[-1].id if len(jobs) == _PAGE else None,
        )

    async def templates(
        self, context: ServerRequestContext, params: types.PaginatedRequestParams | None
    ) -> types.ListResourceTemplatesResult:
        template = types.ResourceTemplate(
            uri_template=_uri_of("{id}"),
            name="job",
            description="A job's state, exit code and the last 30,000 bytes of its output.",
            mime_type=_MIME_TYPE,
        )
        return types.ListResourceTemplatesResult(resource_templates=[template])

    async def read(
        self, context: ServerRequestContext, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        """Leave the result unread: a harness may show it to the user and not to the model."""
        job = await self._job_at(context, params.uri)
        text = msgspec.json.encode(await self._tools._mask_job(job)).decode()
        return types.ReadResourceResult(
            contents=[types.TextResourceContents(uri=params.uri, mime_type=_MIME_TYPE, text=text)]
        )

    async def _job_at(self, context: ServerRequestContext, uri: str) -> Job:
        try:
            return await self._client.get(_job_id_in(uri))
        except (NotFound, Invalid) as error:  # Invalid: no job could have such an id.
            is_modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
            code = types.INVALID_PARAMS if is_modern else _RESOURCE_NOT_FOUND
            raise MCPError(code, str(error), {"uri": uri}) from None
        except SvaError as error:
            raise as_mcp_error(error) from None

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def promoted(self, context: ServerRequestContext, job_id: str) -> None:
        """Announce a job that is still running when its tool call returns."""
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            for stream in self._streams:
                self._spawn(stream.publish(subscriptions.ResourcesListChanged()))
        else:
            self._spawn(context.session.send_resource_list_changed())
            self._watch(context.session, _uri_of(job_id))

    # From protocol version 2026-07-28, a client gets only the updates it asks for, on a stream.

    async def listen(
        self, context: ServerRequestContext, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        stream = subscriptions.InMemorySubscriptionBus()
        uris = set(params.notifications.resource_subscriptions or ())

        async def publish(uri: str) -> None:
            if await self._wait_for_end(uri):
                await stream.publish(subscriptions.ResourceUpdated(uri))

        # These tasks start when the handler first waits. By then it has subscribed to the stream.
        waits = [self._spawn(publish(uri)) for uri in uris]
        self._streams.add(stream)
        handle = subscriptions.ListenHandler(stream, max_buffered_events=len(uris) + 1024)
        try:
            return await handle(context, params)
        finally:
            self._streams.discard(stream)
            for task in waits:
                task.cancel()

    # Older clients also take updates that they did not ask for.

    async def initialized(
        self, context: ServerRequestContext, params: types.NotificationParams
    ) -> None:
        self.catch_up(context)

    def catch_up(self, context: ServerRequestContext) -> None:
        """Watch jobs that no result links to, such as an earlier server's or a cancelled call's."""

        async def watch_all() -> None:
            with suppress(SvaError):  # The next tool call will report the error.
                unfinished = await self._client.list(UNFINISHED_STATES, limit=1000)
                unread = await self._client.peek_inbox(limit=1000)
                for job in [*unread.jobs, *unfinished]:
                    self._watch(context.session, _uri_of(job.id))

        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._spawn(watch_all())

    async def subscribe(
        self, context: ServerRequestContext, params: types.SubscribeRequestParams
    ) -> types.EmptyResult:
        await self._job_at(context, params.uri)  # Refuses a job that does not exist.
        self._watch(context.session, params.uri)
        return types.EmptyResult()

    async def unsubscribe(
        self, context: ServerRequestContext, params: types.UnsubscribeRequestParams
    ) -> types.EmptyResult:
        if watch := self._watches.pop(params.uri, None):
            watch.cancel()
        return types.EmptyResult()

    def _watch(self, session: ServerSession, uri: str) -> None:
        async def announce() -> None:
            ended = await self._wait_for_end(uri)
            del self._watches[uri]
            if ended:
                await session.send_resource_updated(uri)

        if uri not in self._watches:
            self._watches[uri] = self._spawn(announce())

    async def _wait_for_end(self, uri: str) -> bool:
        """Returns False if there is no such job."""
        while True:
            try:
                await self._client.wait(_job_id_in(uri))
            except Unavailable:
                await asyncio.sleep(_RETRY_PAUSE)  # The job is still running, so keep waiting.
            except SvaError:
                return False
            else:
                return True

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
