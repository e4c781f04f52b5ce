"""The dispatcher, on a real store, with commits grouped as a busy daemon would group them."""

import asyncio
import threading
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock, Mock

from supervisord_agent.daemon import dispatcher
from supervisord_agent.daemon.supervision.supervisor import Supervisor
from supervisord_agent.files import hold
from supervisord_agent.settings import Settings
from supervisord_agent.store import admission, lifecycle, schedules, validation
from supervisord_agent.store.writer import Store
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire


@asynccontextmanager
async def running_dispatcher(home, store):
    supervisor = Supervisor(home, store)
    dispatching = dispatcher.Dispatcher(str(home), store, supervisor)
    task = asyncio.create_task(dispatching.run())
    yield supervisor, dispatching
    task.cancel()


async def test_a_dispatch_that_fails_is_logged_and_tried_again(tmp_path, caplog, monkeypatch):
    loop, tries, again = asyncio.get_running_loop(), [], asyncio.Event()

    def fail(tx):
        tries.append(tx)
        if len(tries) > 1:
            loop.call_soon_threadsafe(again.set)
        raise ZeroDivisionError

    monkeypatch.setattr(schedules, "fire_due", fail)
    monkeypatch.setattr(dispatcher, "_PAUSE_AFTER_A_BUG", 0.01)
    async with (
        Store(Home(tmp_path), Settings()) as store,
        running_dispatcher(Home(tmp_path), store),
        asyncio.timeout(30),
    ):
        await again.wait()
    assert "ZeroDivisionError" in caplog.text


async def test_a_slot_that_is_freed_just_after_a_pass_is_filled(tmp_path, monkeypatch):
    """A dispatch pass can be out of date by the time its commit ends.

    The first commit holds a pass that finds no queued job, then the second job's acceptance. A
    later commit holds a pass that finds no free slot, then the end of the first job.
    """
    monkeypatch.setattr(Supervisor, "_supervise", AsyncMock())  # No job gets a process.
    home, settings, turnstile = Home(tmp_path), Settings(max_running=1), threading.Semaphore(0)

    def accept(key):
        spec = wire.JobSpec(command="true", key=key, cwd="/", env={})
        return store.run(admission.accept, validation.prepare("me", spec, None, settings))

    def stall(*_):
        store.run(lambda tx: turnstile.acquire(timeout=30))

    async def until_a_pass_waits():
        while not store._waiting:  # noqa: ASYNC110
            await asyncio.sleep(0)

    async with (
        Store(home, settings) as store,
        running_dispatcher(home, store) as (supervisor, dispatching),
        asyncio.timeout(20),
    ):
        first = (await accept("first")).job
        await store.run(lambda tx: None)  # By now the pass at start-up is over.
        stall()
        dispatching.wake()
        await until_a_pass_waits()
        store.listeners.append(stall)  # So that a commit follows at once, and the rest must wait.
        acceptance = accept("second")
        turnstile.release()
        second = supervisor.live[(await acceptance).job.id]
        store.listeners.remove(stall)
        assert second.job.state == "queued"

        await until_a_pass_waits()
        store.run(lifecycle.finish, first.id, lifecycle.cancelled_unstarted())
        changed = second.changed
        turnstile.release()
        await changed
        assert second.job.state == "running"


async def test_a_hold_is_watched_although_there_was_no_thread_for_that_at_first(
    tmp_path, monkeypatch
):
    loop, watched = asyncio.get_running_loop(), asyncio.Event()

    def thread(**options):
        monkeypatch.setattr(dispatcher, "threading", threading)
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(dispatcher, "threading", Mock(Thread=thread))
    monkeypatch.setattr(dispatcher, "_PAUSE_AFTER_A_BUG", 0.01)
    monkeypatch.setattr(dispatcher.queues, "fill_slots", lambda tx: watched.is_set())
    monkeypatch.setattr(hold, "wait_for_unlock", lambda _: loop.call_soon_threadsafe(watched.set))
    async with (
        Store(Home(tmp_path), Settings()) as store,
        running_dispatcher(Home(tmp_path), store),
        asyncio.timeout(5),
    ):
        await watched.wait()


async def test_work_starts_after_an_embargo_although_no_descriptor_is_left(tmp_path, monkeypatch):
    loop, fired = asyncio.get_running_loop(), asyncio.Event()
    monkeypatch.setattr(schedules, "fire_due", lambda tx: not loop.call_soon_threadsafe(fired.set))
    async with Store(Home(tmp_path), Settings()) as store, asyncio.timeout(5):
        store.embargo = "this home is a copy"
        async with running_dispatcher(Home(tmp_path), store) as (_, dispatching):
            await asyncio.sleep(0)
            monkeypatch.setattr(dispatcher, "WallAlarm", Mock(side_effect=OSError))
            store.embargo = None
            dispatching.wake()
            await fired.wait()
