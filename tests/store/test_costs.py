"""What a job costs in SQL, and costs that must not grow with the history or the backlog."""

from concurrent.futures import ThreadPoolExecutor
from statistics import median

import pytest

from supervisord_agent.store import admission, lifecycle, queries, queues
from supervisord_agent_client.protocol import wire

SUCCESS = {"why": "exited", "finished_at": "2030-01-01T00:00:00.000000Z", "exit_code": 0}


def steps(store, work, *arguments):
    """Counted in SQLite's own steps."""

    def count(tx):
        taken = []
        tx.db.set_progress_handler(lambda: taken.append(1), 1)
        work(tx, *arguments)
        tx.db.set_progress_handler(None, 1)
        return len(taken)

    return store.run(count)


# Python runs this as the daemon starts. It logs each statement, and marks the commits that write.
TRACER = """
import functools, sqlite3

class Traced(sqlite3.Connection):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.log, self.changes = open(LOG, "a", buffering=1), 0
        self.set_trace_callback(self.note)

    def note(self, statement):
        if statement == "COMMIT" and self.changes != self.total_changes:
            statement, self.changes = "SYNCED COMMIT", self.total_changes
        print(" ".join(statement.split()), file=self.log)

sqlite3.connect = functools.partial(sqlite3.connect, factory=Traced)
"""


def test_a_run_takes_two_commits_and_eleven_statements_with_its_acknowledgement(box):
    log = box.root / "statements"
    (box.root / "sitecustomize.py").write_text(f"LOG = {str(log)!r}{TRACER}")
    box.start_daemon(env={"PYTHONPATH": str(box.root)})
    sva = box.client()
    for _ in range(20):
        assert sva.run("true", wait=None).ok
    assert sva.inbox() == []
    # From one job's insertion to the next. The median, as a stall can leave an ack to its timer.
    runs = [text.splitlines() for text in log.read_text().split("INSERT INTO jobs")[1:-1]]
    assert median(run.count("SYNCED COMMIT") for run in runs) == 2
    assert median(map(len, runs)) <= 11
    assert all(any("unread_seq = NULL" in line for line in run) for run in runs)


def test_getting_a_running_job_does_not_wait_for_a_commit(box, sva):
    job = sva.start("sleep 99")
    with ThreadPoolExecutor() as pool, box.database() as db:
        db.execute("BEGIN IMMEDIATE")
        held_up = pool.submit(box.client().pick_up, "k", seal=True)
        for _ in range(50):
            assert sva.get(job.id).state == "running"
        assert not held_up.done()
    assert held_up.result() is None


def test_filters_that_match_nothing_do_not_read_the_history(store):
    job = store.submission(labels={"team": "a"})

    def make_history(tx):
        for number in range(500):
            job.spec.key = str(number)
            lifecycle.finish(tx, admission.accept(tx, job).job.id, SUCCESS)

    store.run(make_history)
    for all_owners in (False, True):
        for only in (
            {"states": ["failed", "running"]},
            {"labels": {"team": "b"}},
            {"names": ["web"]},
            {"queues": ["heavy"]},
            {"ids": ["j000000000"]},
        ):
            op = wire.List(all_owners=all_owners, **only)
            assert steps(store, queries.list_jobs, "default", op, None) < 250, op


@pytest.mark.parametrize(
    "options", [{"delay": 86400}, {"queue": "held"}], ids=["delayed", "paused"]
)
def test_jobs_that_cannot_start_cost_the_dispatcher_nothing(store, options):
    store.run(queues.set_slots, "held", 1)
    store.run(queues.set_paused, "held", True)
    costs = []
    for _ in range(3):
        for _ in range(10):
            store.start(**options)
        costs.append(steps(store, queues.fill_slots))
    assert costs[1] == costs[2]


def test_looking_for_a_duplicate_does_not_read_the_backlog(store):
    submission = store.submission("echo new", unique=True)
    costs = []
    for _ in range(3):
        for _ in range(10):
            store.start(delay=86400)
        costs.append(steps(store, admission.precheck, submission))
    assert costs[1] == costs[2]


def test_the_end_of_a_job_writes_no_more_if_its_command_is_long(store):
    written = []
    for command in ("true", "true " * 100_000):
        job = store.start(command)
        store.open()
        store.dispatch()  # The first commit empties the log.
        store.end(job)
        store.run(lifecycle.acknowledge, "default", [job.id])
        written.append((store.home.path / "sva.db-wal").stat().st_size)
    assert 0 < written[1] <= 1.5 * written[0]
