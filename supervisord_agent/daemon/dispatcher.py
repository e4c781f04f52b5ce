"""Starting queued jobs and firing schedules, whenever something that they wait for has changed."""

import asyncio
import logging
import threading
from contextlib import suppress
from typing import Self

from supervisord_agent.files import hold
from supervisord_agent.store.dispatch import start_due
from supervisord_agent.store.writer import Store
from supervisord_agent.system.clock import timestamp
from supervisord_agent.system.wall_alarm import WallAlarm
from supervisord_agent_client import Event

from .backoff import persist

log = logging.getLogger(__name__)

_PAUSE_AFTER_A_BUG = 10.0


class Dispatcher:
    def __init__(self, home: str, store: Store) -> None:
        self._home = home
        self._store = store
        self._due = asyncio.Event()
        self._any_queued = True
        self._watching_hold = False

    async def __aenter__(self) -> Self:
        self._alarm = WallAlarm(self.wake)
        self._store.listeners.append(self._on_event)
        self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._store.listeners.remove(self._on_event)
        self._task.cancel()
        self._alarm.close()

    def wake(self) -> None:
        self._due.set()

    def _on_event(self, event: Event) -> None:
        if event.type == "job.queued":
            self._any_queued = True
            self.wake()
        elif event.job.done and self._any_queued:
            self.wake()

    async def _run(self) -> None:
        while True:
            self._due.clear()
            try:
                await self._dispatch()
            except Exception:
                log.exception("Starting queued jobs failed, and will be tried again.")
                self._alarm.set(timestamp(_PAUSE_AFTER_A_BUG))
            await self._due.wait()

    async def _dispatch(self) -> None:
        wake_at, locked, self._any_queued = await persist(lambda: self._store.run(start_due))
        self._alarm.set(wake_at)
        if locked and not self._watching_hold:
            self._watch_hold()

    def _watch_hold(self) -> None:
        """A lock can be waited for only by blocking, on a thread that must not delay our exit."""
        loop = asyncio.get_running_loop()

        def on_release() -> None:
            self._watching_hold = False
            self.wake()

        def wait() -> None:
            with suppress(OSError, RuntimeError):
                hold.wait_for_unlock(self._home)
                loop.call_soon_threadsafe(on_release)

        self._watching_hold = True
        threading.Thread(target=wait, daemon=True).start()
