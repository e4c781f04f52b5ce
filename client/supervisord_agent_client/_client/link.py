"""A client's link to the daemon, maintained by one background thread.

A caller on any thread or event loop sends a request, gets a `Pending`, and waits for it. The thread
matches replies to requests, reconnects (starting a daemon if allowed), and resends unanswered
requests, which the protocol makes safe. The daemon sends heartbeats while it holds a request, so
silence means a failure even during a long wait.

A blocking caller that waits alone reads the sockets itself, which saves waking a second thread.
"""

import itertools
import os
import select
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import Any, TypeVar

import msgspec

from ..protocol import wire
from ..protocol.errors import BY_CODE, Invalid, SvaError, Unavailable
from ..protocol.records import Endpoints
from .bell import Bell
from .connection import Channel, Connection
from .origin import Origin

LOCAL_TIMEOUT = 10.0
REMOTE_TIMEOUT = 30.0
TICK = 1.0

_RECONNECT_INTERVAL = 0.05
# Whoever stopped the daemon gets this long to restart it, before a waiting client starts one.
_RESTART_GRACE = 1.0
_FLUSH_TIMEOUT = 2.0
# Two clients in different sandboxes could otherwise replace each other's daemons for ever.
_MAX_REPLACEMENTS = 5
# A slow reader loses the oldest broadcasts, and gets them back by replay.
_FEED_LENGTH = 256
_CLOSED = "This client is closed. Make a new one."

_decode_reply = msgspec.json.Decoder(wire.Reply).decode


class Pending:
    """What a caller waits for: the reply to a request, or a signal that a feed has messages."""

    def __init__(self, number: int, since: float, link: "Link | None" = None) -> None:
        self._link = link
        self.number = number
        self.since = since
        self.request: wire.Request[wire.Op[Any]] | None = None
        self.deadline: float | None = None
        self.awaited = True
        self.outcome: msgspec.Raw | SvaError | None = None
        self._wake: Callable[[], object] | None = None

    def when_settled(self, wake: Callable[[], object]) -> None:
        """`wake` may run on any thread, and runs twice if this call races with `settle`."""
        self._wake = wake
        if self.outcome is not None:
            wake()
        elif self._link is not None:
            self._link.leave_reading_to_thread()

    def wait(self) -> None:
        """Block until it is settled."""
        if self._link is not None:
            self._link.read_while_alone(self)
        if self.outcome is None:
            settled: SimpleQueue[None] = SimpleQueue()  # It wakes faster than an Event.
            self.when_settled(lambda: settled.put(None))
            settled.get()

    def settle(self, outcome: msgspec.Raw | SvaError) -> None:
        self.outcome = outcome
        if self._wake is not None:
            self._wake()

    def result(self) -> msgspec.Raw:
        assert self.outcome is not None
        if isinstance(self.outcome, SvaError):
            raise self.outcome
        return self.outcome


T = TypeVar("T")

Steps = Generator[Pending, None, T]
"""A call written as a generator: it yields each `Pending` to wait for, and returns a `T`."""


class Feed:
    """One subscriber's unread broadcasts."""

    def __init__(self) -> None:
        self.messages: deque[bytes] = deque(maxlen=_FEED_LENGTH)
        self.reader: Pending | None = None


