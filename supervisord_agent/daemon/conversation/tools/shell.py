"""`shell`: starting a command from the session's state, and waiting for its result."""

import asyncio
import os
from pathlib import PurePath

from msgspec.structs import asdict, replace

from supervisord_agent.shell.prelude import Session
from supervisord_agent.shell.state import State
from supervisord_agent.store import admission, validation
from supervisord_agent.store.sessions import StoredState, of_job
from supervisord_agent_client import DuplicateJob, Invalid, Job, KeyConflict, ShellState
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.protocol.conversation import (
    Ran,
    Recover,
    RunShell,
    Seen,
    Since,
    refuse_masks,
)

from ...api import jobs, starting, steering
from ...api.table import Call, handles
from ...supervision import readiness
from ...wait_deadline import Deadline
from .login import log_in
from .silence import falls_silent
from .staleness import changed_files
from .terminal import await_reply, wanted_a_terminal
from .turn import Turn, ends_by_itself, tool
from .variables import added_variables

_BACK_AT_THE_START = "You are back in the directory where you started"


@tool
async def shell(turn: Turn, op: RunShell) -> Ran:
    call, ran, deadline = turn.call, Ran(), Deadline(turn.call.wait)
    if op.masked:
        refuse_masks(validation.shown(validation.command_and_script(op.job)[0]))
    if op.ready and op.job.sandbox == "offline" and (op.ready.port or op.ready.http):
        raise Invalid(
            "Not started: each command here has a network of its own, so nothing else can "
            "reach its ports. Use ready.log, or run the server and its client in one command."
        )
    if op.ready:
        await readiness.parse(op.ready)
    # Nothing stays in `extra_env`, which would be stored with every command.
    spec = replace(op.job, env=op.job.env | added_variables(op.job, op.job.pty), extra_env={})
    spec.strict_after = spec.interrupt_at_timeout = True
    spec.after = [(await turn.find(each)).job.id for each in spec.after]
    stored = StoredState(call.daemon.home, call.owner, wire.confinement_of(spec))
    session = await _begin(turn, op, stored, ran) if spec.session else None
    if session and op.only_login:
        session = Session(replace(session.state, cwd=None), record="")
    start_cwd, own_cwd = (os.fsdecode(wire.to_bytes(each)) for each in (spec.cwd, op.cwd or ""))
    spec.cwd = wire.to_os_text(PurePath((session and session.state.cwd) or start_cwd, own_cwd))
    beside = await _tasks_near(turn, spec)
    wait = 0 if op.ready or spec.pty else min(op.shell_wait, deadline.left)
    patience = Deadline(min(op.longer_wait, deadline.left))
    try:
        started = await _start(turn, op, spec, session, wait)
    except DuplicateJob as error:
        if not _is_replaced(twin := (await call.track(error.job_id or "")).job, call.owner, spec):
            return await _refuse_twin(turn, error, twin, spec)
        ran.replaced = (await steering.cancel(call, wire.Cancel(twin.id))).id
        turn.marks.unsaved.endings[ran.replaced] = turn.marks.shown.endings[ran.replaced] = True
        started = await _start(turn, op, spec, session, wait)
    live, job = await call.daemon.supervisor.current(started.job), started.job
    if op.ready:
        signs, mask = wire.WaitReady(**asdict(op.ready), id=job.id), await turn.mask(job)
        waiting = call._replace(wait=deadline.left)
        job = await jobs.await_ready(waiting, signs, mask, gives_up_early=True)
    elif not job.done:
        if spec.pty:
            await await_reply(live, 0, op.shell_wait, prompt=True)
        elif not job.is_service:
            ran.fell_silent = await falls_silent(turn, live, patience)
        job = await call.daemon.views.one(live.job, measured=True)
    if session:
        await _keep(stored, job, ran, None if op.ready or op.only_login else session.state)
        if op.only_login:
            ran.session_cwd = None
        if session.state.cwd and started.yours and not op.cwd and _was_hidden(job):
            _start_over_once_seen(turn, session.state)
            ran.left_directory, ran.session_cwd = True, None
    if job.state == "running" and not (job.ready or job.pty):
        await changed_files([job], str(call.daemon.home))  # So that a later look sees deletions.
    reader = await turn.reader(live, job)
    ran.wanted_a_terminal = await wanted_a_terminal(live, reader.job)
    ran.report = await reader.result(from_start=job.done)
    ran.beside = reader.mask.apply([each for each in beside if each.id != job.id])
    ran.session_cwd = reader.mask.apply(ran.session_cwd)
    if wait > 0 and started.yours and started.job.done:
        ran.is_own_result = True
        turn.marks.shown.add(Seen.of([job]))
    return ran


