"""Waking a paused box for a call, and ending the hold under which it was paused."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

import msgspec

from ..protocol import wire
from ..protocol.errors import SvaError
from ..protocol.records import Idle
from .callbacks import Callbacks
from .link import Link, Pending

# Whoever takes a hold gets this long to pause the box. To end the hold sooner could start a job
# that the pause then catches.
_TIME_TO_PAUSE = 5.0
_AFTER_AN_ERROR = 2.0
# The box may have been paused again, or its pause may not have been complete.
_AFTER_NO_EFFECT = 10.0
# After this long, a hold may be somebody's newer one.
_RELEASE_STAYS_DUE = 30.0
_STARTS = ("start", "restart", "tool_shell", "tool_recover")


class Waker:
    """It calls `wake` once however many calls wait, and again only if that has not helped.

    A box has one hold, and a runner that was restarted cannot know that it took it. So this ends
    any hold that is older than the wake-up.
    """

    def __init__(self, link: Link, wake: Callable[[], object], callbacks: Callbacks) -> None:
        self.error: BaseException | None = None
        self._link, self._wake, self._callbacks = link, wake, callbacks
        self._attempt: Future[object] | None = None
        self._next_attempt = 0.0
        self._has_renewed = False
        """Only an outage's first wake-up renews patience, or a call could wait for ever."""
        self._hold: Pending | None = None
        """This client's latest request for a hold."""
        self._held_at = self._next_check = 0.0
        self._owes_a_check = False
        self._releasing: Pending | None = None
        self._release_due_until = 0.0
        """Ending a hold takes a daemon, so a call for a file leaves that to the next request."""
        self._no_job_is_held = threading.Event()
        self._no_job_is_held.set()
        self._turns = 0
        """It counts holds and wake-ups, each of which makes an earlier check out of date."""

    def before_request(self) -> None:
        is_due = time.monotonic() < self._release_due_until
        self._release_due_until = 0
        if is_due:
            self._release()

    def before_close(self) -> None:
        """Wait for a hold to be released, or a job that was just started could stay queued."""
        self._no_job_is_held.wait(2 * _TIME_TO_PAUSE)

    def note_request(self, pending: Pending, op: wire.Op[object], wait: float | None) -> None:
        starts = op.__struct_config__.tag in _STARTS
        if isinstance(op, wire.GetIdle):
            if op.hold:
                self._no_job_is_held.set()  # Whatever this hold keeps queued is meant to wait.
                self._hold, self._next_check, self._owes_a_check = pending, 0, False
                self._held_at, self._turns = time.monotonic(), self._turns + 1
        elif starts or wait != 0:
            self._owes_a_check = True
            self.check_for_hold(starts)

    def check_for_hold(self, starts: bool = False) -> None:
        """A box can answer and still be held: its provider woke it, or the pause never came.

        Checks are spaced out, so the link also calls this while a call waits.
        """
        if self._releasing and self._link.expects(self._releasing):
            return  # The check could overtake the release.
        if self._owes_a_check and (now := time.monotonic()) >= self._next_check:
            self._owes_a_check, self._next_check = False, now + _TIME_TO_PAUSE
            if starts:
                self._no_job_is_held.clear()
            check, turn = self._link.send_aside(wire.GetIdle()), self._turns
            check.when_settled(lambda: self._plan_release(check, starts, turn))

    def note_outage(self) -> None:
        with self._link.lock:
            is_waking = self._attempt is not None and not self._attempt.done()
            if is_waking or time.monotonic() < self._next_attempt:
                return
            if not self._next_attempt:
                self._link.renew_patience()
            hold = self._hold
            is_earlier = hold is None or not self._link.expects(hold)
            self._next_attempt, self._turns = time.monotonic(), self._turns + 1
            self._attempt = attempt = self._callbacks.start(self._wake)
            attempt.add_done_callback(lambda _: self._finish(attempt, hold, is_earlier))

    def note_end_of_outage(self, has_answered: bool) -> None:
        self._next_attempt, self._has_renewed, self.error = 0, False, None
        if not has_answered and self._attempt and not self._attempt.done():
            self._attempt = None  # It hangs, and the next call must not wait for it.

    def _finish(self, attempt: Future[object], hold: Pending | None, is_earlier: bool) -> None:
        with suppress(SvaError), self._link.lock:  # The client may be closed.
            if attempt is not self._attempt:
                return
            # An error may only mean that the box was not paused, so the calls go on waiting.
            error = attempt.exception()
            if self._next_attempt:  # The box has not answered meanwhile.
                pause = _AFTER_NO_EFFECT if error is None else _AFTER_AN_ERROR
                self._next_attempt = time.monotonic() + pause
            if error is None and not self._has_renewed:
                self._has_renewed = True
                self._link.renew_patience()
            self.error, self._turns = error, self._turns + 1
            if is_earlier and hold is self._hold:  # A newer hold is for the next pause.
                if self._link.awaits_the_daemon or not self._no_job_is_held.is_set():
                    self._release()
                else:
                    self._release_due_until = time.monotonic() + _RELEASE_STAYS_DUE

    def _release(self) -> None:
        self._releasing = self._link.send_aside(wire.Release())
        self._releasing.when_settled(self._no_job_is_held.set)

    def _plan_release(self, check: Pending, starts: bool, turn: int) -> None:
        def wake_unless_overtaken() -> None:
            with self._link.lock:
                if turn == self._turns and not self._link.is_closed:
                    self.note_outage()

        if (idle := _answer_to(check)) and idle.held_until and (starts or idle.queued):
            if turn == self._turns:
                self._no_job_is_held.clear()
            own = _answer_to(self._hold)
            is_own = own is not None and own.held_until == idle.held_until
            age = time.monotonic() - self._held_at if is_own else 0
            timer = threading.Timer(_TIME_TO_PAUSE - age, wake_unless_overtaken)
            timer.daemon = True
            timer.start()
        else:
            self._no_job_is_held.set()


def _answer_to(request: Pending | None) -> Idle | None:
    with suppress(SvaError):
        if request is not None and request.is_settled:
            return msgspec.json.decode(request.result(), type=Idle)
    return None
