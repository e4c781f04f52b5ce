"""`shell`: starting a command, and waiting for its result or for it to be ready."""

import asyncio
import os
import shlex
import signal
from pathlib import PurePath

from msgspec.structs import asdict, replace

from supervisord_agent.shell.state import State
from supervisord_agent.store import admission, validation
from supervisord_agent_client import DuplicateJob, Invalid, Job, KeyConflict, Usage
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.protocol.conversation import Login, Ran, Recover, RunShell, Seen

from ...api import jobs, starting
from ...api.table import Call, handles
from ...output.masking import refuse_masks
from ...supervision import readiness
from ...supervision.live_job import LiveJob
from ...wait_deadline import Deadline
from ..sessions import Kept, shell_name
from .environment import variables_for
from .terminal import Expectation, await_reply, wanted_a_terminal
from .turn import Turn, answering, ends_by_itself

LOGIN = "sva_load_login_files"
_LOGIN_TIMEOUT = 10.0
_SHORTEST_LOGIN_TIMEOUT = 5.0
_LOGIN_GRACE = 1.0
_QUIET_SECONDS_OF_A_SERVER = 10
_MOST_BESIDE = 3
_AS_FOR_THE_COMMAND = ("cwd", "umask", "sandbox", "workspace", "writable")
_BACK_AT_THE_START = "You are back in the directory where you started"


@handles
async def shell(call: Call, op: RunShell) -> Ran:
    async with answering(call, op, ran := Ran()) as turn:
        deadline = Deadline(call.wait)
        await _check(op)
        spec = _unattended(op.job)
        spec.after = [(await turn.find(each)).job.id for each in spec.after]
        session = _Session(turn, op) if spec.session else None
        base = session and await session.begin(ran)
        parts = (os.fsdecode(wire.to_bytes(each)) for each in (base or spec.cwd, op.cwd or ""))
        spec.cwd = wire.to_os_text(PurePath(*parts))
        beside = await _tasks_near(turn, spec)
        wait = 0 if op.ready or spec.pty else min(op.shell_wait, deadline.left)
        start, waiting = wire.Start(spec, op.token, attend=wait > 0), call._replace(wait=wait)
        try:
            started = await (session.start if session else starting.start)(waiting, start)
        except DuplicateJob as error:
            raise await _explain_twin(call, error, spec) from None
        live, job = await call.daemon.supervisor.current(started.job), started.job
        if op.ready:
            job = await _await_ready(turn, live, op.ready, deadline)
        elif not job.done:
            if spec.pty:
                await await_reply(live, 0, Expectation(prompt=True), op.shell_wait)
            job = await call.daemon.views.one(live.job, measured=True)
        if session:
            await _keep_state(turn, job, ran, session.name)
            if started.yours and not op.cwd:
                session.leave_hidden_directory(job, ran)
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
    turn, store = await Turn.begin(call, op), call.daemon.store
    ran = Ran(seen=turn.marks.shown)
    if found := await store.run(admission.pick_up, call.owner, op.key, seal=True):
        reader = await turn.reader(await call.daemon.supervisor.current(found))
        if op.session:
            name = await call.daemon.shells.name_for(found)
            await _keep_state(turn, found, ran, name)
            ran.session_cwd = reader.mask.apply(ran.session_cwd)
        ran.report = await reader.result(from_start=True)
        turn.marks.shown.add(Seen.of([reader.job]))
    return ran


async def _check(op: RunShell) -> None:
    if op.masked:
        refuse_masks(validation.shown(validation.command_and_script(op.job)[0]))
    if op.ready and op.job.sandbox == "offline" and (op.ready.port or op.ready.http):
        raise Invalid(
            "Not started: each command here has a network of its own, so nothing else can "
            "reach its ports. Use ready.log, or run the server and its client in one command."
        )
    if op.ready:
        await readiness.parse(op.ready)


def _unattended(spec: wire.JobSpec) -> wire.JobSpec:
    """Nothing stays in `extra_env`, which would be stored with every command."""
    inherited = spec.env | spec.extra_env
    return replace(spec, env=inherited | variables_for(spec.pty, inherited), extra_env={})


async def _tasks_near(turn: Turn, spec: wire.JobSpec) -> list[Job]:
    """Not servers or watchers. Work in two directories side by side is taken to be unrelated."""
    cwd = validation.shown(wire.to_bytes(spec.cwd))
    tasks = [
        job
        for job in (live.job for live in turn.unfinished())
        if job.state == "running" and ends_by_itself(job) and not (job.ready or job.pty)
        if os.path.commonpath([job.cwd, cwd]) in (job.cwd, cwd) and not spec.after
    ]
    measured = await turn.described(tasks) if tasks else []
    return [job for job in measured if not (job.usage and _serves(job.usage))][:_MOST_BESIDE]


def _serves(usage: Usage) -> bool:
    is_quiet = usage.quiet_seconds >= _QUIET_SECONDS_OF_A_SERVER
    return is_quiet and bool(usage.ports or usage.watches_files)


async def _explain_twin(call: Call, error: DuplicateJob, spec: wire.JobSpec) -> Exception:
    twin = (await call.track(error.job_id or "")).job
    if twin.owner != call.owner:
        return DuplicateJob(
            f"Not started: someone else is running this command in this directory, as job "
            f"{twin.id}. Do not cancel it. No notification of it will reach you, so "
            f'follow it with job_wait and job_ids=["{twin.id}"].',
            twin.id,
        )
    if spec.service:
        return error  # Its name may be what is taken, and the error says which.
    return DuplicateJob(
        f"Not started: this command is already running in this directory, as job {twin.id}. Get "
        f'its result with job_wait and job_ids=["{twin.id}"], or stop it with job_cancel first.',
        twin.id,
    )


