"""The boxes that `sva idle` checks and holds: local homes, ssh hosts and boxes of a fleet."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, Protocol

import msgspec

from supervisord_agent_client import Client, Idle, Invalid, StorageError, Unavailable

BUSY = 1

_LOCK_TIMEOUT = 10.0


class Question(NamedTuple):
    strict: bool
    quiet: float
    users: bool


class Box(Protocol):
    def ask(self, question: Question, wait: bool = False) -> Idle: ...

    def hold(self, question: Question, seconds: float) -> Idle: ...

    def release(self) -> None: ...

    def no_starts(self) -> AbstractContextManager[None]:
        return nullcontext()  # Another machine checks and holds in one step.


class SshBox(Box):
    """Runs `sva idle` on another machine, through ssh."""

    def __init__(self, host: str, homes: tuple[str, ...]) -> None:
        self._host = host
        self._command = ["idle", "--json", *(f"--home={home}" for home in homes)]

    def _run(self, *flags: str) -> bytes:
        from supervisord_agent.remote.login import run_sva

        ran = run_sva(self._host, [*self._command, *flags])
        if ran.returncode not in (0, BUSY):
            cause = ran.stderr.decode(errors="replace").strip()
            with suppress(msgspec.DecodeError, KeyError, TypeError):
                cause = msgspec.json.decode(ran.stdout)["error"]["message"]
            raise StorageError(f"On {self._host}: {cause}")
        return ran.stdout

    def _answer(self, question: Question, *flags: str) -> Idle:
        switches = {"--strict": question.strict, "--users": question.users}
        asked = [flag for flag, is_on in switches.items() if is_on]
        output = self._run(f"--for={question.quiet:f}", *asked, *flags)
        return _naming_host(msgspec.json.decode(output, type=Idle), self._host)

    def ask(self, question: Question, wait: bool = False) -> Idle:
        return self._answer(question, "--until-idle") if wait else self._answer(question)

    def hold(self, question: Question, seconds: float) -> Idle:
        return self._answer(question, f"--hold={seconds:f}")

    def release(self) -> None:
        self._run("--release")


class FleetBox(Box):
    """A box of a fleet. Its relay keeps a daemon there to ask."""

    def __init__(self, host: str, homes: tuple[str, ...]) -> None:
        self._client = Client(host=host, home=next(iter(homes), None), autostart=False)

    def _answer(self, question: Question, **options: Any) -> Idle:
        if question.users:
            raise Invalid("--users cannot be checked through NATS. Run `sva idle` on the box.")
        answer = self._client.idle(strict=question.strict, quiet=question.quiet, **options)
        return _naming_host(answer, self._client.host)

    def ask(self, question: Question, wait: bool = False) -> Idle:
        return self._answer(question, wait=None if wait else 0)

    def hold(self, question: Question, seconds: float) -> Idle:
        return self._answer(question, hold=seconds)

    def release(self) -> None:
        self._client.release()


def _naming_host(answer: Idle, host: str | None) -> Idle:
    return msgspec.structs.replace(answer, reasons=[f"{each} on {host}" for each in answer.reasons])


@contextmanager
def no_starts(boxes: Sequence[Box]) -> Iterator[None]:
    """No job can start on a local box until the `with` block ends."""

    def give_up(number: int, frame: object) -> None:
        raise Unavailable(
            "Another `sva idle --exec`, or a stopped daemon, has the hold. Try again."
        )

    with ExitStack() as locks:
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, _LOCK_TIMEOUT)
        for box in boxes:
            locks.enter_context(box.no_starts())
        signal.setitimer(signal.ITIMER_REAL, 0)
        yield


def confirm(boxes: Sequence[Box], question: Question, held: float | None) -> Idle:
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
    counts = ("running", "queued", "unread", "services", "leftovers", "working_leftovers")
    return Idle(
        idle=all(answer.idle for answer in answers),
        reasons=[reason for answer in answers for reason in answer.reasons],
        next_due=min(filter(None, (answer.next_due for answer in answers)), default=None),
        held_until=min(holds) if len(holds) == len(answers) else None,
        **{count: sum(getattr(answer, count) for answer in answers) for count in counts},
    )