@handles
async def recover(call: Call, op: Recover) -> Ran:
    turn = await Turn.begin(call, op)
    ran = Ran(seen=turn.marks.shown)
    if found := await call.daemon.store.run(admission.pick_up, call.owner, op.key, seal=True):
        reader = await turn.reader(await call.daemon.supervisor.current(found))
        if op.session:
            stored = await call.daemon.store.read(of_job, found)
            await _keep(stored, found, ran, await asyncio.to_thread(stored.read))
            ran.session_cwd = reader.mask.apply(ran.session_cwd)
        ran.report = await reader.result(from_start=True, limit=op.output_limit)
        turn.marks.shown.add(Seen.of([reader.job]))
    return ran


def _is_plain_task(job: Job) -> bool:
    """It is neither a server nor a program that the model types into."""
    return ends_by_itself(job) and not (job.ready or job.pty)


async def _tasks_near(turn: Turn, spec: wire.JobSpec) -> list[Job]:
    """Work in two directories side by side is taken to be unrelated."""
    cwd = validation.shown(wire.to_bytes(spec.cwd))
    tasks = [
        job
        for job in (live.job for live in turn.unfinished())
        if job.state == "running" and _is_plain_task(job)
        if os.path.commonpath([job.cwd, cwd]) in (job.cwd, cwd) and not spec.after
    ]
    return await turn.described(tasks) if tasks else []


async def _start(
    turn: Turn, op: RunShell, spec: wire.JobSpec, session: Session | None, wait: float
) -> wire.Started:
    call, start = turn.call._replace(wait=wait), wire.Start(spec, op.token, attend=wait > 0)
    try:
        return await starting.start_from(call, start, session)
    except KeyConflict:
        if session is None:
            raise
        # The session may have changed directory since the key's first use, so retry in that one.
        spec.cwd = (await _earlier_job(call, spec) or spec).cwd
        return await starting.start_from(call, start, session)
    except validation.UnusableDirectory as error:
        if op.cwd or not session or (cwd := session.state.shown_cwd) is None:
            raise
        if isinstance(error.cause, FileNotFoundError | NotADirectoryError):
            _start_over_once_seen(turn, session.state)
            raise Invalid(
                f"Nothing was run, because {cwd} is gone. {_BACK_AT_THE_START}."
            ) from None
        raise Invalid(
            f"Nothing was run, because the session's directory {cwd} cannot be entered: "
            f"{error.cause.strerror or error.cause}. Start afresh, or give cwd if your tool can."
        ) from None


def _is_replaced(twin: Job, owner: str, spec: wire.JobSpec) -> bool:
    """Whether `spec` is a new command for the model's own service, in the same directory."""
    command, cwd = validation.command_and_script(spec)[0], wire.to_bytes(spec.cwd)
    is_namesake = twin.is_service and spec.service and (twin.owner, twin.name) == (owner, spec.name)
    is_new_version = twin.cwd == validation.shown(cwd) and twin.command != validation.shown(command)
    is_the_models = twin.stdin and not twin.restart  # A person's service is left alone.
    return is_namesake and is_new_version and is_the_models


