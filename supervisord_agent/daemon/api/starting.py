"""The requests that give the daemon new work."""

import asyncio
from functools import partial

from msgspec import convert
from msgspec.structs import asdict, replace

from supervisord_agent.keeper.sandbox import probe
from supervisord_agent.rules import targets
from supervisord_agent.shell.prelude import Session
from supervisord_agent.store import admission, dependencies, queries, schedules, validation
from supervisord_agent.store.activity import label
from supervisord_agent.store.sessions import StoredState
from supervisord_agent_client import DuplicateJob, Invalid, Job, NotFound, Restarted, Schedule
from supervisord_agent_client.protocol import wire

from .. import directories
from ..supervision import readiness
from .jobs import outcome
from .steering import cancellation_of
from .table import Call, handles, shielded

# How long `start` waits for the job's PID.
_SPAWN_TIMEOUT = 5.0


@handles
async def start(call: Call, op: wire.Start) -> wire.Started:
    if not op.job.session:
        return await start_from(call, op, None)
    stored = StoredState(call.daemon.home, call.owner, wire.confinement_of(op.job))
    return await start_from(call, op, await asyncio.to_thread(stored.begin, op.job.key))


async def start_from(call: Call, op: wire.Start, shell: Session | None) -> wire.Started:
    daemon = call.daemon
    paced = op.attend and call.wait == 0
    prepared = validation.prepare(
        call.owner, op.job, op.token, daemon.settings, session=shell, paced=paced
    )
    if op.job.service and (conditions := validation.ready_when(op.job)):
        await readiness.parse(convert(conditions, wire.CheckReady))
    started = await accept(call, prepared)
    job = started.job
    attending = op.attend and started.yours
    if attending:
        daemon.inboxes.attend(job, call.caller.still_connected)
        if live := daemon.supervisor.live.get(job.id):
            live.attendant = call.caller.connection
    if call.wait == 0:
        return wire.Started(await _once_spawned(call, job), started.yours)
    try:
        job = await outcome(call, job)
    finally:
        if attending and not job.done:
            daemon.inboxes.reveal(job.id)
    return wire.Started(job, started.yours)


async def accept(call: Call, submission: validation.Submission) -> wire.Started:
    await _check_confinement(call, submission.spec, submission)
    return await directories.submit(call.daemon.store, admission.accept, submission)


async def _once_spawned(call: Call, job: Job) -> Job:
    live = await call.daemon.supervisor.current(job)
    await live.settled(_SPAWN_TIMEOUT)
    return await call.daemon.views.one(live.job)


@handles
@shielded
async def add_schedule(call: Call, op: wire.AddSchedule) -> Schedule:
    await _check_confinement(call, op.job)
    prepared = schedules.prepare(call.owner, op, call.daemon.settings)
    added = await directories.submit(call.daemon.store, partial(schedules.add, op=op), prepared)
    call.daemon.dispatcher.wake()
    return added


@handles
@shielded
async def restart(call: Call, op: wire.Restart) -> Restarted:
    """A new job in place of an old one, and of those that were skipped because of it.

    Each new job has a key that follows from the request's. So a client that sends the request again
    after a crash completes the work, and repeats none of it.
    """
    live, store = await call.track(op.id), call.daemon.store
    old, warnings, requeued = live.job, [], []
    cancellation = cancellation_of(call, old, op.by, op.reason)
    accept_restart = partial(admission.accept_restart, restart=cancellation)
    # Check first, so that a refusal leaves the old job running.
    submission, is_new = await _successor(call, op, old, [], [])
    if is_new:
        warnings += [
            f"Job {label(later)} waited for the old job to end, and does not wait for the new one."
            for later in await store.run(dependencies.waiting_for, old.id)
            if old.id in later.after_any
        ]
        # Those who wait for the old job hear of its end at once, so the new id is chosen now.
        promise = cancellation | {"next_id": admission.new_id()}
        await call.daemon.supervisor.cancel(live, op.grace, promise)
    new = await directories.submit(store, accept_restart, submission)
    for earlier in await store.run(dependencies.never_met, old):
        unmet = "is not ready" if earlier.is_service else "has not succeeded"
        how = earlier.broken_stages[0] if earlier.ok and earlier.broken_stages else earlier.state
        warnings.append(
            f"Job {new.id} runs although it was to come after job {label(earlier)}, which "
            f"{unmet if earlier.id in old.after else 'has not ended'} ({how})."
        )
    if op.with_skipped:
        for skipped in await store.run(dependencies.skipped_because_of, new):
            again = replace(op, key=f"restart/{new.id}/{skipped.id}", extra_env={})
            after, after_any = await store.run(dependencies.stand_ins, skipped)
            try:
                submission, _ = await _successor(call, again, skipped, after, after_any)
                job = await directories.submit(store, accept_restart, submission)
            except (Invalid, NotFound, DuplicateJob) as refusal:  # It must not stop the others.
                warnings.append(f"Job {label(skipped)} was not queued again. {refusal}")
                continue
            if job.state == "skipped":
                warnings.append(f"Job {label(job)} was skipped again. {job.reason}")
            else:
                requeued.append(job.id)
    elif not old.done:
        found = await store.run(dependencies.skipped_because_of, new)
        if waited := [label(job) for job in found if old.id in job.after]:
            warnings.append(
                f"The jobs that waited for the old one were skipped: {', '.join(waited[:10])}. "
                "A restart with with_skipped (--with-skipped) queues them again."
            )
    return Restarted(**asdict(await _once_spawned(call, new)), requeued=requeued, warnings=warnings)


