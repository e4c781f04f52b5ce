"""The handler of each request."""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar, assert_never

from msgspec import convert
from msgspec.structs import asdict, replace

from supervisord_agent import __version__
from supervisord_agent.files import hold
from supervisord_agent.files.job_folder import jobs_with_leftovers
from supervisord_agent.idle import leftovers, unrelayed
from supervisord_agent.idle.survey import decide, survey
from supervisord_agent.keeper.sandbox import probe
from supervisord_agent.settings import Settings
from supervisord_agent.store import (
    activity,
    admission,
    errors,
    lifecycle,
    listing,
    queries,
    queues,
    schedules,
    validation,
)
from supervisord_agent.store.writer import Store, Transaction
from supervisord_agent.system.processes import PID_NAMESPACE
from supervisord_agent_client import CursorInvalid, Idle, Invalid, Job, Restarted, Schedule, Status
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire

from .. import directories, troubles
from ..cleaner import Cleaner
from ..dispatcher import Dispatcher
from ..output import artifacts
from ..supervision import readiness, ready_watch
from ..supervision.live_job import LiveJob
from ..supervision.supervisor import Supervisor
from ..wait_deadline import Deadline
from . import job_input, steering, streams
from .callers import Callers
from .control_socket import Caller
from .inbox import Inboxes
from .job_view import JobViews
from .readers import Readers
from .restart import Restart
from .shell_states import ShellStates, shell_name

T = TypeVar("T")

# How long `start` waits for the job's PID.
_SPAWN_TIMEOUT = 5.0
# No event says that a grace period or a leftover process has ended, so an idle wait polls.
_IDLE_RECHECK = 1.0