async def _refuse_twin(turn: Turn, error: DuplicateJob, twin: Job, spec: wire.JobSpec) -> Ran:
    changed = (await changed_files([twin], str(turn.daemon.home))).get(twin.id)
    follow = f'job_wait and job_ids=["{twin.id}"]'
    why = f"Not started: this command is already running in this directory, as job {twin.id}."
    if twin.owner != turn.call.owner:
        why = (
            f"Not started: someone else is running this command in this directory, as job "
            f"{twin.id}. Do not cancel it. No notification of it will reach you, so "
            f"follow it with {follow}."
        )
    elif spec.service:  # Its name may be what is taken, and the error says which.
        why = str(error)
    elif changed and changed.count:
        why += " To run it on the files as they are now, stop it with job_cancel first."
    else:
        why += f" Get its result with {follow}, or stop it with job_cancel first."
    mask = await turn.mask(twin)
    refusal = wire.Failure(error.code, mask.text(why), twin.id)
    return Ran(refusal=refusal, since=mask.apply(Since(changed)))


async def _earlier_job(call: Call, spec: wire.JobSpec) -> Job | None:
    return await call.daemon.store.read(admission.pick_up, call.owner, spec.key, seal=False)


# If a session's directory or all of it is gone, a command could do harm elsewhere, as `rm -r *`
# would. So the call is refused, and the session starts over only once the model has seen that.


def _start_over_once_seen(turn: Turn, state: State) -> None:
    turn.marks.shown.positions[f"session/{state.version}"] = 1


async def _begin(turn: Turn, op: RunShell, stored: StoredState, ran: Ran) -> Session:
    state, _ = session = await asyncio.to_thread(stored.begin, op.job.key)
    starts_over = op.fresh or turn.marks.get(f"session/{state.version}")
    if not (starts_over or state.is_new) or await _earlier_job(turn.call, op.job):
        return session
    if starts_over:
        state = await asyncio.to_thread(stored.reset, only_cwd=not (op.fresh or state.is_lost))
    if state.is_lost:
        _start_over_once_seen(turn, state)
        raise Invalid(
            "Nothing was run, because this session's directory and variables are gone: "
            "they were cleaned up after a long pause, or lost in a crash. "
            f"{_BACK_AT_THE_START}. Set up again what the command needs."
        )
    if state.is_new:
        ran.login = await asyncio.shield(log_in(turn, op.job, stored))
    return await asyncio.to_thread(stored.begin, op.job.key)


async def _keep(stored: StoredState, job: Job, ran: Ran, began_with: State | None) -> None:
    """With `began_with`, the changes of a task that has not ended can be collected later."""

    def keep() -> tuple[State, str]:
        if job.done:  # This may be a repeat of a call that the job outlasted.
            stored.collect(job, is_awaited=True, has_dependants=True)
        elif began_with and _is_plain_task(job):
            stored.outlasts_its_call(job, began_with)
        return stored.keep(job)

    state, changes = await asyncio.to_thread(keep)
    ran.session_cwd = state.shown_cwd
    ran.unkept_options = stored.unkept
    ran.lost_changes = changes == "lost" and job.exit_code is not None


def _was_hidden(job: Job) -> bool:
    """A sandbox always shows its writable paths, but may hide where the last one went."""
    is_shown = any(map(PurePath(job.cwd).is_relative_to, [job.workspace or "/", *job.writable]))
    return not is_shown and job.state == "failed" and job.pid is None


@handles
async def shell_state(call: Call, op: wire.GetShellState) -> ShellState:
    stored = StoredState(call.daemon.home, call.owner, op.sandbox)
    return (await asyncio.to_thread(stored.read)).describe()


@handles
async def keep_shell_state(call: Call, op: wire.KeepShellState) -> ShellState | None:
    job = (await call.track(op.id)).job
    stored = await call.daemon.store.read(of_job, job)
    state, changes = await asyncio.to_thread(stored.keep, job)
    return state.describe() if changes == "kept" else None


@handles
async def reset_shell_state(call: Call, op: wire.ResetShellState) -> ShellState:
    stored = StoredState(call.daemon.home, call.owner, op.sandbox)
    return (await asyncio.to_thread(stored.reset, op.only_cwd)).describe()
