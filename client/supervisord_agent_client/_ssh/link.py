"""A link to the daemon of another machine, over ssh. It logs in again when a login drops."""

import os
import select
import subprocess
import time
from collections.abc import Sequence
from contextlib import closing

import msgspec

from .._client.link import REMOTE_TIMEOUT, Link, Pending, Steps
from .._client.origin import Origin
from ..home import Home, StrPath
from ..protocol import wire
from ..protocol.errors import Unavailable
from ..protocol.records import Endpoints
from .failures import LinkDown
from .login import Login, Probe, ProbeResult, Run, RunResult, check_host

_BACKOFFS = (0.1, 0.25, 0.5, 1.0, 2.0, 3.0)
_FIRST_LOGIN_TRIES = 4


class RemoteLink(Link):
    def __init__(self, host: str, home: StrPath | None, autostart: bool, timeout: float) -> None:
        check_host(host)
        if home is not None:
            Home(home)  # Raises for a path that is invalid on any machine.
        self._host = host
        self._home = None if home is None else os.fspath(home)
        # A daemon that holds a request sends a heartbeat every second. After this much silence
        # we probe the login, and wait as long again for its answer.
        self._quiet_timeout = max(2 * wire.HEARTBEAT_INTERVAL, timeout / 10)
        self._login: Login | None = None
        self._probes: list[Pending] = []
        self._last_probe = 0.0
        self._place = f"on {host}"
        self._ever_logged_in = False
        self._may_borrow = True
        self._failures = 0
        self._last_error: str | None = None
        self._retry_at = 0.0
        super().__init__(autostart, timeout)

    def daemon_listens(self) -> Steps[bool]:
        return (yield from self._probe()).listens

    def origin(self) -> Steps[Origin]:
        if self._connection is None:  # The login may have ended too, and its ssh agent with it.
            yield from self._probe()
        while (login := self._login) is None or login.origin is None:
            yield from self._probe()
        return login.origin

    def _probe(self) -> Steps[ProbeResult]:
        """Log in, and check whether a daemon listens. Never starts a daemon."""
        with self._lock:
            pending = self._expect(next(self._numbers))
            self._probes.append(pending)
            self._wake_thread()
        return (yield from self.outcome(pending, ProbeResult))

    def _maintain_connection(self) -> None:
        quiet = self._clock - max(self._last_heard, self._last_probe) > self._quiet_timeout
        due = self._probes or self._connection is None or quiet
        if not (due and self._awaited()) or self._clock < self._retry_at:
            return
        try:
            self._probe_and_connect(self._login or self._log_in())
        except LinkDown as error:
            self._recover_from(error)

    def _log_in(self) -> Login:
        if not self._last_error:
            self._last_error = f"The login hangs. Check that `ssh {self._host}` works."
        login = self._login = Login(self._host, self._timeout, self._readable)
        login.open(self._may_borrow)
        self._ever_logged_in = True
        return login

    def _probe_and_connect(self, login: Login) -> None:
        with self._lock:
            probes = list(self._probes)  # Callers that arrive after this need a fresh probe.
        found = login.ask(Probe(self._home), ProbeResult, self._quiet_timeout)
        self._place = f"in {found.home} on {self._host}"
        self._last_probe, self._last_error = self._clock, None
        with self._lock:
            del self._probes[: len(probes)]
            for probe in probes:
                if self._pending.pop(probe.number, None):
                    probe.settle(msgspec.Raw(msgspec.json.encode(found)))
            if self._probes:
                self._wake_thread()  # We consumed the new callers' wake-ups while waiting.
            needed = any(pending not in self._probes for pending in self._awaited())
        if needed and self._connection is None:
            self._reach_daemon(login, found)
        self._failures = 0

    def _reach_daemon(self, login: Login, found: ProbeResult) -> None:
        if not found.listens and self._may_start():
            found = login.ask(Probe(self._home, start=True), ProbeResult, self._timeout)
        for _ in range(2):  # One failure could mean that the daemon has just stopped.
            if not found.listens:
                return
            control, events = found.endpoints.control, found.endpoints.events
            if login.can_forward(control, self._quiet_timeout):
                self._connect(Endpoints(login.forward(control), login.forward(events)))
                return
            found = login.ask(Probe(self._home), ProbeResult, self._quiet_timeout)
        if found.listens:
            raise Unavailable(
                f"{self._host} refuses to forward the daemon's sockets. Its sshd must have "
                "AllowStreamLocalForwarding and AllowTcpForwarding, and the key must not be "
                "restricted."
            )

    def _recover_from(self, error: LinkDown) -> None:
        self._may_borrow = not (self._login and self._login.borrowed)
        self._hang_up()
        self._last_error = str(error)
        self._failures += 1
        if not (self._ever_logged_in or _may_retry_first_login(error, self._failures)):
            self._failures = 0
            raise error
        self._retry_at = self._clock + min(_backoff(self._failures), self._timeout / 10)

    def _readable(self, descriptor: int, limit: float) -> bool:
        """Wait for the descriptor. Meanwhile, keep delivering replies and timing out calls."""
        deadline = self._clock + limit
        while self._clock < deadline:
            ready = self._sleep(descriptor)
            if self._close_deadline is not None:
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
        self._may_borrow, self._last_error = True, None
        super()._give_up(message)

    def _explain_silence(self) -> str:
        if self._last_error is not None:
            return f"{self._host} was out of reach for {self._timeout:g} s. {self._last_error}"
        silence = f"No daemon answered {self._place} for {self._timeout:g} s."
        if self._connection is None and not self._autostart:
            return f"{silence} Start one there with `sva daemon --detach`."
        return f"{silence} Check that it is not stopped, and see its daemon.log."


def run_sva(host: str, arguments: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
    """Run `sva ARGUMENTS` on a host, in its login environment. Needs no daemon or forwarding."""
    check_host(host)
    with closing(_first_login(host)) as login:
        request = Run([wire.to_os_text(word) for word in arguments])
        result = login.ask(request, RunResult, REMOTE_TIMEOUT)
    return subprocess.CompletedProcess(arguments, result.returncode, result.stdout, result.stderr)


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
            if not _may_retry_first_login(error, failures) or time.monotonic() > give_up_at:
                raise
        time.sleep(_backoff(failures))


def _may_retry_first_login(error: BaseException, failures: int) -> bool:
    """A busy sshd drops some new connections at random, so retry after a hang-up."""
    return type(error) is LinkDown and failures < _FIRST_LOGIN_TRIES


def _backoff(failures: int) -> float:
    return _BACKOFFS[min(failures, len(_BACKOFFS)) - 1]


def _readable(descriptor: int, limit: float) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(limit * 1000))
