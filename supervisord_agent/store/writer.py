"""The database's single writer, which groups commits.

A piece of work is a plain function of a `Transaction`. All waiting work goes to the database's
thread together, and shares one synced commit. Reads are queued in the same way, so they see the
effect of every earlier request, and nothing that is not yet on disk.

Only an acknowledgement may take effect before it is on disk, since losing one costs no more than a
repeated notification.
"""

import asyncio
import logging
import sqlite3
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import aiosqlite
from msgspec import Struct, field

from supervisord_agent.settings import Settings
from supervisord_agent_client import Event, Job, SvaError
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol.records import EventType

from . import database, records
from .records import DUE, UNBLOCKED, UNFINISHED, queue_of

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger(__name__)

_MAX_GROUP = 64
_LONGEST_UNSAVED_ACK = 0.1
# About 20 jobs. SQLite overwrites a short log in place, which syncs faster than appending.
_CHANGES_PER_CHECKPOINT = 160


class NewEvent(Event, frozen=True):
    """An event that this daemon has just made, so its type is one that this build knows."""

    type: EventType


class Memory:
    """The little of the database that every start and end would otherwise have to read."""

    def __init__(self) -> None:
        self.unfinished: dict[str, Job] = {}
        self.running: Counter[str] = Counter()  # By queue, as is `queued`.
        self.queued: Counter[str] = Counter()
        self.paused: set[str] = set()
        self.slots: dict[str, int] = {}  # Those that were set while a daemon ran.

    def put(self, job_id: str, job: Job | None) -> None:
        counts = {"running": self.running, "queued": self.queued}
        if (old := self.unfinished.pop(job_id, None)) is not None:
            counts[old.state][queue_of(old)] -= 1
        if job is not None and not job.done:
            self.unfinished[job_id] = job
            counts[job.state][queue_of(job)] += 1


class Transaction(Struct):
    """Work that raises changes nothing. After a rollback, the rest of its group is run again."""

    db: sqlite3.Connection
    home: str
    store_id: str
    settings: Settings
    embargo: str | None
    memory: Memory
    acknowledged: set[str]
    """Jobs that are read, though the database may still have them as unread."""
    events: list[NewEvent] = field(default_factory=list)
    undo: list[Callable[[], object]] = field(default_factory=list)
    until_the_end: ExitStack = field(default_factory=ExitStack)
    deleted_secrets: bool = False

    def jobs(self, clauses: str, *parameters: object) -> list[Job]:
        """`clauses` is all that follows `FROM jobs`."""
        rows = self.db.execute(f"SELECT {records.RECORD} FROM jobs {clauses}", parameters)
        return [records.load(self.home, record) for (record,) in rows]

    def remember(self, job: Job) -> None:
        """Call this with each change to a job's row."""
        self.undo.append(partial(self.memory.put, job.id, self.memory.unfinished.get(job.id)))
        self.memory.put(job.id, job)

    def remember_queues(self) -> None:
        """Call this after each change to `paused` or `queue_slots`."""
        self.undo.append(partial(setattr, self.memory, "paused", self.memory.paused))
        self.undo.append(partial(setattr, self.memory, "slots", self.memory.slots))
        self.memory.paused = {queue for (queue,) in self.db.execute("SELECT queue FROM paused")}
        self.memory.slots = dict(self.db.execute("SELECT * FROM queue_slots ORDER BY rowid"))

    def erase(self, statement: str, *parameters: object) -> None:
        """For a statement that removes secrets, which must then leave the write-ahead log too."""
        self.deleted_secrets |= self.db.execute(statement, parameters).rowcount > 0

    def value(self, query: str, *parameters: object) -> Any:
        """The first column of the first row, or `None`."""
        row = self.db.execute(query, parameters).fetchone()
        return None if row is None else row[0]


_Work = Callable[[Transaction], object]
_Queued = tuple[_Work, asyncio.Future[Any]]


class _Thread(aiosqlite.Connection):
    stopping: asyncio.Future[Any] | None = None

    def post(self, task: Callable[[], None]) -> None:
        """Run a whole function on the thread, and ignore its result or failure.

        aiosqlite has no public way to do that, and `execute` switches threads for every statement.
        """
        self._tx.put_nowait((None, task))

    def stop(self) -> asyncio.Future[Any] | None:
        """aiosqlite calls this if it cannot connect, and does not wait for the result."""
        self.stopping = super().stop()
        return self.stopping


