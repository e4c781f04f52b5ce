"""A home on this machine: checking it, holding it, and stopping its daemon."""

import fcntl
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from supervisord_agent.files import hold
from supervisord_agent.system import processes
from supervisord_agent_client import Client, Idle, StorageError, Unavailable
from supervisord_agent_client._client.link import LOCAL_TIMEOUT
from supervisord_agent_client._remote.tunnel import Question
from supervisord_agent_client.home import Home

from . import offline
from .users import signs_of_use

_DAEMON_TIMEOUT = 2.0
_LOCK_TIMEOUT = 10.0
_EXIT_TIMEOUT = 30.0
_CLOSE_TIMEOUT = 3.0
_POLL_INTERVAL = 0.01


class LocalBox:
    def __init__(self, home: Home) -> None:
        self.home = home

    def _client(self, patience: float = _DAEMON_TIMEOUT) -> Client:
        return Client(home=self.home.path, host=False, autostart=False, patience=patience)

    def ask(self, question: Question) -> Idle:
        """Ask a question that has a `hold` only within `no_starts`."""
        try:
            answer = self._ask_about_jobs(question)
            if question.users and (signs := signs_of_use(self.home, question.quiet)):
                answer = replace(answer, idle=False, reasons=answer.reasons + signs)
        except (OSError, sqlite3.Error) as error:
            why = f"it cannot be read ({error}). Check the path and user"
            raise offline.cannot_tell(self.home, why) from None
        if answer.idle and question.hold:
            return replace(answer, held_until=hold.begin(str(self.home), question.hold))
        return answer

    def _ask_about_jobs(self, question: Question) -> Idle:
        with suppress(Unavailable):
            if self.home.daemon_listens():
                with self._client() as client:
                    return client.idle(question.strict, quiet=question.quiet, wait=question.wait)
        return offline.check(self.home, question.strict, question.quiet)

    def release(self) -> None:
        try:
            self.home.database.stat()  # Fail on a mistyped home, rather than report success.
            hold.release(str(self.home))
        except OSError as error:
            raise StorageError(
                f"Cannot release {self.home}: {error.strerror}. Check the path and user."
            ) from None
        if self.home.daemon_listens():
            with self._client() as client:
                client.release()

    def no_starts(self) -> ExitStack:
        """No job can start until the `with` block ends."""
        lock = ExitStack()
        for _ in _tries(_LOCK_TIMEOUT):
            with suppress(BlockingIOError):
                lock.enter_context(hold.locked(str(self.home), fcntl.LOCK_EX | fcntl.LOCK_NB))
                return lock
        raise Unavailable(
            "Another `sva idle --exec`, or a stopped daemon, has the hold. Try again."
        )

    def shut_down(self) -> int | None:
        """Stop the daemon, and wait for it to exit. Returns its PID, if one was running."""
        with self._client(LOCAL_TIMEOUT) as client:
            if (last := client.shutdown()) is None:
                return None
        if last.pid_namespace not in (None, processes.PID_NAMESPACE):
            # Its PID means nothing here, and only its socket shows that it has stopped.
            for _ in _tries(_CLOSE_TIMEOUT):
                if not self.home.daemon_listens():
                    break
            return last.pid
        daemon = processes.inspect(last.pid)
        if daemon and not processes.await_exit(daemon, _EXIT_TIMEOUT):
            raise Unavailable(
                f"The daemon has not exited yet. `kill -9 {last.pid}` is safe for jobs."
            )
        return last.pid


def _tries(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
        time.sleep(_POLL_INTERVAL)
