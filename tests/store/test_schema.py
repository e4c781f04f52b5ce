"""Today's schema, and the records that it holds."""

import re
import sqlite3
from contextlib import closing
from unittest import mock

from supervisord_agent.store import admission, database, lifecycle, queries, retention
from supervisord_agent_client.protocol import wire


def definitions(db):
    """Without comments or spacing. SQLite's own table of sequences cannot be dropped."""
    rows = db.execute("SELECT name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%'")
    return {name: re.sub(r"--.*|\s", "", sql) for name, sql in rows}


def test_the_migrations_lead_to_the_schema_of_a_new_database():
    with closing(sqlite3.connect(":memory:")) as new, closing(sqlite3.connect(":memory:")) as old:
        database.migrate(new, 0)
        old.executescript(database._MIGRATIONS[0].read_text())
        database.migrate(old, 1)
        assert "jobs" in definitions(new)
        assert definitions(old) == definitions(new)


def test_what_was_asked_comes_back_as_it_was_given(store):
    for command in ("echo \U0001f600 'a\"b\\'", ["printf", wire.Binary(b"\xff")]):
        options = {"key": f"a\0{command}", "labels": {"a.b": "\0"}, "timeout": 1e-7}
        options |= {"priority": -3, "umask": 0, "retry_delay": 0.5, "artifacts": ["*.xml"]}
        job = store.start(command, **options)
        assert store.run(queries.spec_of, job) == store.spec(command, **options)
        assert store.list()[0] == job


def test_a_replayed_event_has_the_job_as_it_was_even_once_the_job_is_forgotten(store):
    job = store.start("exit 3", name="old", retries=1, retry_delay=0, priority=2)
    store.run(lifecycle.note_prompt, job.id, "Sure? ", True)
    store.end(job, 3)
    store.end(job, 3)
    heard = [(event.seq, event.type, event.at, event.job) for event in store.events]

    def replayed():
        events = store.run(queries.events_after, 0)
        return [(event.seq, event.type, event.at, event.job) for event in events]

    assert (len(heard), replayed()) == (5, heard)
    store.sql("UPDATE jobs SET finished_at = '2020', disk = NULL")
    assert store.run(retention.forget_jobs)
    assert (store.list(), replayed()) == ([], heard)


def test_events_go_on_counting_after_all_were_removed(store):
    store.end(store.start())
    assert store.run(retention.drop_events, 2) == 2
    store.open()
    store.start()
    assert [event.seq for event in store.events] == [1, 2, 3]


def test_an_id_that_is_taken_is_not_used_again(store):
    first, second = store.submission("echo first"), store.submission("echo second")
    with mock.patch("os.urandom", side_effect=[bytes(9), bytes(9), b"\1" * 9]):
        jobs = [store.run(admission.accept, each).job for each in (first, second)]
    assert [job.id for job in jobs] == ["j000000000", "j111111111"]
    assert (store.home.path / "jobs/j000000000/command").read_text() == "echo first"


def test_forgetting_a_job_frees_every_key_that_found_it_and_its_labels(store):
    service = {"service": True, "name": "web", "labels": {"team": "a"}}
    job = store.start(key="first", **service)
    assert store.start(key="second", **service).id == job.id
    store.pick_up("sealed", seal=True)
    store.end(job)
    store.sql("UPDATE jobs SET finished_at = '2020', disk = NULL")
    store.run(retention.forget_jobs)
    store.run(retention.forget_seals)
    assert store.sql("SELECT key FROM submissions UNION SELECT key FROM labels") == [("sealed",)]
    store.sql("UPDATE submissions SET created_at = '2020'")
    store.run(retention.forget_seals)
    assert store.start(key="sealed").state == "running"
