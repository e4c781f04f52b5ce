"""A link to the daemon of another machine, over one ssh login after another."""

import os
import select
import subprocess
import time
from collections.abc import Sequence
from contextlib import closing

import msgspec

from .. import wire
from .._transport.link import REMOTE_TIMEOUT, Link, Pending, Steps
from .._transport.origin import Origin
from ..errors import Unavailable
from ..home import Home, StrPath
from ..records import Endpoints
from .failures import LinkDown
from .login import Login, Look, Ran, Run, Sight, check_host

_BACKOFFS = (0.1, 0.25, 0.5, 1.0, 2.0, 3.0)
_FIRST_LOGIN_TRIES = 4


class RemoteLink(Link):
    def __init__(self, host: str, home: StrPath | None, autostart: bool, patience: float) -> None:
        check_host(host)
        if home is not None:
            Home(home)  # Refuses what is no path on any machine.
        self._host = host
        self._home = None if home is None else os.fspath(home)
        # A daemon that holds a request is heard every second. After this much silence the login
        # is asked for a sign of life, and has as long again to give one.
        self._quiet_limit = max(2 * wire.HEARTBEAT_INTERVAL, patience / 10)
        self._login: Login | None = None
        self._lookers: list[Pending] = []
        self._last_look = 0.0
        self._place = f"on {host}"
        self._ever_logged_in = False
        self._may_borrow = True
        self._failures = 0
        self._trouble: str | None = None
        self._retry_at = 0.0
        super().__init__(autostart, patience)

    def daemon_listens(self) -> Steps[bool]:
        return (yield from self._look()).listens

    def origin(self) -> Steps[Origin]:
        if self._connection is None:  # The login may have ended too, and its ssh agent with it.
            yield from self._look()
        while (login := self._login) is None or login.origin is None:
            yield from self._look()
        return login.origin

    def _look(self) -> Steps[Sight]:
        """Log in, and see whether a daemon listens without starting one."""
        with self._lock:
            pending = self._expect(next(self._numbers))
            self._lookers.append(pending)
            self._ring()
        return (yield from self.outcome(pending, Sight))

    def _tend(self) -> None:
        quiet = self._clock - max(self._last_heard, self._last_look) > self._quiet_limit
        due = self._lookers or self._connection is None or quiet
        if not (due and self._awaited()) or self._clock < self._retry_at:
            return
        try:
            self._visit(self._login or self._log_in())
        except LinkDown as error:
            self._recover_from(error)

    def _log_in(self) -> Login:
        self._trouble = self._trouble or f"The login hangs. Check that `ssh {self._host}` works."
        login = self._login = Login(self._host, self._patience, self._readable)
        login.open(self._may_borrow)
        self._ever_logged_in = True
        return login

    def _visit(self, login: Login) -> None:
        with self._lock:
            lookers = list(self._lookers)  # One who comes later needs a later look.
        sight = login.ask(Look(self._home), Sight, self._quiet_limit)
        self._place = f"in {sight.home} on {self._host}"
        self._last_look, self._trouble = self._clock, None
        with self._lock:
            del self._lookers[: len(lookers)]
            for looker in lookers:
                if self._pending.pop(looker.number, None):
                    looker.settle(msgspec.Raw(msgspec.json.encode(sight)))
            if self._lookers:
                self._ring()  # Their own ring was used up while we waited.
            needed = any(pending not in self._lookers for pending in self._awaited())
        if needed and self._connection is None:
            self._reach_daemon(login, sight)
        self._failures = 0

    def _reach_daemon(self, login: Login, sight: Sight) -> None:
        if not sight.listens and self._may_start():
            sight = login.ask(Look(self._home, start=True), Sight, self._patience)
        for _ in range(2):  # Once could be a daemon that has just stopped.
            if not sight.listens:
                return
            control, events = sight.endpoints.control, sight.endpoints.events
            if login.passes(control, self._quiet_limit):
                self._connect(Endpoints(login.forward(control), login.forward(events)))
                return
            sight = login.ask(Look(self._home), Sight, self._quiet_limit)
        if sight.listens:
            raise Unavailable(
                f"{self._host} refuses to forward the daemon's sockets. Its sshd must have "
                "AllowStreamLocalForwarding and AllowTcpForwarding, and the key must not be "
                "restricted."
            )

    def _recover_from(self, error: LinkDown) -> None:
        self._may_borrow = not (self._login and self._login.borrowed)
        self._hang_up()
        self._trouble = str(error)
        self._failures += 1
        if not (self._ever_logged_in or _worth_another_first_try(error, self._failures)):
            self._failures = 0
            raise error
        self._retry_at = self._clock + min(_backoff(self._failures), self._patience / 10)

    def _readable(self, descriptor: int, limit: float) -> bool:
        """Wait for the login, while replies still reach their callers and calls still expire."""
        deadline = self._clock + limit
        while self._clock < deadline:
            ready = self._sleep(descriptor)
            if self._closing_by is not None:
                raise LinkDown("The client was closed.")
            self._exchange()
            if ready:
                return True
        return False

    def _hang_up(self) -> None:
        super()._hang_up()
        login, self._login = self._login, None
        if login is not None:
            login.close()

    def _give_up(self, message: str) -> None:
        self._may_borrow, self._trouble = True, None
        super()._give_up(message)

    def _explain_silence(self) -> str:
        if self._trouble is not None:
            return f"{self._host} was out of reach for {self._patience:g} s. {self._trouble}"
        silence = f"No daemon answered {self._place} for {self._patience:g} s."
        if self._connection is None and not self._autostart:
            return f"{silence} Start one there with `sva daemon --detach`."
        return f"{silence} Check that it is not stopped, and see its daemon.log."


def run_sva(host: str, arguments: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
    """Run `sva ARGUMENTS` on a host, in its login environment. Needs no daemon or forwarding."""
    check_host(host)
    with closing(_first_login(host)) as login:
        ran = login.ask(Run([wire.to_os_text(word) for word in arguments]), Ran, REMOTE_TIMEOUT)
    return subprocess.CompletedProcess(arguments, ran.returncode, ran.stdout, ran.stderr)


def _first_login(host: str) -> Login:
    give_up_at = time.monotonic() + REMOTE_TIMEOUT
    failures = 0
    while True:
        login = Login(host, REMOTE_TIMEOUT, _readable)
        try:
            login.open(may_borrow=not failures)
            return login
        except BaseException as error:
            login.close()
            failures += 1
            if not _worth_another_first_try(error, failures) or time.monotonic() > give_up_at:
                raise
        time.sleep(_backoff(failures))


def _worth_another_first_try(error: BaseException, failures: int) -> bool:
    """A busy sshd turns some connections away at random, so one hang-up proves nothing."""
    return type(error) is LinkDown and failures < _FIRST_LOGIN_TRIES


def _backoff(failures: int) -> float:
    return _BACKOFFS[min(failures, len(_BACKOFFS)) - 1]


def _readable(descriptor: int, limit: float) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(limit * 1000))
