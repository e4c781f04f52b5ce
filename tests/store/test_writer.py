"""Grouped commits: a failure in one piece of work, or in a listener, harms no other."""

import asyncio

import pytest

from supervisord_agent.settings import Settings
from supervisord_agent.store import admission, listing, validation
from supervisord_agent.store.writer import Store
from supervisord_agent_client import Invalid
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire


def a_job(key, **options):
    spec = wire.JobSpec(command="true", key=key, cwd="/", env={}, **options)
    return validation.prepare("me", spec, None, Settings())


async def test_a_listener_that_fails_is_logged_and_holds_up_nothing(tmp_path, caplog):
    heard = []
    async with Store(Home(tmp_path), Settings()) as store, asyncio.timeout(30):
        store.listeners += [lambda event: 1 / 0, heard.append]
        for key in ("first", "second"):
            await store.run(admission.accept, a_job(key, delay=60))
    assert [event.job.key for event in heard] == ["first", "second"]
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("error", [Invalid("Too late."), ZeroDivisionError()], ids=repr)
async def test_work_that_raises_after_a_write_leaves_nothing(tmp_path, error):
    def accept_and_raise(tx):
        admission.accept(tx, a_job("half"))
        raise error

    heard = []
    async with Store(Home(tmp_path), Settings()) as store, asyncio.timeout(30):
        store.listeners.append(heard.append)
        store.run(lambda tx: None)  # The next three wait for its commit, and so share one.
        before, half, after = await asyncio.gather(
            store.run(admission.accept, a_job("before")),
            store.run(accept_and_raise),
            store.run(admission.accept, a_job("after")),
            return_exceptions=True,
        )
        stored = await store.run(listing.jobs, "me", wire.List(), None)
        assert await store.run(admission.pick_up, "me", "half", False) is None
    assert half is error
    assert stored == [after.job, before.job]
    assert [(event.seq, event.job.key) for event in heard] == [(1, "before"), (2, "after")]
    assert {path.name for path in tmp_path.glob("jobs/*")} == {before.job.id, after.job.id}
