"""Making the next messages of a conversation: tool results, then notifications."""

import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, get_args
from urllib.parse import quote

from .. import AsyncClient
from ..protocol.conversation import Seen
from ..protocol.errors import Invalid, Unavailable
from ..protocol.records import Job
from ..tools import TOOLS, AgentTools, ToolResult
from . import _formats
from ._formats import Api, Json, ToolCall

_READ_ONLY = {tool.name for tool in TOOLS if tool.read_only}
_INTERRUPTED = "The harness was interrupted before it answered this call."
_LONGEST_PART = 200


class Step(NamedTuple):
    """A reply's position, since call ids can repeat. Save it with the reply, for `recover`."""

    turn: str | int
    """The user's request."""
    run: str | int
    """The attempt at that turn. It changes when you regenerate, and not when you restart."""
    step: str | int
    """The reply within that run."""

    def key(self, call_id: str, repeat: int = 0) -> str:
        """The key of a call's job. `repeat` counts the earlier calls with that id in this reply."""
        parts = [*self, call_id, repeat] if repeat else [*self, call_id]
        return "/".join(_escaped(str(part)) for part in parts)


def _escaped(part: str) -> str:
    text = quote(part, safe="", errors="surrogatepass")
    return text if len(text) <= _LONGEST_PART else "#" + hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class Delivery:
    """Messages to add to the conversation. Save them, then pass this to `Adapter.saved`."""

    messages: list[Json]
    jobs: list[Job]
    """The jobs that the messages report, each with the labels of the call that started it."""
    endings: tuple[str, ...]
    """The ids that `saved` takes out of the inbox."""


class Adapter:
    """The tools for one conversation. Its jobs belong to the client's owner."""

    def __init__(self, client: AsyncClient, api: Api, **options: Any) -> None:
        """`options` are those of `AgentTools`, such as `cwd`, `shell_wait` and `guard`."""
        if not isinstance(client, AsyncClient):
            raise Invalid(f"The adapter needs an AsyncClient, not a {type(client).__name__}.")
        if api not in get_args(Api):
            raise Invalid(f"Unknown API {api!r}. The APIs are {', '.join(get_args(Api))}.")
        self._api = api
        self._tools = AgentTools(client, **options)

    @property
    def tools(self) -> list[Json]:
        """The request's `tools`: a copy, which you can add to or change."""
        return deepcopy([_formats.definition(self._api, tool) for tool in self._tools.definitions])

    def unanswered(self, messages: Sequence[object]) -> list[ToolCall]:
        """The calls in the model's newest reply that have no result yet."""
        return _formats.unanswered(self._api, messages)

    async def answer(
        self,
        messages: Sequence[object],
        step: Step,
        *,
        labels: Mapping[str, str] | None = None,
        results: Mapping[str, str] | None = None,
    ) -> Delivery:
        """Run the unanswered calls in order, and give one result for each call id.

        `labels` go on the jobs. `results` has the answers of your own tools, by call id.

        After `Unavailable`, call this again with the same `step`. Nothing runs twice.
        """
        run = partial(self._tools.call, labels=labels)
        return await self._resolve(messages, step, results or {}, run)

    async def recover(
        self, messages: Sequence[object], step: Step, *, results: Mapping[str, str] | None = None
    ) -> Delivery:
        """Answer each call of an interrupted step with its outcome. Starts nothing."""
        return await self._resolve(messages, step, results or {}, self._recover)

    async def notifications(self, messages: Sequence[object], limit: int | None = None) -> Delivery:
        """A user message for each job that has ended, in order, or that waits for input.

        A finished job is reported again until you call `saved`. There are no messages while a call
        is unanswered, because the APIs allow no message between a call and its result.
        """
        if self.unanswered(messages):
            return Delivery([], [], ())
        self._tools.tell_again()
        news = await self._tools.take_notifications(limit)
        jobs = [job for job, _ in news]
        notes = [{"role": "user", "content": text} for _, text in news]
        return Delivery(notes, jobs, tuple(Seen.of(jobs).endings))

    async def saved(self, delivery: Delivery) -> None:
        """Confirm that the messages are stored durably, so their results are not reported again."""
        await self._tools.acknowledge(delivery.endings)

    async def wait(self, *, or_idle: bool = False, tasks_only: bool = False) -> bool:
        """Wait for `notifications`. With `or_idle`, return false once no job is unfinished.

        With `tasks_only`, services and jobs that sit at a prompt do not count as unfinished.
        """
        self._tools.tell_again()
        return await self._tools.wait_for_news(or_idle=or_idle, tasks_only=tasks_only)

    async def _resolve(
        self,
        messages: Sequence[object],
        step: Step,
        given: Mapping[str, str],
        outcome: Callable[..., Awaitable[ToolResult]],
    ) -> Delivery:
        calls = self.unanswered(messages)
        by_id: defaultdict[str, list[ToolResult]] = defaultdict(list)
        refusals = Seen()
        try:
            for position, call in enumerate(calls):
                # Some models give one id to several calls in a reply, or repeat the same call.
                if call.id in given:
                    by_id[call.id] = [ToolResult(given[call.id], {})]
                elif call not in calls[:position]:
                    key = step.key(call.id, repeat=len(by_id[call.id]))
                    result = await outcome(call.name, call.arguments, key=key)
                    by_id[call.id].append(result)
                    if result.is_error and not result.job and result.seen.positions:
                        # A lost session refuses the whole reply, which was written for it.
                        refusals.add(Seen(result.seen.positions))
                        self._tools.withdraw(refusals)
        except BaseException as error:  # The model gets none of the results so far.
            for result in chain(*by_id.values()):
                self._tools.withdraw(result.seen)
                if isinstance(error, Unavailable) and result.job:
                    error.may_have_arrived = True  # An earlier call of this reply has.
            raise
        self._tools.note(refusals)
        results = list(chain(*by_id.values()))
        unread_ids = tuple(id for result in results for id in result.endings)
        jobs = {job.id: job for each in results for job in (each.job, *each.notified) if job}
        return Delivery(_formats.answers(self._api, by_id), list(jobs.values()), unread_ids)

    async def _recover(self, tool: str, arguments: object, key: str) -> ToolResult:
        if tool == "shell":
            if result := await self._tools.recover(key):
                return result
            outcome = "Its command never started, and now never will. Call shell again to run it."
        elif tool in _READ_ONLY:
            outcome = "It changes nothing, so call it again."
        else:
            outcome = "It may or may not have taken effect. Check before you repeat it."
        return ToolResult(f"{_INTERRUPTED} {outcome}", {}, is_error=True)
