"""The database's single writer, which groups commits.

A piece of work is a plain function of a `Transaction`. All waiting work goes to the database's
thread together, and shares one synced commit. Reads are queued in the same way, so they see the
effect of every earlier request, and nothing that is not yet on disk.
"""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import aiosqlite
from msgspec import Struct, field

from supervisord_agent.settings import Settings
from supervisord_agent_client import Event, SvaError
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol.records import EventType

from . import errors, schema

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger(__name__)

_MAX_GROUP = 64
_SHARING_DELAY = 0.01
# About 20 jobs. SQLite overwrites a short log in place, which syncs faster than appending.
_CHANGES_PER_CHECKPOINT = 160


class NewEvent(Event, frozen=True):
    """An event that this daemon has just made, so its type is one that this build knows."""

    type: EventType


class Transaction(Struct):
    """Work that raises changes nothing. After a rollback, the rest of its group is run again."""

    db: sqlite3.Connection
    home: str
    store_id: str
    settings: Settings
    embargo: str | None
    events: list[NewEvent] = field(default_factory=list)
    undo: list[Callable[[], object]] = field(default_factory=list)
    until_the_end: ExitStack = field(default_factory=ExitStack)
    deleted_secrets: bool = False

    def value(self, query: str, *parameters: object) -> Any:
        """The first column of the first row, or `None`."""
        row = self.db.execute(query, parameters).fetchone()
        return None if row is None else row[0]


Work = Callable[[Transaction], object]


class _Queued(Struct):
    work: Work
    result: asyncio.Future[Any]
    urgent: bool
    only_reads: bool


