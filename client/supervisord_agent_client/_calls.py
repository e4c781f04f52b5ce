"""The calls of both clients, as steps for `Session` to run."""

import math
import signal as signals
import time
from collections.abc import Iterable, Mapping
from typing import TypeVar, Unpack, cast

from . import wire
from ._options import Command, Options, describe
from ._session import Items, Session, Steps
from .errors import Invalid, Unavailable
from .records import Chunk, Idle, Job, State, Status, Stream
from .units import Duration, parse_duration

Text = TypeVar("Text", bound=str)

JobId = str
"""A job's id, or a name that the owner gave to one."""


def start(
    self: Session, command: Command, *, attend: bool = False, **options: Unpack[Options]
) -> Steps[Job]:
    """Accept a job durably and return it. A string is a bash script, a list an exact argv.

    With `attend`, the caller means to see the job end and `ack` it, so the result stays out of
    the inbox unless this client disconnects or lets two seconds pass after the end.
    """
    return (yield from _submit(self, command, options, 0, attend)).job


def run(
    self: Session, command: Command, wait: Duration | None = 10.0, **options: Unpack[Options]
) -> Steps[Job]:
    """`start`, then wait up to `wait` (`None`: to the end). An unfinished job runs on."""
    seconds = _seconds(wait)
    started = yield from _submit(self, command, options, seconds, attend=seconds != 0)
    if started.job.done and started.yours:
        # Only the caller knows that the result arrived. It need not wait to have said so.
        receipt = wire.Ack([started.job.id], unhurried=True)
        self._line.link.send(self.owner, receipt, awaited=False)
    return started.job


def _submit(
    self: Session, command: Command, options: Options, wait: float | None, attend: bool
) -> Steps[wire.Started]:
    spec = describe(command, options)
    try:
        return (
            yield from self._ask(wire.Start(spec, wire.new_token(), attend), wire.Started, wait)
        )
    except Unavailable as error:
        raise Unavailable(
            f"{error} To learn whether the job started, pick up its key {spec.key!r} with a seal.",
            key=spec.key,
        ) from None


def wait(self: Session, id: JobId, wait: Duration | None = None) -> Steps[Job]:
    """The job, once it has finished or `wait` has run out."""
    return wait_any(self, [id], wait)


def wait_any(self: Session, ids: Iterable[JobId], wait: Duration | None = None) -> Steps[Job]:
    """The first of the jobs to finish or, when `wait` runs out, the first one listed."""
    seconds = _seconds(wait)
    pinned = _listed(ids) if seconds == 0 else (yield from _pin(self, ids))
    return (yield from self._ask(wire.Wait(pinned), Job, seconds))


def get(self: Session, id: JobId) -> Steps[Job]:
    """The job with this id, or this owner's newest with this name."""
    return wait_any(self, [id], 0)


def pick_up(
    self: Session, key: str, wait: Duration | None = 0, seal: bool = False
) -> Steps[Job | None]:
    """The key's job, or `None`. Never starts anything. `seal` makes a `None` final."""
    return self._ask(wire.PickUp(key, seal), cast(type[Job], Job | None), _seconds(wait))


def list_jobs(
    self: Session,
    state: State | Iterable[State] | None = None,
    labels: Mapping[str, str] | None = None,
    all_owners: bool = False,
    before: JobId | None = None,
    limit: int = 100,
) -> Steps[list[Job]]:
    """Jobs, newest first, without `tail`. For the next page, pass the last id as `before`."""
    op = wire.List(_listed(state or ()), dict(labels or {}), all_owners, before, limit)
    return self._ask(op, list[Job])


def read(
    self: Session, id: JobId, offset: int = 0, limit: int = 1 << 20, stream: Stream = "output"
) -> Steps[Chunk]:
    """Up to `limit` raw bytes of output (4 MiB at most), from `offset`."""
    op = wire.Read(id, offset, min(limit, wire.MAX_READ), stream)
    return _to_chunk((yield from self._ask(op, wire.Piece)))


