"""Each owner's unread results, except those that a waiting caller is about to acknowledge.

A job that ends during its `run` or `shell` call needs no notification. But only the caller knows
whether the reply arrived. So the result is stored as unread like any other, and hidden until the
caller's receipt. If the caller disconnects or the receipt is late, it appears in the inbox.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from supervisord_agent.store import lifecycle, queries
from supervisord_agent.store.writer import NewEvent, Store
from supervisord_agent_client import InboxHead, Job
from supervisord_agent_client.protocol import wire

from ..wait_deadline import Deadline

_ACK_TIMEOUT = 2.0


class _Caller(NamedTuple):
    owner: str
    still_connected: Callable[[], bool]


class Inboxes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._attended: dict[str, _Caller] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._changes: WeakValueDictionary[str, asyncio.Future[None]] = WeakValueDictionary()
        store.listeners.append(self._on_event)

    def attend(self, job: Job, still_connected: Callable[[], bool]) -> None:
        self._attended[job.id] = _Caller(job.owner, still_connected)
        if job.done:
            self._reveal_later(job.id)

    def reveal(self, job_id: str) -> None:
        if (timer := self._timers.pop(job_id, None)) is not None:
            timer.cancel()
        if (caller := self._attended.pop(job_id, None)) is not None:
            self._wake(caller.owner)

    def changed(self, owner: str) -> asyncio.Future[None]:
        """Resolves when the owner's jobs or inbox next change. Take it before you read them."""
        return self._changes.setdefault(owner, asyncio.get_running_loop().create_future())

    def holds_back(self, owner: str) -> bool:
        """Whether a result may yet appear, because its receipt has not come."""
        return any(self._attended[job_id].owner == owner for job_id in self._timers)

    async def read(self, owner: str, op: wire.Inbox, wait: float | None) -> wire.InboxPage:
        deadline = Deadline(wait)
        while True:
            self._reveal_if_caller_left(owner)
            changed = self.changed(owner)
            page = await self._store.read(queries.unread, owner, op.after, self._attended)
            await self._note_shown(page.jobs)
            if op.or_input:
                asking = await self._store.read(queries.needing_input, owner)
                unread = {job.id for job in page.jobs}
                page.jobs[:0] = [job for job in asking if job.id not in unread]
            if page.jobs or deadline.passed:
                return page
            await deadline.wait(changed)

    async def peek(self, owner: str, op: wire.PeekInbox) -> InboxHead:
        self._reveal_if_caller_left(owner)
        head = await self._store.read(queries.peek_unread, owner, op, list(self._attended))
        await self._note_shown(head.jobs)
        return head

    async def _note_shown(self, jobs: list[Job]) -> None:
        """A service can be there twice under one id: for a crash loop, and then for its end."""
        if services := [job for job in jobs if job.restart]:
            await self._store.run(lifecycle.note_shown, services)

    async def acknowledge(self, owner: str, op: wire.Ack) -> None:
        job_ids = op.ids
        if op.unhurried and all(self._has_ended_for(owner, each) for each in job_ids):
            await asyncio.shield(self._store.acknowledge_later(*job_ids))
        else:
            job_ids = await self._store.run(lifecycle.acknowledge, owner, job_ids)
        for job_id in job_ids:
            self.reveal(job_id)

    def receive(self, owner: str, endings: Mapping[str, bool]) -> asyncio.Future[Any]:
        """Acknowledge those of a `Seen`. The future says when that is saved, and never fails."""
        results = [job_id for job_id, has_ended in endings.items() if has_ended]
        saved: list[asyncio.Future[Any]] = [
            self._store.run(lifecycle.acknowledge, owner, [crash_loop])  # It may be over by now.
            for crash_loop in endings.keys() - results
        ]
        if results:
            saved.append(self._store.acknowledge_later(*results))
        for job_id in results:
            self.reveal(job_id)
        return asyncio.shield(asyncio.gather(*saved, return_exceptions=True))

    def _has_ended_for(self, owner: str, job_id: str) -> bool:
        return job_id in self._timers and self._attended[job_id].owner == owner

    def _on_event(self, event: NewEvent) -> None:
        if event.type == "job.finished" and event.job.id in self._attended:
            self._reveal_later(event.job.id)
        elif event.type == "job.crash_loop":
            self.reveal(event.job.id)
        self._wake(event.job.owner)

    def _reveal_later(self, job_id: str) -> None:
        if job_id not in self._timers:
            loop = asyncio.get_running_loop()
            self._timers[job_id] = loop.call_later(_ACK_TIMEOUT, self.reveal, job_id)

    def _reveal_if_caller_left(self, owner: str) -> None:
        for job_id in list(self._timers):
            caller = self._attended[job_id]
            if caller.owner == owner and not caller.still_connected():
                self.reveal(job_id)

    def _wake(self, owner: str) -> None:
        if (changed := self._changes.pop(owner, None)) is not None:
            changed.set_result(None)
