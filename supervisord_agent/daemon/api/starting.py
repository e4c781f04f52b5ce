"""The requests that give the daemon new work."""

import asyncio
from functools import partial

from msgspec import convert

from supervisord_agent.keeper.sandbox import probe
from supervisord_agent.shell.prelude import Session
from supervisord_agent.store import admission, schedules, validation
from supervisord_agent_client import Invalid, Job, Schedule
from supervisord_agent_client.protocol import wire

from .. import directories
from ..supervision import readiness
from .jobs import outcome
from .table import Call, Daemon, handles, shielded

# How long `start` waits for the job's PID.
_SPAWN_TIMEOUT = 5.0


@handles
async def start(call: Call, op: wire.Start) -> wire.Started:
    kept = await call.daemon.shells.begin(call.owner, op.job) if op.job.session else None
    return await start_from(call, op, kept and kept.session)


async def start_from(call: Call, op: wire.Start, shell: Session | None) -> wire.Started:
    daemon = call.daemon
    paced = op.attend and call.wait == 0
    prepared = validation.prepare(
        call.owner, op.job, op.token, daemon.settings, session=shell, paced=paced
    )
    if op.job.service and (conditions := validation.ready_when(op.job)):
        await readiness.parse(convert(conditions, wire.CheckReady))
    await check_confinement(call, op.job, prepared)
    started = await directories.submit(daemon.store, admission.accept, prepared)
    job = started.job
    attending = op.attend and started.yours
    if attending:
        daemon.inboxes.attend(job, call.caller.still_connected)
        if live := daemon.supervisor.live.get(job.id):
            live.attendant = call.caller.connection
    if call.wait == 0:
        return wire.Started(await once_spawned(call, job), started.yours)
    try:
        job = await outcome(call, job)
    finally:
        if attending and not job.done:
            daemon.inboxes.reveal(job.id)
    return wire.Started(job, started.yours)


async def once_spawned(call: Call, job: Job) -> Job:
    live = await call.daemon.supervisor.current(job)
    await live.settled(_SPAWN_TIMEOUT)
    return await call.daemon.views.one(live.job)


@handles
@shielded
async def add_schedule(call: Call, op: wire.AddSchedule) -> Schedule:
    await check_confinement(call, op.job)
    prepared = schedules.prepare(call.owner, op, call.daemon.settings)
    added = await directories.submit(call.daemon.store, partial(schedules.add, op=op), prepared)
    call.daemon.dispatcher.wake()
    return added


async def check_confinement(
    call: Call, spec: wire.JobSpec, job: validation.Submission | None = None
) -> None:
    """Refuse new work that would run in a stranger's confinement, or without its sandbox.

    A known key is not new.
    """
    stranger = call.daemon.callers.objection(call.caller)
    if (objection := stranger or await _sandbox_objection(call.daemon, spec)) is None:
        return
    if job is None or await directories.submit(call.daemon.store, admission.by_key, job) is None:
        if stranger:
            call.caller.suggest_replacing()
        raise objection


async def _sandbox_objection(daemon: Daemon, spec: wire.JobSpec) -> Invalid | None:
    if spec.sandbox is None or spec.sandbox in daemon.working_sandboxes:
        return None
    if obstacle := await asyncio.to_thread(probe.obstacle, spec.sandbox == "offline"):
        return Invalid(f"Cannot enforce the sandbox, so the job was not accepted: {obstacle}")
    daemon.working_sandboxes.add(spec.sandbox)  # If it stops working, keepers start nothing.
    return None