async def _successor(
    call: Call, op: wire.Restart, old: Job, after: list[str], after_any: list[str]
) -> tuple[validation.Submission, bool]:
    """The job that replaces `old`, and whether its key is still unused."""
    store = call.daemon.store
    spec = await store.run(queries.spec_of, old)
    variables = {**await store.run(queries.extra_env_of, old.id), **op.extra_env}
    has_own_env = bool(spec.service and spec.env)
    env = spec.env if has_own_env else op.env
    shell, stored = None, StoredState(call.daemon.home, old.owner, wire.confinement_of(spec))
    if spec.session:
        shell = Session(await asyncio.to_thread(stored.read), record="")
    if (target := await store.run(queries.target_of, old.id)) is not None:
        if shell is not None:  # The session may have chosen another target since.
            env = dict(targets.in_session(env, shell.state.exported(targets.is_kept)))
            shell = shell._replace(state=shell.state.without(targets.is_kept))
        env = targets.restored(target, env)
    spec = replace(
        spec,
        key=op.key,
        env=env,
        extra_env={name: value for name, value in variables.items() if value is not None},
        after=after,
        after_any=after_any,
        delay=0.0,
    )
    new = validation.prepare(
        old.owner, spec, None, call.daemon.settings, previous_id=old.id, session=shell
    )
    await _check_confinement(call, spec, new)
    is_new = await directories.submit(store, admission.precheck, new) is None
    if is_new and (erased := sorted(variables.keys() - spec.extra_env.keys())):
        raise Invalid(
            f"Job {old.id} was given {', '.join(erased)[:500]}, and clean-up has erased the "
            "values. Restart it with each of them in extra_env (--env), or start a new job.",
            old.id,
        )
    is_known = target is None and has_own_env
    if is_new and not is_known and (names := targets.unconfirmed(target, env, variables)):
        raise Invalid(
            f"Job {old.id} may have had another {', '.join(names)[:500]} than you have, and "
            "sva does not have its value. Restart it with each of them in extra_env (--env), "
            "or start a new job.",
            old.id,
        )
    return new, is_new


async def _check_confinement(
    call: Call, spec: wire.JobSpec, job: validation.Submission | None = None
) -> None:
    """Refuse new work that would run in a stranger's confinement, or without its sandbox.

    A key that has a job already is not new work, so it is let through.
    """
    daemon = call.daemon
    objection = stranger = daemon.callers.objection(call.caller)
    if not stranger and spec.sandbox and spec.sandbox not in daemon.working_sandboxes:
        if cause := await asyncio.to_thread(probe.obstacle, spec.sandbox == "offline"):
            objection = Invalid(f"Cannot enforce the sandbox, so the job was not accepted: {cause}")
        else:  # If it stops working, keepers start nothing.
            daemon.working_sandboxes.add(spec.sandbox)
    if objection is None:
        return
    if job is None or await directories.submit(daemon.store, admission.by_key, job) is None:
        if stranger:
            call.caller.suggest_replacing()
        raise objection
