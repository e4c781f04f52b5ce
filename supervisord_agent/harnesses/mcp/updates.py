"""Telling the MCP client that a job has ended, in both old and new versions of the protocol.

Each subscription is a `wait` call for its job. The wait returns at once if the job has finished,
so a late subscriber is notified too. Without subscriptions, the daemon gets no requests from here.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    ResourcesListChanged,
    ResourceUpdated,
)
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from supervisord_agent_client import AsyncClient, SvaError, Unavailable
from supervisord_agent_client.protocol.records import UNFINISHED_STATES

from .resources import job_at, job_id_in, uri_of

_RETRY_PAUSE = 2.0


class Updates:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._streams: set[InMemorySubscriptionBus] = set()
        self._watches: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def promoted(self, context: ServerRequestContext, job_id: str) -> None:
        """Announce a job that is still running when its tool call returns."""
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            for stream in self._streams:
                self._spawn(stream.publish(ResourcesListChanged()))
        else:
            self._spawn(context.session.send_resource_list_changed())
            self._watch(context.session, uri_of(job_id))

    # From protocol version 2026-07-28, a client gets only the updates it asks for, on a stream.

    async def listen(
        self, context: ServerRequestContext, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        stream = InMemorySubscriptionBus()
        uris = set(params.notifications.resource_subscriptions or ())

        async def publish(uri: str) -> None:
            if await self._wait_for_end(uri):
                await stream.publish(ResourceUpdated(uri))

        # These tasks start when the handler first waits. By then it has subscribed to the stream.
        waits = [self._spawn(publish(uri)) for uri in uris]
        self._streams.add(stream)
        try:
            return await ListenHandler(stream, max_buffered_events=len(uris) + 1024)(
                context, params
            )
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
                    self._watch(context.session, uri_of(job.id))

        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._spawn(watch_all())

    async def subscribe(
        self, context: ServerRequestContext, params: types.SubscribeRequestParams
    ) -> types.EmptyResult:
        await job_at(self._client, context, params.uri)  # Refuses a job that does not exist.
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
                await self._client.wait(job_id_in(uri))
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