class Link(ABC):
    def __init__(self, autostart: bool, timeout: float) -> None:
        self._pid = os.getpid()
        self._autostart = autostart
        self._timeout = timeout
        # Guards the fields below and the sockets. Reentrant: garbage collection can close a stream.
        self._lock = threading.RLock()
        self._numbers = itertools.count(1)
        self._pending: dict[int, Pending] = {}
        self._feeds: list[Feed] = []
        self._connection: Channel | None = None
        # Skips the time that this process is frozen or stopped, which must not cause a time-out.
        self._clock = 0.0
        self._last_heard = 0.0
        self._autostart_from = 0.0
        self._replacing = False
        self._replacements = 0
        self._close_deadline: float | None = None
        self._dormant = True
        self._thread_reads = True
        self._caller_reads = False
        self._threads_bell, self._callers_bell = Bell(), Bell()
        self._thread = threading.Thread(target=self._run_thread, name="sva-client", daemon=True)
        self._thread.start()

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy. Threads and ZeroMQ do not survive a fork."""
        return self._pid != os.getpid()

    def send(
        self, owner: str, op: wire.Op[Any], wait: float | None = 0, *, awaited: bool = True
    ) -> Pending:
        """Send a request. The link does not reconnect for a request that is not `awaited`."""
        request = wire.Request(wire.VERSION, next(self._numbers), op, owner, wait)
        frame = _encode(request)
        with self._lock:
            pending = self._expect(request.id)
            pending.request, pending.awaited = request, awaited
            pending.deadline = time.monotonic() + wait if wait else None
            self._transmit(frame)
        return pending

    def outcome(self, pending: Pending, result_type: type[T]) -> Steps[T]:
        try:
            yield pending
        except BaseException:
            self.abandon(pending)
            raise
        return msgspec.json.decode(pending.result(), type=result_type)

    @abstractmethod
    def daemon_listens(self) -> Steps[bool]:
        """Never starts a daemon."""

    def origin(self) -> Steps[Origin | None]:
        """What a job inherits from a remote login. `None` if jobs inherit from this process."""
        yield from ()
        return None

    def abandon(self, pending: Pending) -> None:
        """Stop expecting an answer, and let the daemon stop working on it."""
        with self._lock:
            if self._pending.pop(pending.number, None) and pending.request:
                abandon = wire.Abandon(pending.number)
                self._transmit(_encode(wire.Request(wire.VERSION, next(self._numbers), abandon)))

    def subscribe(self) -> Feed:
        feed = Feed()
        with self._lock:
            self._feeds.append(feed)
            self._wake_thread()
        return feed

    def unsubscribe(self, feed: Feed) -> None:
        if self.inherited:
            return
        with self._lock:
            self._feeds.remove(feed)
            if feed.reader is not None:
                self.abandon(feed.reader)
            self._wake_thread()

    def expect_broadcast(self, feed: Feed) -> Pending:
        if self.inherited:
            raise Unavailable("This stream was opened before a fork. Call events() again.")
        with self._lock:
            feed.reader = self._expect(next(self._numbers))
            self._wake_reader(feed)
            return feed.reader

    def close(self) -> None:
        """Fail the calls in progress, deliver the requests that nobody awaits, and hang up."""
        if self.inherited:
            return
        with self._lock:
            if self._close_deadline is None:
                self._fail_awaited(_CLOSED)
                if self._pending:  # Unhurried acks. Any commit saves them, so ask for one.
                    self.send("default", wire.Ack([]), awaited=False)
                self._close_deadline = time.monotonic() + _FLUSH_TIMEOUT
                self._thread_reads = True
                self._wake_thread()
        if threading.current_thread() is not self._thread:
            self._thread.join(2 * _FLUSH_TIMEOUT)

    def read_while_alone(self, pending: Pending) -> None:
        """Return once `pending` is settled, or as soon as anyone else waits too."""
        with self._lock:
            if self._caller_reads or self._close_deadline or self._awaited() != [pending]:
                return
            self._thread_reads, self._caller_reads = False, True
        try:
            while poller := self._read_as_caller(pending):
                if (self._callers_bell.descriptor, select.POLLIN) in poller.poll():
                    with self._lock:
                        self._callers_bell.silence()
        finally:
            self._caller_reads = False

    def _read_as_caller(self, pending: Pending) -> "select.poll | None":
        """Returns what to wait on, if this caller is to go on reading."""
        with self._lock:
            sockets: set[int] = set()
            if (connection := self._connection) is not None:
                sockets = {*connection.descriptors} - {*connection.hang_up_descriptors}
            if connection is not None and sockets and not self._thread_reads:
                try:
                    self._deliver(connection)
                except BaseException:  # A signal's handler raised, and a message may be half read.
                    self._disconnect()
                    self._wake_thread()
                    raise
            if pending.outcome is not None or self._thread_reads:
                return None
            return _poller(self._callers_bell.descriptor, *sockets)

    def leave_reading_to_thread(self) -> None:
        with self._lock:
            if not self._thread_reads:
                self._thread_reads = True
                self._wake_thread()

    def _expect(self, number: int) -> Pending:
        if self._close_deadline is not None:
            raise Unavailable(_CLOSED)
        pending = self._pending[number] = Pending(number, self._clock, self)
        if self._dormant or self._connection is None:
            self._wake_thread()
        return pending

    def _transmit(self, frame: bytes) -> None:
        if self._connection is not None:
            self._connection.send(frame)
            # Sending may have consumed the event that a reader is waiting for.
            if (self._thread_reads or self._caller_reads) and self._connection.has_reply():
                self._wake_thread()

    def _wake_thread(self) -> None:
        self._threads_bell.ring()

    def _wake_caller(self) -> None:
        if self._caller_reads:
            self._callers_bell.ring()

    # The rest runs on the link's own thread.

    @abstractmethod
    def _maintain_connection(self) -> None:
        """Connect if a call needs a connection, or check the connection if that is due."""

    @abstractmethod
    def _explain_silence(self) -> str: ...

    def _run_thread(self) -> None:
        while not self._finished():
            try:
                self._sleep()
                self._maintain_connection()
                self._exchange()
            except SvaError as error:
                self._give_up(str(error))
            except Exception as error:  # If this thread died, every call would hang.
                self._give_up(f"Cannot reach the daemon: {error!r}. Try again.")
        self._hang_up()
        with self._lock:
            self._threads_bell.close()
            self._callers_bell.close()

    def _finished(self) -> bool:
        if self._close_deadline is None:
            return False
        return not (self._pending and self._connection) or time.monotonic() > self._close_deadline

    def _awaited(self) -> list[Pending]:
        with self._lock:
            return [pending for pending in list(self._pending.values()) if pending.awaited]

    def _sleep(self) -> None:
        """Sleep until there may be work."""
        watched = [self._threads_bell.descriptor]
        limit: float | None = TICK
        with self._lock:
            self._wake_caller()  # Its call may be settled, or the sockets may have changed.
            if self._connection is None:
                limit = _RECONNECT_INTERVAL if self._awaited() else None
            else:
                watched += self._connection.hang_up_descriptors
                # Keep ticking briefly after the last reply, so the next call need not wake us.
                if not self._pending and self._clock > self._last_heard + TICK:
                    limit = None
                if self._thread_reads or limit is None:
                    watched += self._connection.descriptors
            self._dormant = limit is None
        fell_asleep = time.monotonic()
        ready = _poller(*watched).poll(None if limit is None else limit * 1000)
        if limit is not None:
            self._clock += min(time.monotonic() - fell_asleep, limit)
        if (self._threads_bell.descriptor, select.POLLIN) in ready:
            self._threads_bell.silence()  # No lock is needed, since this thread closes it.

    def _may_start(self) -> bool:
        return self._autostart and time.monotonic() >= self._autostart_from

    def _connect(self, endpoints: Endpoints) -> None:
        self._attach(Connection(endpoints))

    def _attach(self, connection: Channel) -> None:
        with self._lock:
            self._connection = connection
            for pending in list(self._pending.values()):
                if pending.request is not None:
                    if pending.deadline is not None:
                        # Keep wait above 0, or the daemon treats this run as start(attend=True).
                        pending.request.wait = max(0.001, pending.deadline - time.monotonic())
                    self._connection.send(_encode(pending.request))

    def _exchange(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._receive(self._connection)
            self._expire()

    def _receive(self, connection: Channel) -> None:
        # Check this first, so that we still read every reply that came before the hang-up.
        hung_up = connection.hung_up()
        connection.set_subscribed(bool(self._feeds))
        self._deliver(connection)
        if hung_up:
            if self._awaited():
                self._autostart_from = 0 if self._replacing else time.monotonic() + _RESTART_GRACE
            self._disconnect()

    def _deliver(self, connection: Channel) -> None:
        """A caller that waits alone runs this too."""
        # Read everything before waking callers, who would only wait for this thread's GIL.
        replies, broadcasts = connection.replies(), connection.broadcasts()
        if replies or broadcasts:
            self._last_heard = self._clock
        for reply in map(_decode_reply, replies):
            if reply.replace:
                self._replace_daemon()
            elif reply.id is None or self._replacing:  # The next daemon gets the requests again.
                continue
            elif pending := self._pending.pop(reply.id, None):
                self._replacements = 0
                pending.settle(reply.result if reply.error is None else _to_error(reply.error))
        if broadcasts:
            for feed in list(self._feeds):
                feed.messages += broadcasts
                self._wake_reader(feed)

    def _replace_daemon(self) -> None:
        """Stop this daemon. We start the next at once, while other clients wait out the grace."""
        may_replace = self._autostart and self._replacements < _MAX_REPLACEMENTS
        if may_replace and self._awaited() and not self._replacing:
            self._replacing = True
            self._replacements += 1
            shutdown = wire.Request(wire.VERSION, next(self._numbers), wire.Shutdown())
            self._transmit(_encode(shutdown))

    def _wake_reader(self, feed: Feed) -> None:
        if feed.messages and feed.reader and self._pending.pop(feed.reader.number, None):
            feed.reader.settle(msgspec.Raw())

    def _expire(self) -> None:
        cutoff = self._clock - self._timeout
        if self._last_heard > cutoff:
            return
        for pending in self._awaited():
            if pending.since <= cutoff:
                self.abandon(pending)
                pending.settle(Unavailable(self._explain_silence()))

    def _give_up(self, message: str) -> None:
        self._hang_up()
        with self._lock:
            self._fail_awaited(message)

    def _fail_awaited(self, message: str) -> None:
        for pending in self._awaited():
            self.abandon(pending)
            pending.settle(Unavailable(message))
        self._wake_caller()

    def _hang_up(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        self._replacing = False
        if connection is not None:
            connection.close()


def _poller(*descriptors: int) -> "select.poll":
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return poller


def _encode(request: wire.Request[wire.Op[Any]]) -> bytes:
    try:
        frame = msgspec.json.encode(request)
    except (TypeError, ValueError, OverflowError) as error:
        raise Invalid(f"An argument cannot be sent: {error}. Pass plain UTF-8 text.") from None
    if len(frame) > wire.MAX_FRAME:
        raise Invalid(
            f"The request is {len(frame):,} bytes, over the limit of {wire.MAX_FRAME >> 20} MiB "
            f"(a command may be {wire.MAX_COMMAND >> 20} MiB). Put large data in a file."
        )
    return frame


def _to_error(failure: wire.Failure) -> SvaError:
    error = BY_CODE.get(failure.code, SvaError)(failure.message, failure.job_id, failure.key)
    error.code = failure.code
    return error