class _Database(aiosqlite.Connection):
    def call(self, function: Callable[..., T], *args: object) -> asyncio.Future[T]:
        """Run a whole function on the thread. `execute` switches threads for every statement."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._tx.put_nowait((result, partial(function, self._conn, *args)))
        return result

    def post(self, task: Callable[[sqlite3.Connection], None]) -> None:
        """Run a function on the thread, and ignore its result or failure."""
        self._tx.put_nowait((None, partial(task, self._conn)))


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
        self._db = _Database(partial(sqlite3.connect, home.database, isolation_level=None), 64)
        self._loop = asyncio.get_running_loop()
        self._waiting: list[_Queued] = []
        self._committing = self._closed = False
        self._secrets_in_log = True  # An earlier daemon may have died before it emptied the log.
        self._checkpointed_at = 0
        self._timer: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        if self._home.database.exists() and schema.was_emptied(self._home):
            raise errors.damaged(self._home, "it is empty, though jobs have run here")
        try:
            await self._db
            await self._db.call(self._open)
        except BaseException as error:
            await self._db.close()
            if isinstance(error, sqlite3.Error):
                raise errors.explain(self._home, error) from error
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._closed = True
        await self._db.close()

    def _open(self, db: sqlite3.Connection) -> None:
        schema.prepare(db, self._home)
        # A daemon whose lock was deleted may be in its last commit. Wait for that to end.
        db.executescript("BEGIN IMMEDIATE; COMMIT")
        self.id, self.cleaned_seq, grace = db.execute(
            "SELECT id, cleaned_seq, idle_grace FROM store"
        ).fetchone()
        if grace != self._settings.idle_grace:
            db.execute("UPDATE store SET idle_grace = ?", (self._settings.idle_grace,))
        self.seq = db.execute("SELECT max(seq) FROM events").fetchone()[0] or self.cleaned_seq

    def run(
        self, work: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """Queue the work. It is done even if the caller stops waiting."""
        result = self._queue(lambda tx: work(tx, *args, **kwargs), urgent=True)
        self._commit_next()
        return result

    def read(
        self, work: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """For work that changes nothing. It overtakes unhurried work, and so waits for no sync."""
        result = self._queue(lambda tx: work(tx, *args, **kwargs), urgent=True, only_reads=True)
        self._commit_next()
        return result

    async def read_aside(
        self, work: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """For a read that may be long. It has a connection of its own, so no commit waits."""

        def read() -> T:
            with closing(schema.open_read_only(self._home)) as db:
                tx = Transaction(db, str(self._home), self.id, self._settings, self.embargo)
                return work(tx, *args, **kwargs)

        try:
            return await asyncio.to_thread(read)
        except sqlite3.Error as error:
            raise errors.explain(self._home, error) from error

    def run_unhurried(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Queue work that nobody is waiting for, to share the next commit if one comes soon."""
        if self._timer is None:
            self._timer = self._loop.call_later(_SHARING_DELAY, self._commit_late_work)
        return self._queue(work, urgent=False)

    def use_idle_time(self, task: Callable[[], None]) -> None:
        """If the store's thread is idle, have it do `task` and any checkpoint that is due."""
        if not self._committing:
            self._db.post(lambda db: task())
            self._db.post(self._checkpoint_if_due)

    def _checkpoint_if_due(self, db: sqlite3.Connection) -> None:
        if db.total_changes >= self._checkpointed_at + _CHANGES_PER_CHECKPOINT:
            self._checkpointed_at = db.total_changes
            db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()

    def _queue(
        self, work: Callable[[Transaction], T], urgent: bool, only_reads: bool = False
    ) -> asyncio.Future[T]:
        result: asyncio.Future[T] = self._loop.create_future()
        self._waiting.append(_Queued(work, result, urgent, only_reads))
        return result

    def _commit_late_work(self) -> None:
        self._timer = None
        if self._waiting:
            self.run(lambda tx: None)

    def _commit_next(self) -> None:
        if not (self._committing or self._closed):
            self._committing = True
            due, later = self._waiting, []
            if all(each.only_reads for each in due if each.urgent):
                later = [each for each in due if not each.urgent]
                due = [each for each in due if each.urgent]
            group, self._waiting = due[:_MAX_GROUP], due[_MAX_GROUP:] + later
            self._db.post(partial(self._commit_and_deliver, group))

    def _commit_and_deliver(self, group: list[_Queued], db: sqlite3.Connection) -> None:
        committed = self._commit(db, [queued.work for queued in group])
        self._loop.call_soon_threadsafe(self._deliver, group, *committed)

    def _deliver(
        self, group: list[_Queued], outcomes: list[object], events: list[NewEvent]
    ) -> None:
        for event in events:
            self.seq = event.seq
            for listener in self.listeners:
                try:
                    listener(event)
                except Exception:  # A bug in one part must not stop every later commit.
                    log.exception("Event %d was not handled in full.", event.seq)
        for queued, outcome in zip(group, outcomes, strict=True):
            if queued.result.cancelled():
                continue
            if isinstance(outcome, Exception):
                queued.result.set_exception(outcome)
            else:
                queued.result.set_result(outcome)
        self._committing = False
        if any(queued.urgent for queued in self._waiting):
            self._commit_next()

    def _commit(
        self, db: sqlite3.Connection, works: list[Work]
    ) -> tuple[list[object], list[NewEvent]]:
        tx = Transaction(db, str(self._home), self.id, self._settings, self.embargo)
        try:
            with tx.until_the_end:
                self._check_lock()
                changes = db.total_changes
                db.execute("BEGIN")
                outcomes = [_outcome(work, tx) for work in works]
                if db.total_changes != changes:
                    self._check_lock()  # Now no new daemon can read until we have committed.
                db.execute("COMMIT")
        except Exception as error:
            with suppress(sqlite3.Error):
                db.rollback()
            for undo in tx.undo:
                undo()
            if len(works) == 1:
                return [self._explain(error)], []
            # Run each piece of work again by itself, so that only the one at fault fails.
            singles = [self._commit(db, [work]) for work in works]
            return [each[0] for each, _ in singles], [e for _, events in singles for e in events]
        self._secrets_in_log |= tx.deleted_secrets
        if self._secrets_in_log:
            self._secrets_in_log = not _empty_log(db)
        return outcomes, tx.events

    def _explain(self, error: Exception) -> Exception:
        if not isinstance(error, sqlite3.Error | OSError):
            return error
        return errors.explain(self._home, error)


def _empty_log(db: sqlite3.Connection) -> bool:
    """Empty the write-ahead log, where deleted secrets live on. Returns whether it did."""
    with suppress(sqlite3.Error):
        # This is slow, so wait until the last startable job has left the queue.
        if db.execute(
            f"SELECT 1 FROM waiting WHERE {schema.UNBLOCKED} AND {schema.DUE}"
        ).fetchone():
            return False
        (usual,) = db.execute("PRAGMA busy_timeout").fetchone()
        db.execute("PRAGMA busy_timeout = 0")  # Do not wait for another process's read.
        try:
            return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        finally:
            db.execute(f"PRAGMA busy_timeout = {usual}")
    return False


def _outcome(work: Work, tx: Transaction) -> object:
    """A refusal shares its group's commit, unless it leaves a change that must be rolled back."""
    before = tx.db.total_changes, len(tx.undo)
    try:
        return work(tx)
    except SvaError as refusal:
        if (tx.db.total_changes, len(tx.undo)) != before:
            raise
        return refusal
