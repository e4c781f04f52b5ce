"""One reply of a model, whose commands may have been started by a reply that was interrupted.

An SDK that loses a reply asks the model again, and the new calls have new keys. So each job is
labelled with its reply, and a new reply first looks for jobs whose results the model never got.
"""

from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .. import AsyncClient, Job
from ..protocol.records import UNFINISHED_STATES
from ..text import one_line, shorten
from ..tools import PlainShell, ToolResult, message, with_remarks

_REPLY = "sva.reply"
_TAKES_OVER = "sva.takes_over"
_PAGE = 50
_SEND_AGAIN = "To run it anew, send it again."
_RAN_BEFORE = "An interrupted call had started this command, so this is the result of that run."
_NOT_AGAIN = f"Not run, because it has run already. {_SEND_AGAIN}"

_in_progress: list[str] = []
"""The id of a reply, once for each of its calls that this process is answering."""


class Reply:
    def __init__(
        self, client: AsyncClient, id: str, labels: Mapping[str, str], *, is_ordered: bool
    ) -> None:
        """`labels` go on its jobs. `is_ordered` says that its calls run one after another."""
        self._client, self._id, self._labels = client, id, {**labels, _REPLY: id}
        self._is_ordered = is_ordered
        self.interrupted: set[str] = set()
        """The jobs of earlier replies that the model has no result of."""
        self.told: set[str] = set()
        """The finished jobs that this reply accounts for, which its calls acknowledge."""
        self.gives_news = True
        """Whether to tell the model of interrupted jobs that it has not asked for again."""
        self._follows_other_work = True
        """Whether a command has started since the interrupted ones, and may have changed files."""

    async def look_back(
        self,
        conversation: Mapping[str, str],
        heard: Collection[str] = (),
        is_lost: Callable[[Job], bool] | None = None,
    ) -> None:
        """Find the interrupted jobs among those with the labels `conversation`.

        The model has the results of `heard`, though they may be unread. `is_lost` knows of others
        that it lacks, though they have been acknowledged.
        """
        unread = await self._list(conversation, state=UNFINISHED_STATES)
        unread += await self._list(conversation, unread=True)
        self.interrupted = {*map(_run_of, unread)}.difference(heard)
        # A lost reply takes along the results of its other calls, which have been acknowledged.
        lost_replies = {job.labels[_REPLY] for job in unread if _run_of(job) not in heard}
        if lost_replies or is_lost:
            async for job in self._newest_first(conversation):
                if _run_of(job) in self.interrupted:
                    lost_replies.add(job.labels[_REPLY])
                is_sibling = job.labels[_REPLY] in lost_replies and _run_of(job) not in heard
                if not (is_sibling or (is_lost and is_lost(job))):
                    break
                self.interrupted.add(_run_of(job))
                self._follows_other_work = False
        self.told = {job.id for job in unread if job.done} - self.interrupted

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Meanwhile, other replies do not take this one for interrupted."""
        _in_progress.append(self._id)
        try:
            yield
        finally:
            _in_progress.remove(self._id)

    async def run(
        self, shell: PlainShell, command: str, key: str, time_limit: float | None
    ) -> ToolResult:
        """`shell.run`, unless this call or an interrupted one has started the command."""
        if own := await self._client.pick_up(key):
            return await self._replay(shell, own, time_limit)
        if not (runs := [job for job in await self._interrupted() if job.command == command]):
            self._follows_other_work |= self._is_ordered
            result = await shell.run(command, key=key, labels=self._labels, time_limit=time_limit)
            self.told.update(result.endings)
            return result
        oldest, newest = runs[0], runs[-1]
        # This job holds the key, so that a replay of the call finds the same run.
        note, labels = f": takes over job {newest.id}", self._labels | {_TAKES_OVER: newest.id}
        await self._client.run(note, None, key=key, labels=labels, cwd="/", env={})
        self.told.update(job.id for job in runs if job.done)
        if newest.done and self._follows_other_work:
            return message(_NOT_AGAIN)
        self.interrupted.discard(oldest.id)  # Each run stands in for one request.
        return await self._take_over(shell, newest, time_limit)

    async def news(self, shell: PlainShell) -> tuple[list[str], set[str]]:
        """A sentence on each interrupted job that no call has taken over, and those that ended."""
        jobs = [job for job in await self._interrupted() if self.gives_news or job.id in self.told]
        return [await _news_of(shell, job) for job in jobs], {job.id for job in jobs if job.done}

    async def _replay(self, shell: PlainShell, own: Job, time_limit: float | None) -> ToolResult:
        self.gives_news = False  # The reply was saved, so its other calls are replayed too.
        self.interrupted.discard(_run_of(own))
        self.told.add((await self._client.wait(own.id)).id)
        if _TAKES_OVER in own.labels:
            return await self._take_over(shell, await self._client.get(_run_of(own)), time_limit)
        return await shell.recover(own.key) or message(_NOT_AGAIN)

    async def _take_over(self, shell: PlainShell, job: Job, time_limit: float | None) -> ToolResult:
        if not (await self._client.wait(job.id, time_limit)).done:
            await self._client.cancel(job.id, reason="It ran past this call's time limit.")
        self.told.add(job.id)
        if result := await shell.recover(job.key):
            return with_remarks(result, [_RAN_BEFORE, *await shell.staleness(job), _SEND_AGAIN])
        return message(_NOT_AGAIN)

    async def _list(self, conversation: Mapping[str, str], **filters: Any) -> list[Job]:
        """The jobs of other replies that nobody waits for, except those that someone restarted."""
        live = {self._id, *_in_progress}
        jobs = await self._client.list(labels=conversation, without_usage=True, **filters)
        live.update(_in_progress)  # A reply may have begun or ended meanwhile.
        return [job for job in jobs if job.labels[_REPLY] not in live and not job.previous_id]

    async def _newest_first(self, conversation: Mapping[str, str]) -> AsyncIterator[Job]:
        page = await self._list(conversation, limit=_PAGE)
        while page:
            for job in page:
                yield job
            page = await self._list(conversation, limit=_PAGE, before=page[-1].id)

    async def _interrupted(self) -> list[Job]:
        """As they are now, oldest first."""
        if not (ids := [*self.interrupted]):
            return []
        return (await self._client.list(ids=ids, limit=len(ids), without_usage=True))[::-1]


def _run_of(job: Job) -> str:
    """The id of the job that ran the command, which `job` may only have taken over."""
    return job.labels.get(_TAKES_OVER, job.id)


async def _news_of(shell: PlainShell, job: Job) -> str:
    command = shorten(one_line(await shell.mask(job.command)), 200)
    start = f"An interrupted call had started `{command}`."
    if not job.done:
        return f"{start} It is still running. To wait for its result, send the same command."
    code = "" if job.exit_code is None else f" with exit code {job.exit_code}"
    return f"{start} It ended as {job.state}{code}, and its output is in {job.dir}/output."
