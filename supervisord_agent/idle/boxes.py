"""The boxes that `sva idle` checks and holds. A box is a local home, or an ssh host."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import msgspec

from supervisord_agent.files import hold
from supervisord_agent_client import Client, Idle, StorageError, Unavailable
from supervisord_agent_client.home import Home

from .offline import from_files
from .survey import decide

BUSY = 1

_DAEMON_TIMEOUT = 2.0
_LOCK_TIMEOUT = 10.0
# Without a daemon there are no events, so poll the files.
_POLL_INTERVAL = 1.0


class Question(NamedTuple):
    strict: bool
    quiet: float


class LocalBox:
    def __init__(self, home: Home) -> None:
        self.home = home

    def _client(self) -> Client:
        return Client(home=self.home.path, host=False, autostart=False, patience=_DAEMON_TIMEOUT)

    def ask(self, question: Question, wait: bool = False) -> Idle:
        while True:
            with suppress(Unavailable):
                if self.home.daemon_listens():
                    with self._client() as client:
                        limit = None if wait else 0
                        return client.idle(question.strict, quiet=question.quiet, wait=limit)
            answer = decide(from_files(self.home), *question)
            if answer.idle or not wait:
                return answer
            time.sleep(_POLL_INTERVAL)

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


class RemoteBox:
    """Runs `sva idle` on another machine, through ssh."""

    def __init__(self, host: str, homes: tuple[str, ...]) -> None:
        self._host = host
        self._command = ["idle", "--json", *(f"--home={home}" for home in homes)]

    def _run(self, *flags: str) -> bytes:
        from supervisord_agent_client.remote import run_sva

        ran = run_sva(self._host, [*self._command, *flags])
        if ran.returncode not in (0, BUSY):
            cause = ran.stderr.decode(errors="replace").strip()
            with suppress(msgspec.DecodeError, KeyError, TypeError):
                cause = msgspec.json.decode(ran.stdout)["error"]["message"]
            raise StorageError(f"On {self._host}: {cause}")
        return ran.stdout

    def _answer(self, question: Question, *flags: str) -> Idle:
        output = self._run(f"--for={question.quiet:f}", *["--strict"] * question.strict, *flags)
        answer = msgspec.json.decode(output, type=Idle)
        reasons = [f"{reason} on {self._host}" for reason in answer.reasons]
        return msgspec.structs.replace(answer, reasons=reasons)

    def ask(self, question: Question, wait: bool = False) -> Idle:
        return self._answer(question, *["--until-idle"] * wait)

    def hold(self, question: Question, seconds: float) -> Idle:
        return self._answer(question, f"--hold={seconds:f}")

    def release(self) -> None:
        self._run("--release")


Box = LocalBox | RemoteBox


def boxes_of(homes: tuple[str, ...], hosts: tuple[str, ...]) -> list[Box]:
    if hosts:
        return [RemoteBox(host, homes) for host in dict.fromkeys(hosts)]
    distinct = {home.path: home for home in map(Home, homes or [None])}
    # Sorted, so that two commands lock the homes in the same order.
    return [LocalBox(distinct[path]) for path in sorted(distinct)]


@contextmanager
def no_starts(boxes: list[Box]) -> Iterator[None]:
    def give_up(number: int, frame: object) -> None:
        raise Unavailable(
            "Another `sva idle --exec`, or a stopped daemon, has the hold. Try again."
        )

    with ExitStack() as locks:
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, _LOCK_TIMEOUT)
        for box in boxes:
            if isinstance(box, LocalBox):
                locks.enter_context(hold.locked(str(box.home)))
        signal.setitimer(signal.ITIMER_REAL, 0)
        yield


def confirm(boxes: list[Box], question: Question, held: float | None) -> Idle:
    """Check the boxes again. With `held`, hold either all of them or none for that long."""
    if not held:
        return total([box.ask(question) for box in boxes])
    answers: list[Idle] = []
    try:
        for box in boxes:
            answers.append(box.hold(question, held))
    finally:
        if len(answers) < len(boxes) or not all(answer.idle for answer in answers):
            for box, answer in zip(boxes, answers, strict=False):
                if answer.idle:
                    box.release()
    return total(answers)


def total(answers: list[Idle]) -> Idle:
    holds = [answer.held_until for answer in answers if answer.held_until]
    counts = ("running", "queued", "unread", "services", "leftovers")
    return Idle(
        idle=all(answer.idle for answer in answers),
        reasons=[reason for answer in answers for reason in answer.reasons],
        next_due=min(filter(None, (answer.next_due for answer in answers)), default=None),
        held_until=min(holds) if len(holds) == len(answers) else None,
        **{count: sum(getattr(answer, count) for answer in answers) for count in counts},
    )
