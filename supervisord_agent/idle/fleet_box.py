"""A box of a fleet, as `sva idle` checks and holds it. Its relay keeps a daemon there to ask."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from supervisord_agent_client import Client, Idle, Invalid

from .boxes import Question, naming_host


class FleetBox:
    def __init__(self, host: str, homes: tuple[str, ...]) -> None:
        self._client = Client(host=host, home=next(iter(homes), None), autostart=False)

    def _answer(self, question: Question, **options: Any) -> Idle:
        if question.users:
            raise Invalid("--users cannot be checked through NATS. Run `sva idle` on the box.")
        answer = self._client.idle(strict=question.strict, quiet=question.quiet, **options)
        return naming_host(answer, self._client.host)

    def ask(self, question: Question, wait: bool = False) -> Idle:
        return self._answer(question, wait=None if wait else 0)

    def hold(self, question: Question, seconds: float) -> Idle:
        return self._answer(question, hold=seconds)

    def release(self) -> None:
        self._client.release()

    def no_starts(self) -> AbstractContextManager[None]:
        return nullcontext()  # The daemon checks and holds in one step.
