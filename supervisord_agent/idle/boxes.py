"""The boxes that `sva idle` and `sva shutdown` act on: homes on this machine, or on a host."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec
from msgspec.structs import replace

from supervisord_agent_client import Idle
from supervisord_agent_client._remote.link import RemoteLink
from supervisord_agent_client._remote.tunnel import Kind, Question
from supervisord_agent_client.home import Home
from supervisord_agent_client.hosts import Route, name_of
from supervisord_agent_client.platforms import require_linux

if TYPE_CHECKING:
    from .local_box import LocalBox

Box: TypeAlias = "LocalBox | RemoteBox"


class RemoteBox:
    """The far end of the tunnel passes each call to a `LocalBox`, so it needs no daemon."""

    def __init__(self, host: Route, link: RemoteLink) -> None:
        self._host = name_of(host)
        self._link = link

    def ask(self, question: Question) -> Idle:
        answer = msgspec.convert(self._call(Kind.IDLE, msgspec.json.encode(question)), Idle)
        return replace(answer, reasons=[f"{each} on {self._host}" for each in answer.reasons])

    def release(self) -> None:
        self._call(Kind.RELEASE)

    def shut_down(self) -> int | None:
        pid: int | None = self._call(Kind.SHUTDOWN)
        return pid

    def no_starts(self) -> AbstractContextManager[None]:
        return nullcontext()  # The far end checks and holds in one step.

    def _call(self, kind: Kind, *details: bytes) -> Any:
        pending = self._link.ask(kind, *details)
        pending.wait()
        return msgspec.json.decode(pending.result())


@contextmanager
def open_boxes(hosts: Sequence[Route], homes: Sequence[str | None]) -> Iterator[Sequence[Box]]:
    """Each of the homes on each of the hosts, or on this machine if there is no host."""
    if not hosts:
        require_linux()
        from .local_box import LocalBox  # Imported late: it loads only on Linux.

        # Sorted, so that two commands lock the homes in the same order.
        yield [LocalBox(Home(path)) for path in sorted({Home(home).path for home in homes})]
        return
    with ExitStack() as links:
        boxes = []
        for host in dict.fromkeys(hosts):
            for home in dict.fromkeys(homes):
                link = links.enter_context(closing(RemoteLink(host, home, autostart=False)))
                boxes.append(RemoteBox(host, link))
        yield boxes


def ask_all(boxes: Sequence[Box], question: Question) -> Idle:
    """Their answers as one. If the question has a `hold`, either all of them are held or none."""
    answers: list[Idle] = []
    try:
        for box in boxes:
            answers.append(box.ask(question))
    finally:
        idle = [box for box, answer in zip(boxes, answers, strict=False) if answer.idle]
        if question.hold and len(idle) < len(boxes):
            for box in idle:
                box.release()
    holds = [answer.held_until for answer in answers if answer.held_until]
    counts = ("running", "queued", "unread", "services", "leftovers", "working_leftovers")
    return Idle(
        idle=len(idle) == len(boxes),
        reasons=[reason for answer in answers for reason in answer.reasons],
        next_due=min(filter(None, (answer.next_due for answer in answers)), default=None),
        held_until=min(holds) if len(holds) == len(answers) else None,
        **{count: sum(getattr(answer, count) for answer in answers) for count in counts},
    )
