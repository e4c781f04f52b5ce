"""A call of a harness's built-in shell, as a job. `harnesses/builtin/shim.py` is the client."""

import asyncio
import os
import re
import resource
from typing import Annotated

from msgspec import Meta, Struct, field

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.rules.states import suggests_sigkill
from supervisord_agent.store import admission, queries, validation
from supervisord_agent.system import linux, processes
from supervisord_agent_client import Invalid, Job, KeyConflict, SvaError, text
from supervisord_agent_client.protocol import conversation, wire

from ... import troubles
from ...api import starting
from ...api.table import Call, handles, shielded
from ...output.masking import NO_MASK, Mask
from ...output.read import Log
from ...supervision.live_job import LiveJob
from ...wait_deadline import Deadline
from .turn import Turn

_PIECE = 4 << 20
# Most commands end within this, and so take one request.
_GATHERING = 0.05
_LONGEST_COMMIT = 1.0
_CANCEL_GRACE = 3.0
_SVA_FAILED = 125
_REUSED_ID = "The model's provider gave two calls the same id."
_RLIMITS = {getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")}
_Text = Annotated[str, Meta(max_length=wire.MAX_COMMAND)]


class Harness(Struct):
    pid: wire.Positive
    start_ticks: wire.Count
    had_terminal: bool


class Piece(Struct):
    """More of the output, as the harness is to get it. The last piece has the exit code."""

    id: str | None
    data: bytes
    next_offset: int = 0
    exit_code: int | None = None


class Start(wire.Op[Piece], tag="builtin_start"):
    harness: Harness
    masked: bool
    key: wire.Key
    token: wire.Name
    command: _Text
    """As the model wrote it. The harness has wrapped it in a script of its own."""
    shell: wire.Positive
    """The PID of the harness's shell, which waits for the shim."""
    umask: Annotated[int, Meta(ge=0, le=0o777)]
    timeout: wire.Seconds | None = None
    env: Annotated[dict[wire.Name, _Text | None], Meta(max_length=64)] = field(default_factory=dict)
    """Changes to that shell's variables."""
    is_bare: bool = False
    """The harness runs `SHELL -c COMMAND`, and reads until its output is closed. The shell that
    waits is a stand-in, whose last argument is SHELL."""
    handover: _Text | None = None
    """Our line in the harness's script. The job runs without it, so errors keep their lines."""


class Follow(wire.Op[Piece], tag="builtin_follow"):
    harness: Harness
    masked: bool
    id: wire.Name
    offset: wire.Count


class Stop(wire.Op[None], tag="builtin_stop"):
    key: wire.Key
    harness: Harness


@handles
async def start(call: Call, op: Start) -> Piece:
    """An error that names no job tells the shim that none has started."""
    if not call.caller.peer or not call.caller.peer.pid or call.caller.peer.walls() != []:
        raise Invalid("Its shell is in a sandbox, and a job would run outside that.")
    try:
        conversation.refuse_masks(op.command if op.masked else "")
    except Invalid as refusal:
        return Piece(None, f"sva: {refusal}\n".encode(), exit_code=1)
    spec, shell = await asyncio.to_thread(_describe, op, call.caller.peer.pid)
    prepared = validation.prepare(call.owner, spec, op.token, call.daemon.settings, shell=shell)
    try:
        started = await starting.accept(call, prepared)
    except KeyConflict:
        raise Invalid(_REUSED_ID) from None
    if not started.yours and started.job.done and not await _is_unread(call, started.job):
        raise Invalid(_REUSED_ID)
    try:
        live = await call.daemon.supervisor.current(started.job)
        if live.job.state == "queued" and started.yours:
            (job,) = await call.daemon.views.many([live.job])
            return Piece(job.id, f"sva: The command waits for {job.waiting_for}.\n".encode())
        piece = await _next_piece(call, op, live, 0)
    except (SvaError, OSError) as error:
        raise SvaError(str(error), started.job.id) from error
    if live.job.state == "failed" and live.job.pid is None:
        raise Invalid(f"A job could not start. {live.job.reason}")
    return piece


@handles
async def follow(call: Call, op: Follow) -> Piece:
    return await _next_piece(call, op, await call.track(op.id), op.offset)


@handles
@shielded
async def stop(call: Call, op: Stop) -> None:
    """A shell also ends with its harness, or with the harness's terminal. Then the job goes on."""
    if (harness := _waiter(call, op)) is None:
        return
    if harness.pid == op.harness.pid and op.harness.had_terminal and not harness.terminal:
        return
    if job := await call.daemon.store.run(admission.pick_up, call.owner, op.key, seal=True):
        call.daemon.inboxes.attend(job, lambda: True)
        try:
            await call.daemon.supervisor.cancel(await call.track(job.id), _CANCEL_GRACE)
        finally:
            call.daemon.inboxes.receive(call.owner, {job.id: True})


@handles
async def inherit(call: Call, op: conversation.InheritCalls) -> None:
    heirs = call.daemon.inboxes.heirs
    for owner in [owner for owner, heir in heirs.items() if not heir.is_alive()]:
        del heirs[owner]
    if harness := processes.inspect(op.pid):
        heirs[call.owner] = harness


def _waiter(call: Call, op: Start | Follow | Stop) -> processes.Process | None:
    """The harness that will get the result. One whose first thread has exited is dying."""
    for known in op.harness, call.daemon.inboxes.heirs.get(call.owner):
        now = known and processes.inspect(known.pid)
        if known and now and now.start_ticks == known.start_ticks and now.state not in b"ZX":
            return now
    return None


def _describe(op: Start, shim_pid: int) -> tuple[wire.JobSpec, validation.HarnessShell]:
    """The shell's arguments and variables are those that it began with, before any rc file."""
    shell, shim = processes.inspect(op.shell), processes.inspect(shim_pid)
    if shell is None or shim is None:
        raise Invalid("Its shell has gone.")
    variables = shim.environment()
    if zsh := variables.pop("SVA_ZSH", ""):  # See handover.sh.
        argv = [zsh, "-c", variables.pop("SVA_SCRIPT", "")]
    else:
        argv, variables = shell.arguments(), shell.environment()
    # Claude Code puts some scripts in a variable, to keep them from `pkill -f`.
    if not _words(op.command) <= _words(" ".join([*argv, *variables.values()])):
        raise Invalid("A shell took the ticket of another call.")
    if op.is_bare:
        argv = [argv[-1], "-c", op.command]
    elif op.handover:
        argv = [word.replace(f"{op.handover}\n", "") for word in argv]
        variables = {name: it.replace(f"{op.handover}\n", "") for name, it in variables.items()}
    changed = (variables | op.env | {"SVA_CALL": None}).items()
    spec = wire.JobSpec(
        command=op.command,
        key=op.key,
        cwd=wire.to_os_text(shell.directory()),
        env={name: wire.to_os_text(value) for name, value in changed if value is not None},
        umask=op.umask,
        timeout=op.timeout,
        interrupt_at_timeout=True,
        # Other harnesses run the command in an `eval`, which forgets how its last pipeline went.
        watch_pipelines=op.is_bare and "|" in op.command and os.path.basename(argv[0]) == "bash",
    )
    limits = [(kind, linux.soft_limit(shell.pid, kind)) for kind in _RLIMITS]
    return spec, validation.HarnessShell(argv, limits, ends_with_output=op.is_bare)


def _words(script: str) -> set[str]:
    """These survive any quoting."""
    return set(re.findall("[A-Za-z]+", script))


async def _is_unread(call: Call, job: Job) -> bool:
    unread = wire.List(ids=[job.id], unread=True)
    return bool(await call.daemon.store.run(queries.list_jobs, call.owner, unread, None))


async def _next_piece(call: Call, op: Start | Follow, live: LiveJob, offset: int) -> Piece:
    """While the harness lives, it gets the result, so no notification is owed."""
    inboxes, deadline = call.daemon.inboxes, Deadline(call.wait)
    inboxes.attend(live.job, lambda: bool(_waiter(call, op)) and call.caller.still_connected())
    while True:
        if not live.job.done:
            await deadline.wait(live.ended, at_most=_GATHERING)
        changed, job = live.changed, live.job
        mask = await call.daemon.supervisor.secrets.of(call.owner, job) if op.masked else NO_MASK
        data, end, size = b"", offset, offset
        with live.reading_output():
            data, end, size = await asyncio.to_thread(_read, live.folder(), offset, mask)
        if job.done and end >= min(size, job.output_bytes):  # Leftovers may write for ever.
            if _waiter(call, op):
                inboxes.receive(call.owner, {job.id: True})
            code = _SVA_FAILED if job.exit_code is None else job.exit_code
            remarks = mask.text(_remark(job)) + await _server_errors(call, op.masked)
            return Piece(job.id, data + remarks.encode(), end, code)
        if end > offset or deadline.passed:
            return Piece(job.id, data, end)
        if live.ending and not job.done:
            await deadline.wait(live.ended, at_most=_LONGEST_COMMIT)
            if trouble := troubles.holding_up(job):  # The model may be the one to free the disk.
                said = f"\nsva: The command has ended. Its record waits for {trouble}.\n"
                return Piece(job.id, said.encode(), end, live.ending.get("exit_code", _SVA_FAILED))
            continue
        live.watch("output", size)
        await deadline.wait(changed)


def _read(folder: JobFolder, offset: int, mask: Mask) -> tuple[bytes, int, int]:
    """What follows `offset`, where that ends, and the size of the output."""
    log = Log(folder, mask)
    start, data, stop = log.streamed(offset, _PIECE)
    if dropped := start - offset:
        data = f"\n[sva: {dropped:,} bytes of output were dropped here]\n".encode() + data
    return data, stop, log.size


def _remark(job: Job) -> str:
    """What the exit code, which is all that the harness sees, would not tell."""
    stages = [f"Inside a pipeline, {text.one_line(str(each))}." for each in job.broken_stages[:3]]
    said = " ".join(filter(None, [job.reason, *stages]))
    if job.exit_code is None or job.state not in ("succeeded", "failed"):
        return f"\nsva: job {job.id} ended as {job.state}. {said}\n"
    is_killed = suggests_sigkill(job.exit_code, job.failed_stages)
    return f"\nsva: {said}\n" if is_killed or (stages and job.ok) else ""


async def _server_errors(call: Call, masked: bool) -> str:
    """A harness's shell gives no receipt, so these count as read at once."""
    turn = await Turn.begin(call, conversation.ToolQuery(masked=masked))
    errors = await turn.server_errors(but=None)
    if turn.marks.shown.positions:
        await turn.file.add(turn.marks.shown)
    return "".join(f"\nsva: {each.sentence}\n" for each in errors)