async def _await_ready(turn: Turn, live: LiveJob, signs: wire.CheckReady, until: Deadline) -> Job:
    op = wire.WaitReady(**asdict(signs), id=live.job.id)
    call = turn.call._replace(wait=until.left)
    return await jobs.await_ready(call, op, await turn.mask(live.job), minds_refusals=True)


async def _keep_state(turn: Turn, job: Job, ran: Ran, name: str) -> None:
    change = await turn.daemon.shells.keep(name, job)
    ran.session_cwd = _shown_cwd(change.state)
    ran.lost_changes = change.is_lost and job.exit_code is not None


def _shown_cwd(state: State) -> str | None:
    return state.cwd and validation.shown(os.fsencode(state.cwd))


class _Session:
    """The shell state that a call starts from.

    If its directory or all of it is gone, the command could do harm elsewhere, as `rm -r *` would.
    So the call is refused, and the session starts over only once the model has seen that refusal.
    """

    def __init__(self, turn: Turn, op: RunShell) -> None:
        self.name = shell_name(turn.call.owner, wire.sandbox_of(op.job))
        self._turn = turn
        self._op = op
        self._kept = Kept(State())

    async def begin(self, ran: Ran) -> wire.OsText | None:
        """Returns the session's directory, unless that is where it started."""
        call, spec = self._turn.call, self._op.job
        self._kept = await call.daemon.shells.begin(call.owner, spec)
        starts_over = self._op.fresh or bool(self._turn.marks.get(self._refusal))
        if (starts_over or self._kept.state.is_new) and not await self._earlier_job():
            if starts_over:
                only_cwd = not (self._op.fresh or self._kept.is_lost)
                self._kept = await call.daemon.shells.reset(self.name, only_cwd)
            if self._kept.is_lost:
                raise self._refuse(
                    "Nothing was run, because this session's directory and variables are gone: "
                    "they were cleaned up after a long pause, or lost in a crash. "
                    f"{_BACK_AT_THE_START}. Set up again what the command needs."
                )
            if self._kept.state.is_new:
                ran.login = await asyncio.shield(self._log_in())
            self._kept = await call.daemon.shells.begin(call.owner, spec)
        return self._kept.state.cwd and wire.to_os_text(self._kept.state.cwd)

    async def start(self, call: Call, op: wire.Start) -> wire.Started:
        try:
            return await starting.start_from(call, op, self._kept.session)
        except KeyConflict:  # The key stands for the directory too, and the session moves on.
            op.job.cwd = (await self._earlier_job() or op.job).cwd
            return await starting.start_from(call, op, self._kept.session)
        except validation.UnusableDirectory as error:
            if self._op.cwd or (cwd := _shown_cwd(self._kept.state)) is None:
                raise
            if isinstance(error.cause, FileNotFoundError | NotADirectoryError):
                why = f"Nothing was run, because {cwd} is gone. {_BACK_AT_THE_START}."
                raise self._refuse(why) from None
            raise Invalid(
                f"Nothing was run, because the session's directory {cwd} cannot be entered: "
                f"{error.cause.strerror or error.cause}. Give cwd to run a command elsewhere."
            ) from None

    async def _earlier_job(self) -> Job | None:
        call, key = self._turn.call, self._op.job.key
        return await call.daemon.store.read(admission.pick_up, call.owner, key, seal=False)

    def leave_hidden_directory(self, job: Job, ran: Ran) -> None:
        """A sandbox always shows its writable paths, but may hide where the last one went."""
        shown = [job.workspace or "/", *job.writable]
        may_be_hidden = not any(map(PurePath(job.cwd).is_relative_to, shown))
        if self._kept.state.cwd and may_be_hidden and job.state == "failed" and job.pid is None:
            self._turn.marks.shown.positions[self._refusal] = 1
            ran.left_directory, ran.session_cwd = True, None

    @property
    def _refusal(self) -> str:
        """The key under which `Seen` has that the model knows this very state to be unusable."""
        return f"session/{self._kept.version}"

    def _refuse(self, why: str) -> Invalid:
        self._turn.marks.shown.positions[self._refusal] = 1
        return Invalid(why)

    async def _log_in(self) -> Login | None:
        call, given = self._turn.call, self._op.job
        daemon = call.daemon
        kept = given.extra_env | variables_for(False, given.env | given.extra_env)
        spec = wire.JobSpec(
            command=shlex.join([LOGIN, *kept]),
            key=wire.new_token(),
            env=given.env | kept,
            timeout=2 * _LOGIN_TIMEOUT,
            session=True,
            **{name: getattr(given, name) for name in _AS_FOR_THE_COMMAND},
        )
        wait = min(_LOGIN_TIMEOUT, max(_SHORTEST_LOGIN_TIMEOUT, call.wait or 0))
        async with daemon.shells.logging_in(self.name):
            if not (await daemon.shells.read(self.name)).state.is_new:
                return None
            start = wire.Start(spec, spec.key, attend=True)
            job = (await starting.start(call._replace(wait=wait), start)).job
            live = await daemon.supervisor.current(job)
            if is_slow := not job.done:
                if job.state == "running":
                    # Unlike a cancel, this lets the shell exit with what it has loaded so far.
                    await live.order_once("signal", spec.key, signal=signal.SIGTERM)
                    await Deadline(_LOGIN_GRACE).wait(live.ended)
                await daemon.supervisor.cancel(live, grace=0)
            daemon.inboxes.receive(call.owner, {job.id: True})
            change = await daemon.shells.keep(self.name, live.job)
        job = (await self._turn.reader(live)).job
        if is_slow or not (change.is_kept and job.ok):
            return Login(job, "slow" if is_slow else "unfinished")
        return Login(job, "noise") if (job.tail or "").strip() else None
