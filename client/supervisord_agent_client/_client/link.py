"""A client's link to the daemon, maintained by one background thread.

A caller on any thread or event loop sends a request, gets a `Pending`, and waits for it. The thread
matches replies to requests, reconnects (starting a daemon if allowed), and resends unanswered
requests, which the protocol makes safe. The daemon sends heartbeats while it holds a request, so
silence means a failure even during a long wait.
"""

import itertools
import os
import select
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar, cast

import msgspec

from ..protocol import wire
from ..protocol.errors import BY_CODE, Invalid, SvaError, Unavailable
from .connection import Channel
from .origin import Origin

if TYPE_CHECKING:
    from .file_access import Step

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
    """What a caller waits for: a reply, the next broadcast, or work on another thread."""

    def __init__(self, number: int = 0, since: float = 0.0) -> None:
        self.number = number
        self.since = since
        self.request: wire.Request[wire.Op[Any]] | None = None
        self.deadline: float | None = None
        self.awaited = True
        self.is_call = True
        """False if no caller has asked for it just now, so that it is no reason to wake a box."""
        self.may_have_arrived = False
        self.is_settled = False
        self._wake: Callable[[], object] = lambda: None

    def when_settled(self, wake: Callable[[], object]) -> None:
        """`wake` may run on any thread, and runs twice if this call races with `settle`."""
        self._wake = wake
        if self.is_settled:
            wake()

    def wait(self) -> None:
        settled: SimpleQueue[None] = SimpleQueue()  # It wakes faster than an Event.
        self.when_settled(lambda: settled.put(None))
        settled.get()

    def settle(self, value_or_error: object) -> None:
        self._outcome, self.is_settled = value_or_error, True
        self._wake()

    def result(self) -> Any:
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


T = TypeVar("T")

Steps = Generator[Pending, None, T]
"""A call written as a generator: it yields each `Pending` to wait for, and returns a `T`."""


def in_thread(blocking: Callable[..., T], *arguments: object) -> Steps[T]:
    """Run a blocking function on another thread, because the caller may be an event loop."""
    done = Pending()

    def run() -> None:
        try:
            done.settle(blocking(*arguments))
        except Exception as error:
            done.settle(error)

    threading.Thread(target=run).start()
    yield done
    return cast(T, done.result())


class Waking(Protocol):
    """What a link tells the `Waker` of a client that has `wake=`."""

    error: BaseException | None

    def before_request(self) -> None: ...

    def before_close(self) -> None: ...

    def note_request(self, pending: Pending, op: wire.Op[Any], wait: float | None) -> None: ...

    def check_for_hold(self, starts: bool = False) -> None: ...

    def note_outage(self) -> None: ...

    def note_end_of_outage(self, has_answered: bool) -> None: ...


