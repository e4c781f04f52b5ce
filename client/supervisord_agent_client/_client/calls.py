"""The calls of both clients, each a generator that `Client` or `AsyncClient` runs."""

import os
import signal as signals
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar, Unpack, cast

from msgspec.structs import replace

from ..protocol import records, wire
from ..protocol.errors import Invalid, Unavailable
from ..protocol.records import Chunk, Job, Queue, Schedule, ShellState, State, Status, Stream
from ..units import Duration, parse_duration, parse_size
from . import downloads, files, streams
from .base import BaseClient
from .link import Steps
from .methods import call
from .options import Command, Options, SandboxOptions, describe, listed, listed_ids, parse_wait
from .origin import Origin

T = TypeVar("T")

_NOT_SENT = "The job was not sent."

JobId = str
"""A job's id, or a name that the owner gave to one."""


class Calls(BaseClient):
    @call
    def start(
        self, command: Command, *, attend: bool = False, **options: Unpack[Options]
    ) -> Steps[Job]:
        """Accept a job durably and return it. A string is a bash script, a list an exact argv.

        Pass `attend` if you will wait for the job and `ack` it. The result then stays out of the
        inbox, unless this client disconnects or has not acknowledged it two seconds after the job
        ends.
        """
        job = (yield from self._submit(command, options, 0, attend)).job
        self._known_id = job.id
        return job

    @call
    def run(
        self, command: Command, wait: Duration | None = 10.0, **options: Unpack[Options]
    ) -> Steps[Job]:
        """`start`, then wait up to `wait` (`None`: to the end). An unfinished job keeps running."""
        seconds = parse_wait(wait)
        started = yield from self._submit(command, options, seconds, attend=seconds != 0)
        if started.job.done and started.yours:
            # Only the client knows that the result arrived, so it sends the ack. It need not wait.
            self._post(wire.Ack([started.job.id], unhurried=True))
        return started.job

    @call
    def wait(
        self, id: JobId, wait: Duration | None = None, *, or_input: bool = False
    ) -> Steps[Job]:
        """The job, once it finishes, `wait` runs out or, with `or_input`, it needs input."""
        return Calls.wait_any.steps(self, [id], wait, or_input=or_input)

    @call
    def wait_any(
        self, ids: Iterable[JobId], wait: Duration | None = None, *, or_input: bool = False
    ) -> Steps[Job]:
        """The first of the jobs to finish or, when `wait` runs out, the first one listed."""
        seconds = parse_wait(wait)
        resolved = listed_ids(ids) if seconds == 0 else (yield from self._resolve_ids(ids))
        return (yield from self._ask(wire.Wait(resolved, or_input), seconds))

    @call
    def wait_ready(
        self,
        id: JobId,
        log: str | None = None,
        port: int | None = None,
        http: str | None = None,
        fail: str | None = None,
        wait: Duration | None = 60.0,
        *,
        status: int | None = None,
    ) -> Steps[Job]:
        """Return the job once every given condition holds: a line matches `log`, the job listens on
        `port`, and the URL `http` answers with `status` (by default, any status below 400).

        With no condition, it uses the service's own: `ready_log`, `ready_port` and `ready_http`.

        If the job ends, a line matches `fail` or `wait` runs out, it has `ready` false and a
        `reason`.
        """
        op = wire.WaitReady(log, port, http, status, fail, id=id)
        return self._ask_by_id(op, parse_wait(wait))

    @call
    def check_ready(
        self,
        log: str | None = None,
        port: int | None = None,
        http: str | None = None,
        fail: str | None = None,
        *,
        status: int | None = None,
    ) -> Steps[None]:
        """Validate the arguments of `wait_ready` before you start a job. Raises the same errors."""
        return self._ask(wire.CheckReady(log, port, http, status, fail))

    @call
    def get(self, id: JobId) -> Steps[Job]:
        """The job with this id, or this owner's newest job with this name."""
        return self._ask(wire.Wait(listed_ids([id])))

    @call
    def find(self, id: str) -> Steps[Job]:
        """The job that a person means: as for `get`, or else by the start of its id or by another
        owner's name, if only one job fits. It has only the stored fields, so no `tail` or `usage`.
        """
        return self._ask(wire.Find(id))

    @call
    def pick_up(self, key: str, wait: Duration | None = 0, seal: bool = False) -> Steps[Job | None]:
        """The key's job, or `None`. `seal` stops an unused key from starting a job."""
        return self._ask(wire.PickUp(key, seal), parse_wait(wait))

    @call
    def read(
        self,
        id: JobId,
        offset: int = 0,
        limit: int = 1 << 20,
        stream: Stream = "output",
        *,
        attempt: int | None = None,
    ) -> Steps[Chunk]:
        """Up to `limit` raw bytes (4 MiB at most), from `offset` in the newest attempt."""
        op = wire.Read(id, offset, min(limit, wire.MAX_READ), stream, attempt)
        return streams.to_chunk((yield from self._ask(op)))

    @call
    def search(
        self,
        id: JobId,
        pattern: str,
        offset: int = 0,
        limit: int = 100,
        wait: Duration | None = 0,
    ) -> Steps[records.Matches]:
        """The first `limit` matching lines from `offset`.

        `wait` waits for a match or the job's end.
        """
        return self._ask_by_id(wire.Search(id, pattern, offset, limit), parse_wait(wait))

    @call
    def excerpt(
        self,
        id: str,
        offset: int = 0,
        limit: int = 20_000,
        *,
        start: int = 800,
        errors: int = 4000,
        end: int = 2000,
    ) -> Steps[records.Excerpt]:
        """The output from `offset`, whole if it fits in `limit` characters.

        Otherwise its `start`, the first passages that look like `errors` and its `end`, each within
        that many characters.
        """
        return self._ask(wire.GetExcerpt(id, offset, limit, start, errors, end))

    @call
    def lines(
        self,
        id: str,
        *,
        line: int | None = None,
        tail: int | None = None,
        offset: int = 0,
        pattern: str | None = None,
        context: int = 0,
        limit: int = 20_000,
    ) -> Steps[records.Excerpt]:
        """Numbered lines within `limit` characters: from `line` or `offset`, or the last `tail`.

        With `pattern`, only those of them that match, and `context` lines on each side.
        """
        return self._ask(wire.GetLines(id, line, tail, offset, pattern, context, limit))

    download_all = call(downloads.download_all)

    download = call(downloads.download)

    read_file = call(files.read_file)

    write_file = call(files.write_file)

    _file_mode = call(files.file_mode)

    @call
    def send(
        self,
        id: JobId,
        data: str | bytes = "",
        eof: bool = False,
        *,
        keys: str | Iterable[str] = (),
        token: str | None = None,
    ) -> Steps[Job]:
        """Send a job input, once: `data` as it is, then `keys` such as `"enter"`, then `eof`.

        The returned job's `output_bytes` is the offset at which its response begins. A call with
        the `token` of an earlier one sends nothing, and returns the same offset.
        """
        try:
            raw = data.encode(errors="surrogateescape") if isinstance(data, str) else b"" + data
        except (TypeError, ValueError) as error:
            raise Invalid(f"The input cannot be sent: {error}. Give text or bytes.") from None
        (id,) = yield from self._resolve_ids(id)
        token = token or wire.new_token()
        ops = [
            wire.Send(id, raw[start : start + wire.MAX_SEND], token=f"{token}/{start}")
            for start in range(0, len(raw) or 1, wire.MAX_SEND)
        ]
        ops[-1].keys, ops[-1].eof = listed(keys), eof
        job = yield from self._ask(ops[0])
        try:
            for op in ops[1:]:
                yield from self._ask(op)
        except Unavailable as error:
            error.may_have_arrived = True  # The first part has.
            raise
        return job

    @call
    def resize(self, id: JobId, rows: int, columns: int) -> Steps[None]:
        """Set the size of a job's terminal."""
        return self._ask(wire.Resize(id, rows, columns))

    @call
    def screen(self, id: JobId) -> Steps[records.Screen]:
        """What a job's terminal shows."""
        return self._ask(wire.GetScreen(id))

    @call
    def restart(
        self,
        id: JobId,
        grace: Duration = 5.0,
        *,
        key: str | None = None,
        extra_env: Mapping[str, str] | None = None,
        with_skipped: bool = False,
        reason: str | None = None,
        by: str | None = None,
    ) -> Steps[records.Restarted]:
        """Cancel a job and start a new one like it, with its name and a `previous_id`.

        A service keeps its environment. A task keeps its `extra_env` and the variables that choose
        a target, such as `AWS_PROFILE`, on top of the caller's. The new job waits for no other, and
        its `warnings` say if a dependency never succeeded. `with_skipped` also queues again the
        jobs that were skipped because of the old one. `reason` and `by` are as for `cancel`.
        """
        seconds = parse_duration(grace, "grace")
        caller = yield from self._describe("", {"key": key, "cwd": "/"})
        added = describe("", {"env": extra_env or {}, "cwd": "/"})
        op = wire.Restart(id, caller.key, caller.env, added.env, seconds, with_skipped)
        op.by, op.reason = by or None, reason or None
        try:
            return (yield from self._ask_by_id(op))
        except Unavailable as error:
            error.key = op.key
            raise

    @call
    def cancel(
        self,
        id: JobId,
        grace: Duration = 5.0,
        *,
        signal: int | str | None = None,
        interrupt: bool = False,
        reason: str | None = None,
        by: str | None = None,
    ) -> Steps[Job]:
        """Stop the job's process tree (TERM, then KILL after `grace`) and return the finished job.

        With `signal`, the main process gets that first, and up to `grace` to exit before the TERM.
        With `interrupt`, its programs get INT first, so that a test runner prints its report.
        The job's own `reason` will have yours, and say that it was cancelled `by` that name.
        """
        first = None if signal is None else _signal_number(signal)
        op = wire.Cancel(id, parse_duration(grace, "grace"), first, interrupt)
        op.by, op.reason = by or None, reason or None
        return self._ask_by_id(op)

    @call
    def signal(self, id: JobId, sig: int | str) -> Steps[Job]:
        """Send a signal (`15`, `"TERM"`, `"SIGTERM"`) to the job's process group, once."""
        return self._ask_by_id(wire.Signal(id, _signal_number(sig), wire.new_token()))

    @call
    def pause(self, id: JobId) -> Steps[Job]:
        """Stop all of a running job's processes, and its time limit, until `resume`.

        Its `state` stays `running`, and `paused` is true. A finished job is returned as it is.
        """
        return self._ask_by_id(wire.Pause(id))

    @call
    def resume(self, id: JobId) -> Steps[Job]:
        """Undo `pause`. A job that is not paused is returned as it is."""
        return self._ask_by_id(wire.Resume(id))

    @call
    def set_priority(self, id: JobId, priority: int) -> Steps[Job]:
        """Change a queued job's priority. Higher leaves the queue sooner."""
        return self._ask_by_id(wire.SetPriority(id, priority))

    @call
    def inbox(self, wait: Duration | None = 0, *, or_input: bool = False) -> Steps[list[Job]]:
        """This owner's unacknowledged results in finishing order. If none, wait up to `wait`.

        A service that has gone into a crash loop is there too. With `or_input`, so are the owner's
        running jobs that need input, which come first.
        """
        page = yield from self._ask(wire.Inbox(or_input=or_input), parse_wait(wait))
        jobs = page.jobs
        while page.next is not None:
            page = yield from self._ask(wire.Inbox(page.next))
            jobs += page.jobs
        return jobs

    @call
    def peek_inbox(
        self, limit: int = 1, *, but: Collection[str] = (), first: str | None = None
    ) -> Steps[records.InboxHead]:
        """The first `limit` results of `inbox`, and how many it has, without the job ids in `but`.

        The job whose id is `first` comes before the others, if it is unread.
        """
        return self._ask(wire.PeekInbox(limit, list(but), first))

    @call
    def ack(self, ids: JobId | Iterable[JobId]) -> Steps[None]:
        """Take results out of this owner's inbox. Call it after saving them."""
        resolved = yield from self._resolve_ids(ids)
        yield from self._ask(wire.Ack(resolved))

    @call
    def environment(self) -> Steps[dict[str, str]]:
        """The variables that a job inherits: this process's, or those of a login on the host."""
        if (origin := (yield from self._link.origin())) is None:
            return os.environ.copy()
        return {name: os.fsdecode(wire.to_bytes(value)) for name, value in origin.env.items()}

    @call
    def resolve_sandbox(self, **options: Unpack[SandboxOptions]) -> Steps[wire.Sandbox | None]:
        """The sandbox that a job with these options gets, with its paths made absolute."""
        if options.get("sandbox") is None:
            return None
        origin = yield from self._link.origin()
        of_a_job = cast(Options, {**options, "cwd": options.get("workspace"), "env": {}})
        return wire.sandbox_of(describe("", of_a_job, origin))

    @call
    def shell_state(self, **sandbox: Unpack[SandboxOptions]) -> Steps[ShellState]:
        """This owner's shell state. Pass its `cwd` to the next job with `session`.

        Each sandbox has a state of its own. To get that, give the sandbox's options.
        """
        op = wire.GetShellState((yield from Calls.resolve_sandbox.steps(self, **sandbox)))
        return (yield from self._ask(op))

    @call
    def keep_shell_state(self, id: str) -> Steps[ShellState | None]:
        """Add what a job with `session` changed to the shell state, and return the new state.

        Returns `None` if the job's shell recorded nothing. If it is unfinished, it now never will.
        """
        return self._ask(wire.KeepShellState(id))

    @call
    def reset_shell_state(
        self, *, only_cwd: bool = False, **sandbox: Unpack[SandboxOptions]
    ) -> Steps[ShellState]:
        """Delete this owner's shell state, or only forget its directory."""
        resolved = yield from Calls.resolve_sandbox.steps(self, **sandbox)
        return (yield from self._ask(wire.ResetShellState(only_cwd, resolved)))

    @call
    def queues(self) -> Steps[list[Queue]]:
        """The default queue, and those from the settings or `set_queue`."""
        return self._ask(wire.GetQueues())

    @call
    def set_queue(self, name: str, slots: int) -> Steps[Queue]:
        """Make a queue, or change its slots. This overrides the settings until `reset_queue`."""
        return self._ask(wire.SetSlots(name, slots))

    @call
    def reset_queue(self, name: str) -> Steps[Queue | None]:
        """Undo `set_queue`. Returns `None` if the queue is gone, because the settings lack it."""
        return self._ask(wire.ResetSlots(name))

    @call
    def pause_queue(self, name: str = "default") -> Steps[Queue]:
        """Start nothing more from a queue. Its running jobs continue."""
        return self._ask(wire.SetQueue(name, paused=True))

    @call
    def resume_queue(self, name: str = "default") -> Steps[Queue]:
        """Undo `pause_queue`."""
        return self._ask(wire.SetQueue(name, paused=False))

    @call
    def add_schedule(
        self,
        /,
        name: str,
        cron: str,
        command: Command,
        timezone: str | None = None,
        **options: Any,
    ) -> Steps[Schedule]:
        """Start `command` whenever the time matches `cron`, in `timezone` or the daemon's."""
        spec = yield from self._describe(command, cast(Options, options))
        return (yield from self._ask(wire.AddSchedule(name, cron, spec, timezone)))

    @call
    def schedules(self, all_owners: bool = False) -> Steps[list[Schedule]]:
        """This owner's schedules, by name."""
        return self._ask(wire.GetSchedules(all_owners))

    @call
    def remove_schedule(self, name: str) -> Steps[Schedule]:
        """Stop a schedule. A job that it has already started keeps running."""
        return self._ask(wire.RemoveSchedule(name))

    @call
    def idle(
        self,
        strict: bool = False,
        hold: Duration | None = None,
        *,
        quiet: Duration = 0,
        wait: Duration | None = 0,
    ) -> Steps[records.Idle]:
        """Whether the box is idle, and so can be paused. Waits up to `wait` for it to become idle.

        `strict` counts services and leftovers as busy. `quiet` is the least time since the last
        task. When the box is idle, `hold` keeps new jobs queued for that long, or until `release`.
        """
        seconds = None if hold is None else parse_duration(hold, "hold")
        op = wire.GetIdle(strict, parse_duration(quiet, "quiet"), seconds)
        return self._ask(op, parse_wait(wait))

    @call
    def release(self) -> Steps[None]:
        """End the hold that `idle` placed, if there is one."""
        return self._ask(wire.Release())

    @call
    def activate(self) -> Steps[bool]:
        """Let the stored work of a copied home start. Returns whether it was held back."""
        return self._ask(wire.Activate())

    @call
    def clean(
        self,
        dry_run: bool = False,
        retention: Duration | None = None,
        max_disk: int | str | None = None,
    ) -> Steps[records.Cleaned]:
        """Remove the oldest finished jobs' files and events, by the settings or by these limits."""
        seconds = None if retention is None else parse_duration(retention, "retention")
        size = None if max_disk is None else parse_size(max_disk, "max_disk")
        return self._ask(wire.Clean(dry_run, seconds, size))

    @call
    def daemon_listens(self) -> Steps[bool]:
        """Whether a daemon is running. Never starts one."""
        return self._link.daemon_listens()

    @call
    def status(self) -> Steps[Status]:
        """The daemon's process id, version, store and endpoints."""
        return self._ask(wire.GetStatus())

    @call
    def shutdown(self) -> Steps[Status | None]:
        """Stop the daemon, but not its jobs.

        Returns its last status, or `None` if none was running.
        """
        if not (yield from self._link.daemon_listens()):
            return None
        return (yield from self._ask(wire.Shutdown()))

    def _submit(
        self, command: Command, options: Options, wait: float | None, attend: bool
    ) -> Steps[wire.Started]:
        key = options.get("key")
        try:
            spec = yield from self._describe(command, options)
            key = spec.key
            return (yield from self._ask(wire.Start(spec, wire.new_token(), attend), wait))
        except Unavailable as error:
            error.key = key or wire.new_token()
            advice = f"To learn whether the job started, pick up its key {key!r} with a seal."
            error.args = (f"{error} {advice if error.may_have_arrived else _NOT_SENT}",)
            raise

    def _describe(self, command: Command, options: Options) -> Steps[wire.JobSpec]:
        return describe(command, options, (yield from self._link.origin()))

    @call
    def _request(self, op: wire.Op[Any], wait: float | None = 0) -> Steps[Any]:
        return self._ask(op, wait)

    @call
    def _origin(self) -> Steps[Origin | None]:
        return self._link.origin()

    def _ask_by_id(self, op: wire.Op[T], wait: float | None = 0) -> Steps[T]:
        """For a request whose `id` may be a name."""
        (id,) = yield from self._resolve_ids(cast(Any, op).id)
        return (yield from self._ask(replace(op, id=id), wait))

    # Last, because it hides the built-in `list` from what follows.
    @call
    def list(
        self,
        state: State | Iterable[State] | None = None,
        labels: Mapping[str, str] | None = None,
        all_owners: bool = False,
        before: JobId | None = None,
        limit: int = 100,
        *,
        with_leftovers: bool = False,
        ids: Iterable[str] | None = None,
        name: str | Iterable[str] | None = None,
        queue: str | Iterable[str] | None = None,
        unread: bool = False,
        without_replaced: bool = False,
        without_usage: bool = False,
    ) -> Steps[list[Job]]:
        """Jobs, newest first, without `tail`. For the next page, pass the last id as `before`.

        `with_leftovers` lists only the finished jobs that still have processes, and `unread` only
        unacknowledged results. `without_replaced` leaves out jobs that have been restarted.
        `without_usage` saves the time that it takes to measure running jobs.
        """
        states = listed(state or ())
        op = wire.List(states, dict(labels or {}), all_owners, before, limit, with_leftovers)
        op.ids = None if ids is None else listed_ids(ids)
        op.names, op.queues = listed(name or ()), listed(queue or ())
        op.unread, op.without_replaced, op.without_usage = unread, without_replaced, without_usage
        return self._ask(op)


def _signal_number(sig: int | str) -> int:
    if not isinstance(sig, str):
        return sig
    name = "SIG" + sig.upper().removeprefix("SIG")
    if not sig.isdecimal() and name not in signals.Signals.__members__:
        raise Invalid(f"Unknown signal {sig!r}. Give a number, or a name like TERM or USR1.")
    return int(sig) if sig.isdecimal() else signals.Signals[name]