def follow(
    self: Session,
    id: JobId,
    offset: int = 0,
    stream: Stream = "output",
    wait: Duration | None = None,
) -> Items[Chunk]:
    """Output as it comes, until the job has ended or `wait` has run out."""
    left = _seconds(wait)
    deadline = None if left is None else time.monotonic() + left
    end = math.inf
    (id,) = yield from _pin(self, id)
    while offset < end:
        piece = yield from self._ask(wire.Read(id, offset, stream=stream), wire.Piece, left)
        offset = piece.next_offset
        if piece.data or piece.dropped:
            yield _to_chunk(piece)
        if piece.done or left == 0:
            end = min(end, piece.size)  # Fixed once: a process that writes on would outrun us.
        if deadline is not None:
            left = max(0, deadline - time.monotonic())


def _to_chunk(piece: wire.Piece) -> Chunk:
    chunk = Chunk(piece.data)
    chunk.next_offset, chunk.dropped, chunk.size = piece.next_offset, piece.dropped, piece.size
    chunk.eof = piece.done and piece.next_offset >= piece.size
    return chunk


def cancel(self: Session, id: JobId, grace: Duration = 5.0) -> Steps[Job]:
    """Stop the job's whole process tree (TERM, then KILL after `grace`) and return it, final."""
    seconds = parse_duration(grace, "grace")
    (id,) = yield from _pin(self, id)
    return (yield from self._ask(wire.Cancel(id, seconds), Job))


def signal(self: Session, id: JobId, sig: int | str) -> Steps[Job]:
    """Send a signal (`15`, `"TERM"`, `"SIGTERM"`) to the job's process group, once."""
    if isinstance(sig, str):
        name = "SIG" + sig.upper().removeprefix("SIG")
        if not sig.isdecimal() and name not in signals.Signals.__members__:
            raise Invalid(f"Unknown signal {sig!r}. Give a number, or a name like TERM or USR1.")
        sig = int(sig) if sig.isdecimal() else signals.Signals[name]
    (id,) = yield from _pin(self, id)
    return (yield from self._ask(wire.Signal(id, sig, wire.new_token()), Job))


def inbox(self: Session, wait: Duration | None = 0) -> Steps[list[Job]]:
    """This owner's finished, unacknowledged jobs in finishing order, waiting for the first."""
    page = yield from self._ask(wire.Inbox(), wire.InboxPage, _seconds(wait))
    jobs = page.jobs
    while page.next is not None:
        page = yield from self._ask(wire.Inbox(page.next), wire.InboxPage)
        jobs += page.jobs
    return jobs


def ack(self: Session, ids: JobId | Iterable[JobId]) -> Steps[None]:
    """Take results out of this owner's inbox. Call it after saving them."""
    pinned = yield from _pin(self, ids)
    yield from self._ask(wire.Ack(pinned), type(None))


def idle(self: Session) -> Steps[Idle]:
    """Whether any owner's job is running or queued."""
    return self._ask(wire.GetIdle(), Idle)


def status(self: Session) -> Steps[Status]:
    """The daemon's process id, version, store and endpoints."""
    return self._ask(wire.GetStatus(), Status)


def shutdown(self: Session) -> Steps[Status | None]:
    """Tell the daemon to exit, which leaves jobs running. Returns its last status, if one ran."""
    if not self._line.home.daemon_listens():
        return None
    return (yield from self._ask(wire.Shutdown(), Status))


def _pin(self: Session, ids: JobId | Iterable[JobId]) -> Steps[list[str]]:
    """Turn names into ids. By the time a request is sent again, a name may mean a newer job."""
    return self._ask(wire.Resolve(_listed(ids)), list[str])


def _seconds(wait: Duration | None) -> float | None:
    return None if wait is None or wait == math.inf else parse_duration(wait, "wait")


def _listed(one_or_many: Text | Iterable[Text]) -> list[Text]:
    return [one_or_many] if isinstance(one_or_many, str) else list(one_or_many)
