"""Each owner's unread results, except those that a waiting caller is about to acknowledge.

A job that ends during its `run` or `shell` call needs no notification. But only the caller knows
whether the reply arrived. So the result is stored as unread like any other, and hidden until the
caller's receipt. If the caller disconnects or the receipt is late, it appears in the inbox.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from supervisord_agent.store import lifecycle
from supervisord_agent.store.writer import NewEvent, Store
from supervisord_agent.system.processes import Process
from supervisord_agent_client import InboxHead, Job
from supervisord_agent_client.protocol import wire

Page = TypeVar("Page", InboxHead, wire.InboxPage)

_ACK_TIMEOUT = 2.0


class _Caller(NamedTuple):
    owner: str
    still_connected: Callable[[], bool]


class Inboxes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.heirs: dict[str, Process] = {}
        """By owner, the harness that has taken over a conversation with its running calls."""
        self._attended: dict[str, _Caller] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._changes: WeakValueDictionary[str, asyncio.Future[None]] = WeakValueDictionary()
        store.listeners.append(self._on_event)

    def attend(self, job: Job, still_connected: Callable[[], bool]) -> None:
        self._attended[job.id] = _Caller(job.owner, still_connected)
        if job.done:
            self._reveal_later(job.id)

    def is_attended(self, job_id: str) -> bool:
        return (caller := self._attended.get(job_id)) is not None and caller.still_connected()

    def reveal(self, job_id: str) -> None:
        if (timer := self._timers.pop(job_id, None)) is not None:
            timer.cancel()
        if (caller := self._attended.pop(job_id, None)) is not None:
            self._wake(caller.owner)

    def changed(self, owner: str) -> asyncio.Future[None]:
        """Resolves when the owner's jobs or inbox next change. Take it before you read them."""
        return self._changes.setdefault(owner, asyncio.get_running_loop().create_future())

    def held_back(self, owner: str) -> set[str]:
        """The results that may yet appear, because their receipts have not come."""
        return {job_id for job_id in self._timers if self._attended[job_id].owner == owner}

    async def read(self, query: Callable[..., Page], owner: str, asked: object) -> Page:
        """Run a query for unread jobs, which the caller will show."""
        for job_id in self.held_back(owner):
            if not self._attended[job_id].still_connected():
                self.reveal(job_id)
        page = await self._store.read(query, owner, asked, self._attended)
        # A service can be there twice under one id: for a crash loop, and then for its end.
        if services := [job for job in page.jobs if job.restart]:
            await self._store.run(lifecycle.note_shown, services)
        return page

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

    def _wake(self, owner: str) -> None:
        if (changed := self._changes.pop(owner, None)) is not None:
            changed.set_result(None)