class Store:
    def __init__(
        self, home: Home, settings: Settings, check_lock: Callable[[], None] = lambda: None
    ) -> None:
        """`check_lock` raises if another daemon may be writing. It runs on the store's thread."""
        self.embargo: str | None = None
        """Why no queued or scheduled job may start, if none may."""
        self.id = ""
        self.seq = 0
        """The `seq` of the newest event."""
        self.cleaned_seq = 0
        """The `seq` of the newest event that clean-up has removed."""
        self.listeners: list[Callable[[NewEvent], None]] = []
        """Called with each event after its commit, and before the work that made it returns."""
        self._home = home
        self._settings = settings
        self._check_lock = check_lock
        self._thread = _Thread(self._open, 64)
        self._memory = Memory()
        self._acknowledged: set[str] = set()
        self._loop = asyncio.get_running_loop()
        self._waiting: list[_Queued] = []
        self._unsaved_acks: list[_Queued] = []
        self._committing = self._closed = False
        self._secrets_in_log = True  # An earlier daemon may have died before it emptied the log.
        self._checkpointed_at = 0

    async def __aenter__(self) -> Self:
        try:
            await self._thread
        except sqlite3.Error as error:
            raise database.explain(self._home, error) from error
        finally:
            if self._thread.stopping:  # The thread reports its end to the event loop.
                await self._thread.stopping
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._acknowledged:
            with suppress(SvaError):
                await self.run(_nothing)
        self._closed = True
        await self._thread.close()

    def _open(self) -> sqlite3.Connection:
        database.refuse_emptied(self._home)
        with ExitStack() as on_failure:
            db = self._db = sqlite3.connect(self._home.database, isolation_level=None)
            on_failure.callback(db.close)
            database.prepare(db, self._home)
            # A daemon whose lock was deleted may be in its last commit. Any UPDATE waits for that.
            change = "UPDATE store SET idle_grace = ?1 WHERE idle_grace != ?1"
            db.execute(change, (self._settings.idle_grace,))
            self.id, self.cleaned_seq = db.execute("SELECT id, cleaned_seq FROM store").fetchone()
            tx = self._transaction(db, self._memory)
            self.seq = tx.value("SELECT max(seq) FROM events") or self.cleaned_seq
            tx.remember_queues()
            for job in tx.jobs(f"WHERE {UNFINISHED}"):
                tx.remember(job)
            on_failure.pop_all()
        return db

    def _transaction(self, db: sqlite3.Connection, memory: Memory) -> Transaction:
        home, acknowledged = str(self._home), self._acknowledged
        return Transaction(db, home, self.id, self._settings, self.embargo, memory, acknowledged)

    def run(
        self, work: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """Queue the work, after any acknowledgements. It is done even if nobody waits for it."""
        self._waiting += self._unsaved_acks
        self._unsaved_acks.clear()
        return self.read(work, *args, **kwargs)

    def read(
        self, work: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """For work that changes nothing. It saves no acknowledgement, and so causes no sync."""
        result: asyncio.Future[T] = self._loop.create_future()
        self._waiting.append((lambda tx: work(tx, *args, **kwargs), result))
        self._commit_next()
        return result

    async def read_aside(
        self, work: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """For a read that may be long. It has its own connection, and an empty `Memory`."""

        def read() -> T:
            with closing(database.open_read_only(self._home)) as db:
                return work(self._transaction(db, Memory()), *args, **kwargs)

        try:
            return await asyncio.to_thread(read)
        except sqlite3.Error as error:
            raise database.explain(self._home, error) from error

    def acknowledge_later(self, *job_ids: str) -> asyncio.Future[None]:
        """These finished jobs count as read at once. The next `run` saves that, and one comes soon.

        If that fails, they are unread again. To wait for it, shield the future.
        """

        def save(tx: Transaction) -> None:
            mark = "UPDATE jobs SET warning_shown = 0, unread_seq = NULL WHERE id = ?"
            tx.db.executemany(mark, [(job_id,) for job_id in job_ids])

        def forget(saved: asyncio.Future[None]) -> None:
            timer.cancel()
            self._acknowledged.difference_update(job_ids)
            saved.exception()  # Retrieve any error, or asyncio logs it if nobody waits.

        self._acknowledged.update(job_ids)
        saved = self._loop.create_future()
        saved.add_done_callback(forget)
        self._unsaved_acks.append((save, saved))
        timer = self._loop.call_later(_LONGEST_UNSAVED_ACK, self.run, _nothing)
        return saved

    def use_idle_time(self, task: Callable[[], None]) -> None:
        """If the store's thread is idle, have it do `task` and any checkpoint that is due."""
        if not self._committing:
            self._thread.post(partial(self._do_chores, task))

    def _do_chores(self, task: Callable[[], None]) -> None:
        task()
        if self._db.total_changes >= self._checkpointed_at + _CHANGES_PER_CHECKPOINT:
            self._checkpointed_at = self._db.total_changes
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()

    def _commit_next(self) -> None:
        if self._waiting and not (self._committing or self._closed):
            self._committing = True
            group, self._waiting = self._waiting[:_MAX_GROUP], self._waiting[_MAX_GROUP:]
            self._thread.post(partial(self._commit_and_deliver, group))

    def _commit_and_deliver(self, group: list[_Queued]) -> None:
        events: list[NewEvent] = []
        self._loop.call_soon_threadsafe(self._deliver, group, self._commit(group, events), events)

    def _deliver(self, group: list[_Queued], outcomes: list[Any], events: list[NewEvent]) -> None:
        for event in events:
            self.seq = event.seq
            for listener in self.listeners:
                try:
                    listener(event)
                except Exception:  # A bug in one part must not stop every later commit.
                    log.exception("Event %d was not handled in full.", event.seq)
        for (_, result), outcome in zip(group, outcomes, strict=True):
            if result.cancelled():
                continue
            if isinstance(outcome, Exception):
                result.set_exception(outcome)
            else:
                result.set_result(outcome)
        self._committing = False
        self._commit_next()

    def _commit(self, group: list[_Queued], events: list[NewEvent]) -> list[object]:
        """Returns the result or the error of each piece of work, and adds to `events`."""
        db, tx = self._db, self._transaction(self._db, self._memory)
        try:
            with tx.until_the_end:
                self._check_lock()
                changes = db.total_changes
                db.execute("BEGIN")
                outcomes = [_outcome(work, tx) for work, _ in group]
                if db.total_changes != changes:
                    self._check_lock()  # Now no new daemon can read until we have committed.
                db.execute("COMMIT")
        except Exception as error:
            with suppress(sqlite3.Error):
                db.rollback()
            for undo in reversed(tx.undo):
                undo()
            if len(group) > 1:  # Run each again by itself, so that only the one at fault fails.
                return [self._commit([each], events)[0] for each in group]
            if isinstance(error, sqlite3.Error | OSError):
                return [database.explain(self._home, error)]
            return [error]
        events += tx.events
        if self._secrets_in_log or tx.deleted_secrets:
            self._secrets_in_log = not _empty_log(tx)
        return outcomes


def _nothing(tx: Transaction) -> None:
    pass


def _empty_log(tx: Transaction) -> bool:
    """Empty the write-ahead log, where deleted secrets live on. Returns whether it did."""
    with suppress(sqlite3.Error):
        # This is slow, so wait until the last startable job has left the queue.
        if tx.value(f"SELECT 1 FROM waiting WHERE {UNBLOCKED} AND {DUE}"):
            return False
        usual = tx.value("PRAGMA busy_timeout")
        tx.db.execute("PRAGMA busy_timeout = 0")  # Do not wait for another process's read.
        try:
            return not tx.value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            tx.db.execute(f"PRAGMA busy_timeout = {usual}")
    return False


def _outcome(work: _Work, tx: Transaction) -> object:
    """A refusal shares its group's commit, unless it leaves a change that must be rolled back."""
    before = tx.db.total_changes
    try:
        return work(tx)
    except SvaError as refusal:
        if tx.db.total_changes != before:
            raise
        return refusal