class Link(ABC):
    def __init__(self, autostart: bool, timeout: float) -> None:
        self._pid = os.getpid()
        self.waker: Waking | None = None
        self._autostart = autostart
        self._timeout = timeout
        self._wake_after = max(2 * wire.HEARTBEAT_INTERVAL, min(timeout, REMOTE_TIMEOUT) / 5)
        # Guards the fields below and the sockets. Reentrant: garbage collection can close a stream.
        self.lock = threading.RLock()
        self._numbers = itertools.count(1)
        self._pending: dict[int, Pending] = {}
        self._feeds: dict[int, deque[bytes]] = {}
        self._feed_readers: list[int] = []
        self._connection: Channel | None = None
        self._takes_requests = False
        # Skips the time that this process is frozen or stopped, which must not cause a time-out.
        self._clock = 0.0
        self._last_heard = 0.0
        self._patient_since = 0.0
        self._autostart_from = 0.0
        self._replacing = False
        self._replacements = 0
        self._close_deadline: float | None = None
        self._dormant = True
        self._bell_rung, self._bell = os.pipe()  # It interrupts the thread's sleep.
        os.set_blocking(self._bell, False)
        self._has_ended = False
        self._thread = threading.Thread(target=self._run_thread, name="sva-client", daemon=True)
        self._thread.start()

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy. Threads and ZeroMQ do not survive a fork."""
        return self._pid != os.getpid()

    @property
    def is_closed(self) -> bool:
        return self._close_deadline is not None

    @property
    def awaits_the_daemon(self) -> bool:
        return any(pending.request for pending in self._awaited())

    @property
    def longest_wake_up(self) -> float:
        """Patience begins anew when a wake-up starts, and when it ends."""
        return self._wake_after + 2 * self._timeout if self.waker else 0

    @property
    def was_heard_lately(self) -> bool:
        return self._clock - self._last_heard < self._wake_after

    def send(
        self, owner: str, op: wire.Op[Any], wait: float | None = 0, *, awaited: bool = True
    ) -> Pending:
        """Send a request. The link does not reconnect for a request that is not `awaited`."""
        request = wire.Request(wire.VERSION, next(self._numbers), op, owner, wait)
        frame = _encode(request)
        with self.lock:
            if self.waker is not None and awaited:
                self.waker.before_request()
            pending = self._expect(request.id)
            pending.request, pending.awaited = request, awaited
            pending.deadline = time.monotonic() + wait if wait else None
            pending.may_have_arrived = self._transmit(frame)
            if self.waker is not None and awaited:
                self.waker.note_request(pending, op, wait)
        return pending

    def send_aside(self, op: wire.Op[Any]) -> Pending:
        """Send a request that the client itself needs, and that no caller has made."""
        with self.lock:
            pending = self.send("default", op)
            pending.is_call = False
        return pending

    @abstractmethod
    def use_file(self, step: "Step", *, awaited: bool = True) -> Pending:
        """Steps are carried out in order, and need no daemon. The result is an `Outcome`."""

    def expects(self, pending: Pending) -> bool:
        return pending.number in self._pending

    def renew_patience(self) -> None:
        self._patient_since = self._clock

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
        if not self.inherited:
            with self.lock:
                if self._pending.pop(pending.number, None) and pending.request:
                    self._tell(wire.Abandon(pending.number))

    @contextmanager
    def subscribed(self) -> Iterator[deque[bytes]]:
        """A feed, in which the broadcasts gather."""
        feed = deque[bytes](maxlen=_FEED_LENGTH)
        with self.lock:
            self._feeds[id(feed)] = feed
            self._wake_thread()
        try:
            yield feed
        finally:
            if not self.inherited:
                with self.lock:
                    del self._feeds[id(feed)]
                    self._wake_thread()

    def next_broadcast(self, feed: deque[bytes]) -> Steps[bytes]:
        if self.inherited:
            raise Unavailable("This stream was opened before a fork. Call events() again.")
        with self.lock:
            if feed:
                return feed.popleft()
            arrival = self._expect(next(self._numbers))
            arrival.is_call = False
            self._feed_readers.append(arrival.number)
            self._wake_thread()
        yield from self.outcome(arrival, type(None))
        return feed.popleft()

    def close(self, *, wait: bool = True) -> None:
        """Fail the calls in progress, deliver the requests that nobody awaits, and hang up."""
        if self.inherited:
            return
        if wait and self.waker is not None and not self.is_closed:
            self.waker.before_close()
        with self.lock:
            if self._close_deadline is None:
                self._fail(self._awaited(), Unavailable(_CLOSED))
                # Any commit saves the unhurried acks, so ask for one.
                if any(each.request for each in self._pending.values()):
                    self.send("default", wire.Ack([]), awaited=False)
                self._close_deadline = time.monotonic() + _FLUSH_TIMEOUT
                self._wake_thread()
        if wait and threading.current_thread() is not self._thread:
            self._thread.join(2 * _FLUSH_TIMEOUT)

    def _require_open(self) -> None:
        if self.is_closed:
            raise _error_for(Pending(), Unavailable(_CLOSED))

    def _expect(self, number: int) -> Pending:
        self._require_open()
        pending = self._pending[number] = Pending(number, self._clock)
        if self._dormant or self._connection is None:
            self._wake_thread()
        return pending

    def _tell(self, op: wire.Op[Any]) -> None:
        """This request is meant for this daemon alone, so it is never sent again."""
        self._transmit(_encode(wire.Request(wire.VERSION, next(self._numbers), op)))

    def _transmit(self, frame: bytes) -> bool:
        """Returns whether it was sent."""
        if self._connection is None or not self._takes_requests:
            return False
        self._connection.send(frame)
        if self._connection.has_reply():  # Sending may have consumed the socket's event.
            self._wake_thread()
        return True

    def _wake_thread(self) -> None:
        with self.lock, suppress(BlockingIOError):  # The pipe is full, so it rings already.
            if not self._has_ended:  # The descriptor may have been closed and reused.
                os.write(self._bell, b"\0")

    # The rest runs on the link's own thread.

    @abstractmethod
    def _maintain_connection(self) -> None:
        """Connect if a call needs a connection, or check the connection if that is due."""

    @abstractmethod
    def _explain_silence(self) -> str: ...

    @abstractmethod
    def state_of_box(self) -> Literal["absent", "silent"] | None:
        """Why nothing has been heard."""

    def _is_surely_away(self) -> bool:
        return False

    def _run_thread(self) -> None:
        while not self._finished():
            try:
                self._sleep()
                self._maintain_connection()
                with self.lock:
                    if self._connection is not None:
                        self._receive(self._connection)
                    self._expire()
            except SvaError as error:
                self._give_up(error)
            except Exception as error:  # If this thread died, every call would hang.
                self._give_up(Unavailable(f"Cannot reach the daemon: {error!r}. Try again."))
        self._hang_up()
        with self.lock:
            self._has_ended = True
            os.close(self._bell)
            os.close(self._bell_rung)

    def _finished(self) -> bool:
        if self._close_deadline is None:
            return False
        return not (self._pending and self._connection) or time.monotonic() > self._close_deadline

    def _awaited(self) -> list[Pending]:
        with self.lock:
            return [pending for pending in list(self._pending.values()) if pending.awaited]

    def _calls(self) -> list[Pending]:
        return [pending for pending in self._awaited() if pending.is_call]

    def _sleep(self) -> None:
        """Sleep until there may be work."""
        poller, limit = select.poll(), TICK
        poller.register(self._bell_rung, select.POLLIN)
        with self.lock:
            if self._connection is None:
                self._dormant, limit = not self._awaited(), _RECONNECT_INTERVAL
            else:
                # Keep ticking briefly after the last reply, so the next call need not wake us.
                self._dormant = not self._pending and self._clock > self._last_heard + TICK
                for descriptor in self._connection.descriptors:
                    poller.register(descriptor, select.POLLIN)
        fell_asleep = time.monotonic()
        ready = poller.poll(None if self._dormant else limit * 1000)
        if not self._dormant:
            self._clock += min(time.monotonic() - fell_asleep, limit)
        if (self._bell_rung, select.POLLIN) in ready:
            os.read(self._bell_rung, 1 << 16)

    def _may_start(self) -> bool:
        return self._autostart and time.monotonic() >= self._autostart_from

    def _attach(self, connection: Channel) -> None:
        with self.lock:
            self._connection, self._takes_requests = connection, True
            # Files go first, because a request that finds no daemon ends the session.
            for pending in sorted(self._pending.values(), key=lambda each: bool(each.request)):
                self._resend(pending)

    def _resend(self, pending: Pending) -> None:
        if pending.request is not None:
            if pending.deadline is not None:
                # Keep wait above 0, or the daemon treats this run as start(attend=True).
                pending.request.wait = max(0.001, pending.deadline - time.monotonic())
            pending.may_have_arrived |= self._transmit(_encode(pending.request))

    def _note_answer(self) -> None:
        self._last_heard = self._clock
        if self.waker is not None:
            self.waker.note_end_of_outage(has_answered=True)

    def _receive(self, connection: Channel) -> None:
        connection.set_subscribed(self._takes_requests and bool(self._feeds))
        # Read everything before waking callers, who would only wait for this thread's GIL.
        replies, broadcasts, hung_up = connection.take_arrivals()
        if replies or broadcasts:
            self._note_answer()
        for reply in map(_decode_reply, replies):
            if reply.replace:
                self._replace_daemon()
            elif reply.id is None or self._replacing:  # The next daemon gets the requests again.
                continue
            elif pending := self._pending.pop(reply.id, None):
                self._replacements = 0
                pending.settle(_to_error(reply.error) if reply.error else reply.result)
        if broadcasts:
            for feed in list(self._feeds.values()):
                feed += broadcasts
            while self._feed_readers:
                if pending := self._pending.pop(self._feed_readers.pop(), None):
                    pending.settle(b"null")
        if hung_up:
            if self._awaited():
                self._autostart_from = 0 if self._replacing else time.monotonic() + _RESTART_GRACE
            self._disconnect()

    def _replace_daemon(self) -> None:
        """Stop this daemon. We start the next at once, while other clients wait out the grace."""
        may_replace = self._autostart and self._replacements < _MAX_REPLACEMENTS
        if may_replace and self._awaited() and not self._replacing:
            self._replacing = True
            self._replacements += 1
            self._tell(wire.Shutdown())

    def _expire(self) -> None:
        if self.waker is not None:
            if self._needs_waking():
                self.waker.note_outage()
            elif self._calls():
                self.waker.check_for_hold()
        cutoff = self._clock - self._timeout
        if max(self._last_heard, self._patient_since) > cutoff:
            return
        if overdue := [pending for pending in self._awaited() if pending.since <= cutoff]:
            error = Unavailable(self._explain_silence())
            error.box = self.state_of_box()
            if self.waker is not None and (cause := self.waker.error):
                error.args, error.__cause__ = (f"{error} Waking it raised {cause!r}.",), cause
            self._fail(overdue, error)
            if self.waker is not None and not self._calls():
                self.waker.note_end_of_outage(has_answered=False)

    def _needs_waking(self) -> bool:
        began = min((each.since for each in self._calls()), default=None)
        if began is None:
            return False
        is_silent = self._clock - max(began, self._last_heard) >= self._wake_after
        return self._is_surely_away() or (is_silent and self.state_of_box() is not None)

    def _give_up(self, error: SvaError) -> None:
        self._hang_up()
        with self.lock:
            self._fail(self._awaited(), error)

    def _fail(self, calls: list[Pending], cause: SvaError) -> None:
        for pending in calls:
            self.abandon(pending)
            pending.settle(_error_for(pending, cause))

    def _hang_up(self) -> None:
        with self.lock:
            self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        self._replacing = self._takes_requests = False
        if connection is not None:
            connection.close()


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


def _error_for(pending: Pending, cause: SvaError) -> Unavailable:
    """Each call gets an error of its own, which it may add to."""
    error = Unavailable(str(cause))
    error.box = cause.box if isinstance(cause, Unavailable) else None
    error.may_have_arrived, error.__cause__ = pending.may_have_arrived, cause.__cause__
    return error


def _to_error(failure: wire.Failure) -> SvaError:
    error = BY_CODE.get(failure.code, SvaError)(failure.message, failure.job_id, failure.key)
    error.code = failure.code
    return error
