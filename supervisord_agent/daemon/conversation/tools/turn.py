"""One tool call: what the model has seen before it, what it shows, and the news that it carries."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache, partial, wraps
from typing import Any

from msgspec import DecodeError, json
from msgspec.structs import astuple, replace

from supervisord_agent.files import sessions
from supervisord_agent.store import queries
from supervisord_agent.store.sessions import of_job
from supervisord_agent_client import InboxHead, Job, SvaError
from supervisord_agent_client.protocol import conversation, wire
from supervisord_agent_client.protocol.conversation import Answer, Notice, Seen, Since, ToolOp

from ...api.table import Call, handles
from ...output.masking import NO_MASK, Mask
from ...output.read import output_size
from ...supervision.live_job import LiveJob
from .reading import Marks, Reader
from .server_errors import new_errors
from .staleness import changed_files

_EVERYTHING = 1 << 32
_OWNERS_IN_MEMORY = 64
_ENTRIES_KEPT = 2000
_LARGEST_FILE = 1 << 20


class SeenFile:
    """An owner's file has one `Seen` on each line, and they add up.

    It is never synced: if a power cut takes its end, the model is only shown something twice.
    """

    def __init__(self, file: str) -> None:
        self._file = file
        self._loaded = asyncio.ensure_future(asyncio.to_thread(self._load))
        self._writing = asyncio.Lock()

    async def read(self) -> Seen:
        """Requests go on in the order in which they came, so each sees the receipts before it."""
        return await asyncio.shield(self._loaded)

    async def add(self, more: Seen) -> None:
        (seen := await self.read()).add(more)
        _forget_oldest(seen)
        async with self._writing:
            with suppress(OSError):  # On a full disk, only a later daemon repeats something.
                line = b"\n" + json.encode(more)
                if await asyncio.to_thread(sessions.write, self._file, line) > _LARGEST_FILE:
                    await asyncio.to_thread(sessions.write_whole, self._file, json.encode(seen))

    def _load(self) -> Seen:
        seen = Seen()
        with suppress(OSError), open(self._file, "rb") as lines:
            for line in lines:
                with suppress(DecodeError):  # A crash has cut it short.
                    seen.add(json.decode(line, type=Seen))
        _forget_oldest(seen)
        return seen


def _forget_oldest(seen: Seen) -> None:
    for entries in astuple(seen):
        while len(entries) > _ENTRIES_KEPT:
            del entries[next(iter(entries))]


@lru_cache(_OWNERS_IN_MEMORY)
def _seen_by(home: str, owner: str) -> SeenFile:
    return SeenFile(f"{home}/seen/{sessions.name_for(owner)}")


@handles
async def receipt(call: Call, op: conversation.Receipt) -> None:
    """It takes effect before the next request is looked at, and is answered once saved."""
    saved = call.daemon.inboxes.receive(call.owner, op.seen.endings)
    if op.seen.positions or op.seen.prompts or op.seen.silences:
        await _seen_by(str(call.daemon.home), call.owner).add(replace(op.seen, endings={}))
    await saved


class Turn:
    def __init__(self, call: Call, op: ToolOp[Any], file: SeenFile, saved: Seen) -> None:
        self.call = call
        self.daemon = call.daemon
        self.marks = Marks(saved, op.unsaved or Seen())
        self.file = file
        self._op = op

    @classmethod
    async def begin(cls, call: Call, op: ToolOp[Any]) -> "Turn":
        file = _seen_by(str(call.daemon.home), call.owner)
        return cls(call, op, file, await file.read())

    def unfinished(self) -> list[LiveJob]:
        """The owner's, newest first."""
        everyones = self.daemon.supervisor.live.values()
        owned = [live for live in everyones if live.job.owner == self.call.owner]
        return sorted(owned, key=lambda live: live.job.created_at)[::-1]

    async def find(self, id_or_name: str) -> LiveJob:
        """A name means the unfinished job, even if a newer one of that name has come and gone."""
        live = await self.call.track(id_or_name)
        if live.job.done and live.job.id != id_or_name:
            return next((each for each in self.unfinished() if each.job.name == id_or_name), live)
        return live

    async def target(self, id_or_name: str, token: str) -> tuple[LiveJob, bool]:
        """The job to act on, and whether this request came before. A name may since have moved."""
        if (earlier := self.marks.saved.targets.get(key := f"{token}/{id_or_name}")) is not None:
            return await self.call.track(earlier), True
        live = await self.find(id_or_name)
        await self.file.add(Seen(targets={key: live.job.id}))
        return live, False

    async def mask(self, *jobs: Job) -> Mask:
        """Get it after any wait, because a running job gains secrets."""
        secrets, op = self.daemon.supervisor.secrets, self._op
        if not op.masked:
            return NO_MASK
        return await secrets.of(self.call.owner, *jobs, environment=op.env)

    async def described(self, jobs: list[Job]) -> list[Job]:
        """For a list, so with no output."""
        views = await self.daemon.views.many(jobs, measured=True)
        return (await self.mask(*jobs)).apply(views)

    async def reader(self, live: LiveJob, view: Job | None = None) -> Reader:
        job = live.job
        if job.done and job.leftover_pids:  # They still write to its output.
            size = await asyncio.to_thread(output_size, live.folder())
            job = replace(job, output_bytes=max(size, job.output_bytes))
            view = view and replace(view, output_bytes=job.output_bytes)
        view = view or await self.daemon.views.one(job, live.small_output, measured=True)
        mask = await self.mask(live.job)
        view = await self.daemon.supervisor.secrets.masked(view, mask)
        return Reader(live, view, mask, self.marks)

    async def unread(self, limit: int | None, first: str | None = None) -> InboxHead:
        """The results and crash loops that are not on their way to the model, in order."""
        live, endings = self.daemon.supervisor.live, self.marks.unsaved.endings
        # A crash loop that was reported must not hide the result that comes after it.
        but = [job_id for job_id, ended in endings.items() if ended or job_id in live]
        op = wire.PeekInbox(_EVERYTHING if limit is None else limit, but, first)
        return await self.daemon.inboxes.read(queries.peek_unread, self.call.owner, op)

    async def since(self, job: Job, *, is_awaited: bool) -> Since | None:
        """For the result of a job that outlasted its call. The session may take its changes now."""
        if not job.done:
            return None
        since = Since((await changed_files([job], str(self.daemon.home))).get(job.id))
        if job.owner == self.call.owner:
            stored = await self.daemon.store.read(of_job, job)
            with suppress(OSError):  # On a full disk, the result matters more.
                has_dependants = any(job.id in live.job.after for live in self.unfinished())
                collect = partial(stored.collect, job, is_awaited, has_dependants)
                state, since.session = await asyncio.to_thread(collect)
                since.session_cwd = state.shown_cwd
        return (await self.mask(job)).apply(since)

    async def notice(self, job: Job, *, summary: bool = True) -> Notice:
        reader = await self.reader(await self.daemon.supervisor.current(job))
        if not summary:
            return Notice(reader.job)
        since = await self.since(reader.live.job, is_awaited=False)
        return Notice(reader.job, await reader.summary(), since)

    async def server_errors(self, but: str | None) -> list[conversation.LoggedError]:
        jobs = [live for live in self.unfinished() if live.job.id != but]
        return await new_errors(self.daemon, jobs, self.marks, self._op.masked)

    async def add_notices(self, answer: Answer) -> None:
        subject = answer.report.job if answer.report else None
        most = conversation.NOTICES_PER_ANSWER
        ended = subject.id if subject and subject.done else None
        # The caller that it is held back for may be this one, on a link that has failed.
        is_held_back = ended in self.daemon.inboxes.held_back(self.call.owner)
        unread = await self.unread(most + 1, first=ended)
        others = [job for job in unread.jobs if job.id != ended]
        is_unread, shown = len(others) < len(unread.jobs), others[:most]
        if subject and (is_unread or is_held_back):  # This answer replaces its notification.
            self.marks.shown.endings[subject.id] = True
        if subject and subject.needs_input:
            self.marks.shown.prompts[subject.id] = subject.prompts
        if subject and subject.usage:
            self.marks.shown.silences |= Seen.of([subject]).silences
        answer.errors = await self.server_errors(but=subject.id if subject else None)
        answer.notices = await asyncio.gather(*map(self.notice, shown))
        answer.more_notices = unread.total - len(shown) - (1 if is_unread else 0)


def tool(run: Callable[[Turn, Any], Awaitable[Answer]]) -> None:
    """`handles`, for a tool. Its answer carries the owner's news, even if it is a refusal."""

    @handles
    @wraps(run)
    async def handler(call: Call, op: ToolOp[Any]) -> Answer:
        turn = await Turn.begin(call, op)
        try:
            answer = await run(turn, op)
        except SvaError as error:
            why = (await turn.mask()).text(str(error).encode(errors="backslashreplace").decode())
            answer = Answer(refusal=wire.Failure(error.code, why, error.job_id))
        answer.seen = turn.marks.shown
        with suppress(SvaError):  # This answer matters more, and the news stays in the inbox.
            await turn.add_notices(answer)
        return answer


def ends_by_itself(job: Job) -> bool:
    return not job.is_service and not job.needs_input
