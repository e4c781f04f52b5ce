"""What each request means."""

import asyncio
import os
from collections.abc import Callable

from msgspec.structs import replace

from supervisord_agent_client import (
    CursorInvalid,
    Endpoints,
    Invalid,
    Job,
    OutputExpired,
    Status,
    wire,
)
from supervisord_agent_client.home import Home

from .. import __version__, idle
from ..settings import Settings
from . import ledger, output, queries, submission, trouble
from .control import StillConnected
from .inbox import Inboxes
from .live import any_of
from .store import Store
from .supervisor import Supervisor

# `start` waits this long at most to be able to give the job's PID.
_SPAWN_PATIENCE = 5.0


class Service:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        store: Store,
        supervisor: Supervisor,
        shut_down: Callable[[], None],
    ) -> None:
        self._home = home
        self._settings = settings
        self._store = store
        self._supervisor = supervisor
        self._shut_down = shut_down
        self._inboxes = Inboxes(store)

    async def handle(self, request: wire.Request, still_connected: StillConnected) -> object:
        owner, wait, store = request.owner, request.wait, self._store
        match op := request.request:
            case wire.Start():
                return await self._start(owner, op, wait, still_connected)
            case wire.Resolve():
                return [job.id for job in await store.run(queries.find_all, owner, op.ids)]
            case wire.Wait(ids=[]):
                raise Invalid("There is nothing to wait for. Give at least one job id.")
            case wire.Wait():
                return await self._wait(await store.run(queries.find_all, owner, op.ids), wait)
            case wire.PickUp():
                job = await store.run(ledger.pick_up, owner, op.key, op.seal)
                return job and await self._wait([job], wait)
            case wire.List():
                return await self._describe(await store.run(queries.listing, owner, op))
            case wire.Read():
                return await self._read(await store.run(queries.find, owner, op.id), op, wait)
            case wire.Cancel():
                # Shielded: a cancel that has arrived is carried out, whoever stops waiting.
                return await asyncio.shield(self._cancel(owner, op))
            case wire.Signal():
                return await self._signal(await store.run(queries.find, owner, op.id), op)
            case wire.Replay():
                return await self._replay(op)
            case wire.Inbox():
                page = await self._inboxes.read(owner, op.after, wait)
                return wire.InboxPage(await self._describe(page.jobs, tails=True), page.next)
            case wire.Ack():
                await self._inboxes.acknowledge(owner, op)
            case wire.GetIdle():
                return idle.from_counts(*await self._counts())
            case wire.GetStatus():
                return await self._status()
            case wire.Shutdown():
                status = await self._status()
                self._shut_down()
                return status
        return None

    async def _start(
        self, owner: str, op: wire.Start, wait: float | None, still_connected: StillConnected
    ) -> wire.Started:
        prepared = submission.prepare(owner, op.job, op.token, self._settings)
        started = await self._store.run(ledger.accept, prepared, self._settings)
        job = started.job
        attending = op.attend and started.yours
        if attending:
            self._inboxes.attend(job, still_connected)
        if wait == 0:
            if job.state == "running" and (live := self._supervisor.live.get(job.id)):
                await live.settled(_SPAWN_PATIENCE)
            return wire.Started(await self._wait([job], 0), started.yours)
        try:
            job = await self._wait([job], wait)
        finally:
            if attending and not job.done:
                self._inboxes.reveal(job.id)
        return wire.Started(job, started.yours)

    async def _wait(self, jobs: list[Job], wait: float | None) -> Job:
        """The first of the jobs to have finished, else the first listed. They may be stale."""
        live = [self._supervisor.live.get(job.id) for job in jobs]
        endings = [each.ended for each in live if each is not None]
        if len(endings) == len(jobs) and wait != 0:
            await any_of(endings, wait)
        if ended := [ending.result() for ending in endings if ending.done()]:
            jobs = ended
        elif not all(job.done for job in jobs):
            jobs = await self._store.run(queries.find_all, "", [job.id for job in jobs])
        finished = (job for job in jobs if job.done)
        first = min(finished, key=lambda job: job.finished_at or "", default=jobs[0])
        return await self._with_tail(first)

    async def _read(self, job: Job, op: wire.Read, wait: float | None) -> wire.Piece:
        if op.stream == "stderr" and job.stderr == "merged":
            raise Invalid(
                f"Job {job.id} has its stderr merged into its output. Read the output, or start "
                "jobs with stderr set to separate."
            )
        loop, folder = asyncio.get_running_loop(), self._supervisor.folder(job.id)
        deadline = None if wait is None else loop.time() + wait
        written = op.offset
        while True:
            # Both are noted before the read, so that its bytes are at least as new.
            live = self._supervisor.live.get(job.id)
            spawned = (live or job).pid is not None
            try:
                found = await asyncio.to_thread(output.read, folder, op.stream, op.offset, op.limit)
            except (FileNotFoundError, NotADirectoryError):
                if spawned:
                    raise OutputExpired(
                        f"The output of job {job.id} was deleted from {job.dir}. "
                        "Its state and exit code are still there to get.",
                        job.id,
                    ) from None
                found = output.Slice(op.offset, b"", 0)
            except OSError as error:
                raise trouble.explain(self._home, error) from error
            left = None if deadline is None else deadline - loop.time()
            if found.size > op.offset or live is None or (left is not None and left <= 0):
                return wire.Piece(
                    data=found.data,
                    next_offset=found.offset + len(found.data),
                    dropped=found.offset - op.offset,
                    size=found.size,
                    done=live is None,
                )
            news = live.watch(op.stream, written)
            await any_of([news, live.ended], left)
            if news.done():  # The keeper's count differs from the file's if someone truncated it.
                written = max(written, news.result().get(op.stream, 0))
            if live.ended.done():
                job = live.ended.result()

    async def _cancel(self, owner: str, op: wire.Cancel) -> Job:
        job = await self._store.run(queries.find, owner, op.id)
        return await self._with_tail(await self._supervisor.cancel(job, op.grace))

    async def _signal(self, job: Job, op: wire.Signal) -> Job:
        if job.state == "queued":
            raise Invalid(
                f"Job {job.id} is queued, so it has no process yet. Wait for it, or cancel it.",
                job.id,
            )
        if (live := self._supervisor.live.get(job.id)) is not None:
            sent = live.signal(op.signal, op.token or wire.new_token())
            await any_of([sent, live.ended], None)
        return await self._wait([job], 0)

    async def _replay(self, op: wire.Replay) -> wire.EventPage:
        store = self._store
        if op.store_id not in (None, store.id):
            raise CursorInvalid(
                f"The cursor is from store {op.store_id}, but this is store {store.id}, so the "
                "database was replaced. Start again from 0."
            )
        if op.since is None:
            return wire.EventPage(store.id, store.seq, [])
        if op.since > store.seq:
            raise CursorInvalid(
                f"The cursor {op.since} is past the newest event, {store.seq}, so it is from "
                "another store or the disk was rolled back. Start again from 0."
            )
        events = await store.run(queries.events_after, op.since)
        return wire.EventPage(store.id, store.seq, events)

    async def _counts(self) -> tuple[int, int]:
        running, queued = await self._store.run(queries.running_and_queued)
        return running + len(self._supervisor.strangers), queued

    async def _status(self) -> Status:
        running, queued = await self._counts()
        return Status(
            pid=os.getpid(),
            version=__version__,
            home=str(self._home),
            store_id=self._store.id,
            seq=self._store.seq,
            running=running,
            queued=queued,
            endpoints=Endpoints(self._home.endpoint("control"), self._home.endpoint("events")),
        )

    async def _with_tail(self, job: Job) -> Job:
        if job.done and not job.output_bytes and not job.leftover_pids:
            return replace(job, tail="")
        return (await self._describe([job], tails=True))[0]

    async def _describe(self, jobs: list[Job], *, tails: bool = False) -> list[Job]:
        """Add what the database does not hold."""
        pids = {job.id: live.pid for job in jobs if (live := self._supervisor.live.get(job.id))}

        def describe(job: Job) -> Job:
            folder = self._supervisor.folder(job.id)
            if job.state == "running":
                job = replace(job, pid=pids.get(job.id), output_bytes=output.size_of(folder))
            if not tails:
                return job
            try:
                return replace(job, tail=output.tail(folder))
            except OSError as error:
                if trouble.out_of_descriptors(error):
                    return replace(job, tail=f"[the output cannot be read just now: {error}]\n")
            missing = f"[the output is no longer in {job.dir}]\n"
            return replace(job, tail=missing if job.output_bytes else "")

        return await asyncio.to_thread(lambda: [describe(job) for job in jobs]) if jobs else []
