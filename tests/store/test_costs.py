"""Costs that must not grow with the history or the backlog, counted in SQLite's own steps."""

import sqlite3
from contextlib import closing

import pytest

from supervisord_agent.settings import Settings
from supervisord_agent.store import admission, listing, queues, validation
from supervisord_agent.store.writer import Transaction
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire
from tests.benchmarks.copies import copy_jobs


def steps(box, work):
    taken = []
    with closing(sqlite3.connect(box.home / "sva.db")) as db:
        db.execute("SELECT 1 FROM jobs")  # Loading the schema takes steps too.
        db.set_progress_handler(lambda: taken.append(1), 1)
        work(Transaction(db, str(box.home), "", Settings(), None))
    return len(taken)


def test_filters_that_match_nothing_do_not_read_the_history(box, sva):
    job = sva.run("true", wait=None, labels={"team": "a"})
    box.stop_daemon()
    copy_jobs(Home(box.home), [job], 500)
    for all_owners in (False, True):
        for only in (
            {"states": ["failed", "running"]},
            {"labels": {"team": "b"}},
            {"names": ["web"]},
            {"queues": ["heavy"]},
            {"ids": ["j000000000"]},
        ):
            op = wire.List(all_owners=all_owners, **only)
            assert steps(box, lambda tx, op=op: listing.jobs(tx, "default", op, None)) < 250, op


@pytest.mark.parametrize("options", [{"delay": "1d"}, {"queue": "held"}], ids=["delayed", "paused"])
def test_jobs_that_cannot_start_cost_the_dispatcher_nothing(box, sva, options):
    sva.set_queue("held", slots=1)
    sva.pause_queue("held")
    costs = []
    for _ in range(2):
        for _ in range(10):
            sva.start("true", **options)
        costs.append(steps(box, queues.fill_slots))
    assert costs[0] == costs[1]


def test_looking_for_a_duplicate_does_not_read_the_backlog(box, sva):
    spec = wire.JobSpec(command="echo new", key="k", cwd="/", env={}, unique=True)
    submission = validation.prepare("default", spec, None, Settings())
    costs = []
    for _ in range(2):
        for _ in range(10):
            sva.start("true", delay="1d")
        costs.append(steps(box, lambda tx: admission.precheck(tx, submission)))
    assert costs[0] == costs[1]