class Handlers:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        store: Store,
        supervisor: Supervisor,
        dispatcher: Dispatcher,
        cleaner: Cleaner,
        callers: Callers,
        shut_down: Callable[[], None],
        activate: Callable[[], Awaitable[bool]],
    ) -> None:
        self._home = home
        self._settings = settings
        self._store = store
        self._supervisor = supervisor
        self._dispatcher = dispatcher
        self._cleaner = cleaner
        self._callers = callers
        self._shut_down = shut_down
        self._activate = activate
        self._inboxes = Inboxes(store)
        self._readers = Readers(supervisor)
        self._shells = ShellStates(str(home), store)
        self._views = JobViews(str(home), store, supervisor)
        self._working_sandboxes: set[str] = set()

    async def handle(self, request: wire.Request, caller: Caller) -> object:
        try:
            self._callers.admit(caller, request.request)
            return await self._handle(request, caller)
        except OSError as error:
            raise errors.explain(self._home, error) from error

    async def _handle(self, request: wire.Request, caller: Caller) -> object:
        owner, wait, store = request.owner, request.wait, self._store

        async def track(id_or_name: str) -> LiveJob:
            return (await self._supervisor.track(owner, [id_or_name]))[0]

        match op := request.request:
            case wire.Start():
                return await self._start(owner, op, wait, caller)
            case wire.Ack():
                await self._inboxes.acknowledge(owner, op)
            case wire.Resolve():
                return [job.id for job in await store.run(queries.find_all, owner, op.ids)]
            case wire.Find():
                return await store.run(queries.find_loosely, owner, op.id)
            case wire.Wait(ids=[]):
                raise Invalid("There is nothing to wait for. Give at least one job id.")
            case wire.Wait():
                return await self._wait(owner, op, wait, caller)
            case wire.WaitReady():
                return await self._wait_ready(await track(op.id), op, wait)
            case wire.CheckReady():
                await readiness.parse(op)
            case wire.PickUp():
                found = await store.run(admission.pick_up, owner, op.key, op.seal)
                return found and await self._await(found, wait)
            case wire.List():
                return await self._list(owner, op)
            case wire.Read():
                return await streams.read(await track(op.id), op, wait)
            case wire.Pace():
                with self._cleaner.sparing(op.id):
                    await self._readers.pace(op)
            case wire.Search():
                return await streams.search(await track(op.id), op, wait)
            case wire.GetExcerpt():
                return await streams.excerpt(await track(op.id), op)
            case wire.GetLines():
                return await streams.lines(await track(op.id), op)
            case wire.Download():
                return await _download((await track(op.id)).job, op)
            case wire.Send():
                return await job_input.send(await track(op.id), op)
            case wire.Resize():
                await job_input.resize(await track(op.id), op)
            case wire.GetScreen():
                return await job_input.screen(await track(op.id))
            # These two are shielded, so that they are carried out even if the client stops waiting.
            case wire.Cancel():
                return await asyncio.shield(self._cancel(owner, op))
            case wire.Restart():
                return await asyncio.shield(self._restart(owner, op, caller))
            case wire.Signal():
                return await self._signal(await track(op.id), op)
            case wire.Pause() | wire.Resume():
                job = await steering.set_paused(await track(op.id), isinstance(op, wire.Pause))
                return await self._views.one(job)
            case wire.SetPriority():
                change = steering.set_priority(store, await track(op.id), op.priority)
                return await self._views.one(await asyncio.shield(change))
            case wire.Replay():
                return await self._replay(op)
            case wire.Inbox():
                page = await self._inboxes.read(owner, op, wait)
                return wire.InboxPage(await self._views.many(page.jobs, tails=True), page.next)
            case wire.PeekInbox():
                head = await self._inboxes.peek(owner, op)
                return replace(head, jobs=await self._views.many(head.jobs, tails=True))
            case wire.GetShellState():
                return await self._shells.describe(shell_name(owner, op.sandbox))
            case wire.KeepShellState():
                return await asyncio.shield(self._shells.keep(owner, op.id))
            case wire.ResetShellState():
                return await self._shells.reset(shell_name(owner, op.sandbox), op.only_cwd)
            case wire.GetQueues():
                return await store.run(queues.list_queues)
            case wire.SetQueue():
                return await self._dispatch_after(store.run(queues.set_paused, op.name, op.paused))
            case wire.SetSlots():
                return await self._dispatch_after(store.run(queues.set_slots, op.name, op.slots))
            case wire.ResetSlots():
                return await self._dispatch_after(store.run(queues.reset_slots, op.name))
            case wire.AddSchedule():
                return await asyncio.shield(self._add_schedule(owner, op, caller))
            case wire.RemoveSchedule():
                return await self._dispatch_after(store.run(schedules.remove, owner, op.name))
            case wire.GetSchedules():
                return await store.run(schedules.listing, None if op.all_owners else owner)
            case wire.GetIdle():
                return await self._idle(op, wait)
            case wire.Release():
                await self._dispatch_after(store.run(lambda tx: hold.release(tx.home)))
            case wire.Activate():
                return await asyncio.shield(self._activate())
            case wire.Clean():
                return await self._cleaner.clean(op)
            case wire.GetStatus():
                return self.status()
            case wire.Shutdown():
                status = self.status()
                self._shut_down()
                return status
            case wire.Abandon():
                pass  # `ControlServer` has cancelled the request that it names.
            case _:
                assert_never(op)
        return None

    def _dispatch_after(self, work: asyncio.Future[T]) -> asyncio.Future[T]:
        self._dispatcher.wake()  # The store runs work in order, so the pass will see the change.
        return work

    async def _check_confinement(
        self, caller: Caller, spec: wire.JobSpec, job: validation.Submission | None = None
    ) -> None:
        """Refuse new work that would run in a stranger's confinement, or without its sandbox.

        A known key is not new.
        """
        stranger = self._callers.objection(caller)
        if (objection := stranger or await self._sandbox_objection(spec)) is None:
            return
        known = None
        if job is not None:
            known = await directories.submit(self._store, admission.by_key, job)
        if known is None:
            if stranger:
                caller.suggest_replacing()
            raise objection

    async def _sandbox_objection(self, spec: wire.JobSpec) -> Invalid | None:
        if spec.sandbox is None or spec.sandbox in self._working_sandboxes:
            return None
        if obstacle := await asyncio.to_thread(probe.obstacle, spec.sandbox == "offline"):
            return Invalid(f"Cannot enforce the sandbox, so the job was not accepted: {obstacle}")
        self._working_sandboxes.add(spec.sandbox)  # If it stops working, keepers start nothing.
        return None

    async def _add_schedule(self, owner: str, op: wire.AddSchedule, caller: Caller) -> Schedule:
        await self._check_confinement(caller, op.job)
        prepared = schedules.prepare(owner, op, self._settings)
        added = await directories.submit(self._store, partial(schedules.add, op=op), prepared)
        self._dispatcher.wake()
        return added

    async def _start(
        self, owner: str, op: wire.Start, wait: float | None, caller: Caller
    ) -> wire.Started:
        shell = await self._shells.begin(owner, op.job, records=True)
        paced = op.attend and wait == 0
        prepared = validation.prepare(
            owner, op.job, op.token, self._settings, session=shell, paced=paced
        )
        if op.job.service and (conditions := validation.ready_when(op.job)):
            await readiness.parse(convert(conditions, wire.CheckReady))
        await self._check_confinement(caller, op.job, prepared)
        started = await directories.submit(self._store, admission.accept, prepared)
        job = started.job
        attending = op.attend and started.yours
        if attending:
            self._inboxes.attend(job, caller.still_connected)
            if live := self._supervisor.live.get(job.id):
                live.attendant = caller.connection
        if wait == 0:
            return wire.Started(await self._once_spawned(job), started.yours)
        try:
            job = await self._await(job, wait)
        finally:
            if attending and not job.done:
                self._inboxes.reveal(job.id)
        return wire.Started(job, started.yours)

    async def _wait(self, owner: str, op: wire.Wait, wait: float | None, caller: Caller) -> Job:
        jobs = await self._supervisor.track(owner, op.ids)
        for live in jobs if wait != 0 and not op.or_input else ():
            if live.attendant == caller.connection:  # It wants the result, and not the output.
                live.expect_no_reader()
        live = await _first(jobs, wait, op.or_input)
        return await self._views.one(live.job, live.small_output, measured=True)

    async def _list(self, owner: str, op: wire.List) -> list[Job]:
        among = None
        if op.with_leftovers:
            among = await asyncio.to_thread(jobs_with_leftovers, str(self._home))
        read = self._store.read_aside if listing.may_read_the_history(op) else self._store.read
        jobs = await read(listing.jobs, owner, op, among)
        return await self._views.many(jobs, measured=not op.without_usage)

    async def _await(self, job: Job, wait: float | None) -> Job:
        live = await _first([await self._supervisor.current(job)], wait)
        return await self._views.one(live.job, live.small_output)

    async def _once_spawned(self, job: Job) -> Job:
        live = await self._supervisor.current(job)
        await live.settled(_SPAWN_TIMEOUT)
        return await self._views.one(live.job)

    async def _wait_ready(self, live: LiveJob, op: wire.WaitReady, wait: float | None) -> Job:
        has_conditions = op.log or op.port or op.http
        if not has_conditions:
            op = replace(ready_watch.own_conditions(live.job), status=op.status, fail=op.fail)
        if (why_not := await readiness.wait_ready(live, op, wait)) is not None:
            return await self._views.one(replace(live.job, ready=False, reason=why_not))
        if live.job.ready_when and (has_conditions or op.status or not live.is_up):
            # Only the service's own conditions may start the jobs that wait for it.
            return await self._views.one(replace(live.job, ready=True), measured=True)
        job = await self._store.run(lifecycle.note_ready, live.job.id, live.job.attempt)
        return await self._views.one(job, measured=True)

    async def _cancel(self, owner: str, op: wire.Cancel) -> Job:
        (live,) = await self._supervisor.track(owner, [op.id])
        if op.signal is not None:
            steering.check_first_signal(live)
        return await self._views.one(await self._supervisor.cancel(live, op.grace, op.signal))

    async def _restart(self, owner: str, op: wire.Restart, caller: Caller) -> Restarted:
        (live,) = await self._supervisor.track(owner, [op.id])
        check_caller = partial(self._check_confinement, caller)
        restart = Restart(op, self._settings, self._store, self._shells, check_caller)
        job = await self._once_spawned(await restart.carry_out(self._supervisor, live))
        return Restarted(**asdict(job), requeued=restart.requeued, warnings=restart.warnings)

    async def _signal(self, live: LiveJob, op: wire.Signal) -> Job:
        if live.job.state == "queued":
            raise Invalid(
                f"Job {live.job.id} is queued, so it has no process. Wait for it, or cancel it.",
                live.job.id,
            )
        await live.order_once("signal", op.token or wire.new_token(), signal=op.signal)
        return await self._views.one(live.job)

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

    async def _idle(self, op: wire.GetIdle, wait: float | None) -> Idle:
        def check_and_hold(tx: Transaction, left: leftovers.Leftovers, seq: int) -> Idle | None:
            """One piece of work, so that no job starts between the check and the hold."""
            jobs = activity.measure(tx.db)
            jobs.running.count += self._supervisor.count_unknown_jobs()
            jobs.unrelayed = unrelayed.count(tx.db, tx.home)
            answer = decide(survey(jobs, left, tx.home), op.strict, op.quiet)
            if answer.idle and activity.task_ended_after(tx.db, seq):
                return None  # It may have left processes that we have not asked about.
            if answer.idle and op.hold:
                return replace(answer, held_until=hold.begin(tx.home, op.hold))
            return answer

        async def check() -> Idle:
            while True:
                seq = self._store.seq
                left = await asyncio.to_thread(leftovers.find, str(self._home))
                if (answer := await self._store.run(check_and_hold, left, seq)) is not None:
                    return answer

        deadline = Deadline(wait)
        while not (answer := await check()).idle and not deadline.passed:
            tasks = (live for live in self._supervisor.live.values() if not live.job.is_service)
            if task := next((live for live in tasks if live.job.state == "running"), None):
                await deadline.wait(task.changed)
            else:
                await asyncio.sleep(min(_IDLE_RECHECK, deadline.left))
        return answer

    def status(self) -> Status:
        counts = Counter(live.job.state for live in self._supervisor.live.values())
        return Status(
            pid=os.getpid(),
            version=__version__,
            home=str(self._home),
            store_id=self._store.id,
            seq=self._store.seq,
            running=counts["running"] + self._supervisor.count_unknown_jobs(),
            queued=counts["queued"],
            endpoints=self._home.endpoints(),
            oldest_cursor=self._store.cleaned_seq,
            troubles=troubles.current(live.job for live in self._supervisor.live.values()),
            pid_namespace=PID_NAMESPACE,
        )


async def _download(job: Job, op: wire.Download) -> bytes:
    location = next((each["location"] for each in job.artifacts if each["path"] == op.path), "/")
    return await directories.use(os.fsencode(location), partial(artifacts.read, job, op))


async def _first(jobs: list[LiveJob], wait: float | None, or_input: bool = False) -> LiveJob:
    """The job that finished first. Failing that, one that asks for input, or the first one."""
    deadline = Deadline(wait)
    while True:
        if finished := [live for live in jobs if live.job.done]:
            return min(finished, key=lambda live: live.job.finished_at or "")
        if or_input and (asking := [live for live in jobs if live.job.needs_input]):
            return asking[0]
        if deadline.passed:
            return jobs[0]
        await deadline.wait(*(live.changed if or_input else live.ended for live in jobs))
