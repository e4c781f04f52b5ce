"""A home on this machine, as `sva idle` checks and holds it."""

import time
from contextlib import AbstractContextManager, suppress

import msgspec

from supervisord_agent.files import hold
from supervisord_agent_client import Client, Idle, StorageError, Unavailable
from supervisord_agent_client.home import Home

from .boxes import Question
from .offline import from_files
from .survey import decide
from .users import signs_of_use

_DAEMON_TIMEOUT = 2.0
# No event says that a person has left or, without a daemon, that a job has ended.
_POLL_INTERVAL = 1.0


class LocalBox:
    def __init__(self, home: Home) -> None:
        self.home = home

    def _client(self) -> Client:
        return Client(home=self.home.path, host=False, autostart=False, patience=_DAEMON_TIMEOUT)

    def ask(self, question: Question, wait: bool = False) -> Idle:
        while True:
            answer = self._ask_about_jobs(question, wait)
            if question.users and (signs := signs_of_use(self.home, question.quiet)):
                answer = msgspec.structs.replace(answer, idle=False, reasons=answer.reasons + signs)
            if answer.idle or not wait:
                return answer
            time.sleep(_POLL_INTERVAL)

    def _ask_about_jobs(self, question: Question, wait: bool) -> Idle:
        with suppress(Unavailable):
            if self.home.daemon_listens():
                with self._client() as client:
                    limit = None if wait else 0
                    return client.idle(question.strict, quiet=question.quiet, wait=limit)
        return decide(from_files(self.home), question.strict, question.quiet)

    def hold(self, question: Question, seconds: float) -> Idle:
        if not (answer := self.ask(question)).idle:
            return answer
        return msgspec.structs.replace(answer, held_until=hold.begin(str(self.home), seconds))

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

    def no_starts(self) -> AbstractContextManager[None]:
        return hold.locked(str(self.home))

    def note_pause(self) -> None:
        hold.note_pause(str(self.home))


def local_boxes(homes: tuple[str, ...]) -> list[LocalBox]:
    distinct = {home.path: home for home in map(Home, homes or [None])}
    # Sorted, so that two commands lock the homes in the same order.
    return [LocalBox(distinct[path]) for path in sorted(distinct)]
