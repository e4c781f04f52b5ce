"""Making the next messages of a conversation: tool results, then notifications."""

import hashlib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, get_args
from urllib.parse import quote

from .. import AsyncClient
from ..protocol.conversation import Seen
from ..protocol.errors import Invalid, Unavailable
from ..protocol.records import Job
from ..tools import TOOLS, AgentTools, PlainShell, ToolResult, message, native
from ..tools.native import Json
from . import _formats
from ._formats import Answer, Api, ToolCall
from ._open_calls import OpenCalls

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

    def __init__(
        self,
        client: AsyncClient,
        api: Api,
        *,
        shell: Literal["sva", "native"] = "sva",
        open_calls: bool = False,
        **options: Any,
    ) -> None:
        """With `shell="native"`, the model gets its API's own shell tool in place of ours.

        With `open_calls`, a slow call stays open until its job ends, and there is no notification.
        `options` are those of `AgentTools`, such as `cwd`, `shell_wait` and `guard`.
        """
        if not isinstance(client, AsyncClient):
            raise Invalid(f"The adapter needs an AsyncClient, not a {type(client).__name__}.")
        if api not in get_args(Api):
            raise Invalid(f"Unknown API {api!r}. The APIs are {', '.join(get_args(Api))}.")
        if shell not in ("sva", "native"):
            raise Invalid(f"Unknown shell {shell!r}. Give sva or native.")
        if api == "openai-chat" and (shell == "native" or open_calls):
            raise Invalid("openai-chat has no shell tool and no open calls. Use openai-responses.")
        if shell == "native" and open_calls:
            raise Invalid("An API's own shell call cannot stay open. Leave out one of the options.")
        self._api = api
        self._native = self._open = None
        if shell == "native":
            options = {"session": api == "anthropic"} | options  # Only `bash` promises state.
            self._native = PlainShell(client, job_tools=True, **options)
        elif open_calls:
            self._open = OpenCalls(client, api, **options)
        self._tools = self._native or self._open or AgentTools(client, **options)

    @property
    def tools(self) -> list[Json]:
        """The request's `tools`: a copy, which you can add to or change."""
        offered = [_formats.definition(self._api, tool) for tool in self._tools.definitions]
        if self._native:
            offered.insert(0, native.DEFINITIONS[self._api])
        return deepcopy(self._open.offer(offered) if self._open else offered)

    def unanswered(self, messages: Sequence[object]) -> list[ToolCall]:
        """The calls in the model's newest reply that have no result yet."""
        calls = _formats.unanswered(self._api, messages)
        return [call for call in calls if self._native or not call.is_shell_call]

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
        return await self._resolve(messages, step, results or {}, labels)

    async def recover(
        self, messages: Sequence[object], step: Step, *, results: Mapping[str, str] | None = None
    ) -> Delivery:
        """Answer each call of an interrupted step with its outcome. Starts nothing."""
        return await self._resolve(messages, step, results or {}, recovers=True)

    async def notifications(self, messages: Sequence[object], limit: int | None = None) -> Delivery:
        """A user message for each job that has ended, in order, or that waits for input.

        A finished job is reported again until you call `saved`. There are no messages while a call
        is unanswered, because the APIs allow no message between a call and its result.
        """
        if self.unanswered(messages):
            return Delivery([], [], ())
        self._tools.tell_again()
        ended: list[Answer] = []
        if self._open:
            self._open.look_at(messages)
            ended = [answer async for answer in self._open.last_results()]
        return self._delivery(ended, await self._tools.take_notifications(limit))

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
        labels: Mapping[str, str] | None = None,
        *,
        recovers: bool = False,
    ) -> Delivery:
        calls = self.unanswered(messages)
        # Some models give one id to several calls in a reply, or repeat the same call.
        distinct = [call for position, call in enumerate(calls) if call not in calls[:position]]
        answers = {call.id: Answer(call) for call in calls}
        refusals = Seen()
        if self._open:
            self._open.look_at(messages)
        try:
            for position, call in enumerate(distinct):
                answer = answers[call.id]
                if call.id in given:
                    answer.results = [ToolResult(given[call.id], {"message": given[call.id]})]
                    continue
                repeat = sum(each.id == call.id for each in distinct[:position])
                await self._run(call, step.key(call.id, repeat), answer.results, labels, recovers)
                for result in answer.results:
                    if result.is_error and not result.job and result.seen.positions:
                        # A lost session refuses the whole reply, which was written for it.
                        refusals.add(Seen(result.seen.positions))
                        self._tools.withdraw(refusals)
                if self._open and sum(each.id == call.id for each in distinct) == 1:
                    self._open.keep_open(answer)
            if self._open:
                async for answer in self._open.last_results([*answers.values()]):
                    answers[answer.call.id] = answer
        except BaseException as error:  # The model gets none of the results so far.
            for result in (result for answer in answers.values() for result in answer.results):
                self._tools.withdraw(result.seen)
                if isinstance(error, Unavailable) and result.job:
                    error.may_have_arrived = True  # An earlier call of this reply has.
            raise
        self._tools.note(refusals)
        return self._delivery([*answers.values()])

    def _delivery(self, answers: list[Answer], news: Sequence[tuple[Job, str]] = ()) -> Delivery:
        results = [result for answer in answers for result in answer.results]
        notified = [job for job, _ in news]
        reported = [job for result in results for job in (result.job, *result.notified) if job]
        return Delivery(
            _formats.as_messages(self._api, answers, [text for _, text in news]),
            [*{job.id: job for job in reported + notified}.values()],
            (*(id for result in results for id in result.endings), *Seen.of(notified).endings),
        )

    async def _run(
        self,
        call: ToolCall,
        key: str,
        results: list[ToolResult],
        labels: Mapping[str, str] | None,
        recovers: bool,
    ) -> None:
        """Add the call's results to `results`. Only a `shell_call` has more than one."""
        name = f"{call.toolset}.{call.name}" if call.toolset else call.name
        if self._native and (call.is_shell_call or name == "bash"):
            run = self._pick_up if recovers else partial(self._native.run, labels=labels)
            if not call.is_shell_call:
                results.append(await native.bash(run, call.arguments, key))
                return
            item = {"action": call.arguments, "status": call.status}
            if isinstance(asked := native.read(item, native.ShellCall), ToolResult):
                results.append(asked)
                return
            await native.shell_call(run, asked, key, results, recovers=recovers)
            if length := asked.action.max_output_length:
                results[:] = await self._native.fit(results, length)
        elif recovers:
            results.append(await self._recover(name, key))
        elif self._open and name == "wait":
            results.append(await self._open.wait(call.arguments))
        elif self._native and name not in (
            names := [each.name for each in self._native.definitions]
        ):
            why = f"There is no tool {name!r}. Besides your shell, there are {', '.join(names)}."
            results.append(message(why, is_error=True))
        else:
            results.append(await self._tools.call(name, call.arguments, key=key, labels=labels))

    async def _recover(self, tool: str, key: str) -> ToolResult:
        if tool == "shell":
            return await self._pick_up(key=key)
        if tool in _READ_ONLY or (self._open and tool == "wait"):
            return _interrupted("It changes nothing, so call it again.")
        return _interrupted("It may or may not have taken effect. Check before you repeat it.")

    async def _pick_up(self, *command: str, key: str, **limits: object) -> ToolResult:
        """Stands in for `PlainShell.run`, of whose arguments it needs only the key."""
        return await self._tools.recover(key) or _interrupted(
            "Its command never started, and now never will. To run it, make the call again."
        )


def _interrupted(outcome: str) -> ToolResult:
    return message(f"{_INTERRUPTED} {outcome}", is_error=True)
