"""Grouped commits: a failure in one piece of work, or in a listener, harms no other."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from supervisord_agent.settings import Settings
from supervisord_agent.store import (
    activity,
    admission,
    lifecycle,
    queries,
    queues,
    validation,
    writer,
)
from supervisord_agent.store.writer import Store
from supervisord_agent_client import Invalid, StorageError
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
        stored = await store.run(queries.list_jobs, "me", wire.List(), None)
        assert await store.run(admission.pick_up, "me", "half", False) is None
    assert half is error
    assert stored == [after.job, before.job]
    assert [(event.seq, event.job.key) for event in heard] == [(1, "before"), (2, "after")]
    assert {path.name for path in tmp_path.glob("jobs/*")} == {before.job.id, after.job.id}


async def test_a_rollback_frees_the_slot_and_restores_the_queues(tmp_path):
    def change_and_raise(tx):
        admission.accept(tx, a_job("half"))
        queues.set_paused(tx, "default", True)
        raise Invalid("Too late.")

    async with Store(Home(tmp_path), Settings(max_running=1)) as store:
        with pytest.raises(Invalid):
            await store.run(change_and_raise)
        assert (await store.run(admission.accept, a_job("next"))).job.state == "running"


def test_after_a_rollback_the_memory_is_what_a_new_daemon_would_load(store):
    def remembered(tx):
        memory = tx.memory
        return dict(memory.unfinished), +memory.running, +memory.queued, memory.paused, memory.slots

    def change_and_raise(tx):
        lifecycle.lose(tx, first.id, "Gone.", None, 0, 0)
        queues.set_priority(tx, next_in_line.id, 5)
        queues.fill_slots(tx)
        queues.set_slots(tx, "heavy", 2)
        admission.accept(tx, store.submission(queue="heavy"))
        raise Invalid("Too late.")

    store.open(max_running=1)
    first, next_in_line = store.start(), store.start()
    store.start(after=[first.id])
    before = store.run(remembered)
    with pytest.raises(Invalid, match="Too late"):
        store.run(change_and_raise)
    assert store.run(remembered) == before
    store.open(max_running=1)
    assert store.run(remembered) == before


async def an_unread_job(store):
    job = (await store.run(admission.accept, a_job("unread", delay=60))).job
    return await store.run(lifecycle.cancel_queued, job.id)


def unread_on_disk(home):
    with closing(sqlite3.connect(home / "sva.db")) as db:
        return db.execute("SELECT count(unread_seq) FROM jobs").fetchone()[0]


@pytest.mark.parametrize("saved_by", ["the next commit", "the timer", "the shutdown"])
async def test_an_ack_counts_at_once_and_is_saved_later(tmp_path, monkeypatch, saved_by):
    monkeypatch.setattr(writer, "_LONGEST_UNSAVED_ACK", 3600)
    async with Store(Home(tmp_path), Settings()) as store, asyncio.timeout(30):
        job = await an_unread_job(store)
        if saved_by == "the timer":
            monkeypatch.undo()
            await store.acknowledge_later(job.id)
        else:
            store.acknowledge_later(job.id)
            assert (await store.read(queries.unread, "me", 0, ())).jobs == []
            assert (await store.read(queries.peek_unread, "me", wire.PeekInbox(1), ())).total == 0
            assert (
                await store.read_aside(queries.list_jobs, "me", wire.List(unread=True), None) == []
            )
            assert unread_on_disk(tmp_path) == 1
        if saved_by == "the next commit":  # As when `idle` is asked.
            assert (await store.run(lambda tx: activity.measure(tx.db))).unread.count == 0
        assert unread_on_disk(tmp_path) == (saved_by == "the shutdown")
    assert unread_on_disk(tmp_path) == 0


def test_a_lock_on_the_database_is_named_and_does_not_hold_up_an_empty_queue(store):
    store.sql("PRAGMA busy_timeout = 0")
    with closing(sqlite3.connect(store.home.database)) as other:
        other.execute("BEGIN IMMEDIATE")
        store.dispatch()
        with pytest.raises(StorageError, match="locked by another process"):
            store.start()


@pytest.mark.parametrize("error", [sqlite3.DatabaseError("Broken."), StorageError("Too new.")])
async def test_a_store_that_cannot_open_waits_for_its_thread(tmp_path, monkeypatch, error):
    def refuse(home):
        store._thread.post(lambda: slept.append(time.sleep(0.1)))
        raise error

    monkeypatch.setattr(writer.database, "refuse_emptied", refuse)
    store, slept = Store(Home(tmp_path), Settings()), []
    with pytest.raises(StorageError):
        await store.__aenter__()
    assert slept
