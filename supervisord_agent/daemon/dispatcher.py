"""Starting queued jobs and firing schedules, whenever something that they wait for has changed."""

import asyncio
import threading
from contextlib import closing, suppress
from functools import partial

from supervisord_agent.files import hold
from supervisord_agent.store import activity, queues, schedules
from supervisord_agent.store.writer import NewEvent, Store, Transaction
from supervisord_agent.system.clock import timestamp
from supervisord_agent.system.wall_alarm import WallAlarm

from . import troubles
from .supervision.supervisor import Supervisor

_START_STORED_WORK = "start queued or scheduled jobs"
_PAUSE_AFTER_A_BUG = 10.0
# No event says that a suspended schedule's time zone has been installed.
_SUSPENDED_RETRY = 60.0


class Dispatcher:
    def __init__(self, home: str, store: Store, supervisor: Supervisor) -> None:
        self._home = home
        self._store = store
        self._supervisor = supervisor
        self._due = asyncio.Event()
        self._watching_hold = False
        self._schedules_are_due = True
        # After the supervisor's listener, so that its jobs are up to date when ours runs.
        store.listeners.append(self._on_event)

    def wake(self) -> None:
        self._schedules_are_due = True
        self._due.set()

    def _on_event(self, event: NewEvent) -> None:
        may_free_a_job = event.type in ("job.queued", "job.ready", "job.finished")
        unfinished = self._supervisor.live.values()
        if may_free_a_job and any(live.job.state == "queued" for live in unfinished):
            self._due.set()  # No schedule falls due because of a job.

    async def run(self) -> None:
        with closing(WallAlarm(self.wake)) as alarm:  # Later there may be no descriptor for it.
            while self._store.embargo:
                troubles.report(_START_STORED_WORK, self._store.embargo)
                await self._due.wait()
                self._due.clear()
            troubles.clear(_START_STORED_WORK)
            while True:
                self._due.clear()
                try:
                    alarm.set(await self._dispatch())
                except Exception as error:
                    troubles.report(troubles.START_QUEUED_JOBS, error)
                    alarm.set(timestamp(_PAUSE_AFTER_A_BUG))
                await self._due.wait()

    async def _dispatch(self) -> str | None:
        """Fire the schedules that are due, fill the free slots, and return when to do it again."""
        fires, self._schedules_are_due = self._schedules_are_due, False

        def start_due(tx: Transaction) -> tuple[list[str | None], bool, bool]:
            began = timestamp()  # A job that falls due during this pass gets the next one.
            any_suspended = fires and schedules.fire_due(tx)
            is_held = not queues.fill_slots(tx)
            held_until = hold.until(tx.home) if is_held else None
            is_locked = is_held and held_until is None  # A hold with no end time is a `flock`.
            return [held_until, activity.next_due(tx.db, began)], is_locked, any_suspended

        write = partial(self._store.run, start_due)
        times, is_locked, any_suspended = await troubles.persist(write, troubles.START_QUEUED_JOBS)
        if any_suspended:
            self._schedules_are_due = True
            times.append(timestamp(_SUSPENDED_RETRY))
        if is_locked and not self._watching_hold:
            loop = asyncio.get_running_loop()
            threading.Thread(target=self._watch_hold, args=[loop], daemon=True).start()
            self._watching_hold = True  # Only now, as the user may be out of processes.
        return min(filter(None, times), default=None)

    def _watch_hold(self, loop: asyncio.AbstractEventLoop) -> None:
        """Waiting for a `flock` blocks, so this has a thread, and one that cannot delay an exit."""
        with suppress(OSError, RuntimeError):
            hold.wait_for_unlock(self._home)
            loop.call_soon_threadsafe(self._on_unlock)

    def _on_unlock(self) -> None:
        self._watching_hold = False
        self.wake()
