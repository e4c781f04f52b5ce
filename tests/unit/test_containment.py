"""A bug in one part of the daemon is logged, and the rest goes on."""

import asyncio

from supervisord_agent.daemon import dispatcher
from supervisord_agent.settings import Settings
from supervisord_agent.store import admission, schedules, submission
from supervisord_agent.store.writer import Store
from supervisord_agent_client import wire
from supervisord_agent_client.home import Home


async def test_a_listener_that_fails_is_logged_and_holds_up_nothing(tmp_path, caplog):
    settings, heard = Settings(), []
    async with Store(Home(tmp_path), settings) as store, asyncio.timeout(30):
        store.listeners += [lambda event: 1 / 0, heard.append]
        for key in ("first", "second"):
            spec = wire.JobSpec(command="true", key=key, cwd="/", env={}, delay=60)
            await store.run(admission.accept, submission.prepare("me", spec, None, settings))
    assert [event.job.key for event in heard] == ["first", "second"]
    assert "ZeroDivisionError" in caplog.text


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
        dispatcher.Dispatcher(str(tmp_path), store),
        asyncio.timeout(30),
    ):
        await again.wait()
    assert "ZeroDivisionError" in caplog.text
