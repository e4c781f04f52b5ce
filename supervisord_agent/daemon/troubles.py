"""What the daemon is failing to do just now, for `status`, `sva doctor` and `waiting_for`.

No event announces the end of a failure such as a full disk, so the daemon keeps trying. Any loop
that does so must `report` why, and `clear` that once it succeeds. A process has one daemon, so this
is module state, as logging is. Use it only on the event loop.
"""

import asyncio
import errno
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from typing import TypeVar

from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import Job, StorageError, SvaError, Trouble

T = TypeVar("T")

START_QUEUED_JOBS = "start queued jobs"
SHORTAGES = {
    *(errno.EAGAIN, errno.ENOMEM, errno.ENOBUFS, errno.EMFILE, errno.ENFILE),
    *(errno.ENOSPC, errno.EDQUOT),
}
"""The errors that waiting may mend."""

_MAX_LISTED = 100
# A service that has been up for this many seconds is no longer reported as a crash loop.
_MENDED_AFTER = 60

log = logging.getLogger(__name__)

_current: dict[str | None, dict[str, Trouble]] = {}


def report(what: str, cause: Exception | str, job_id: str | None = None) -> None:
    """`what` completes "The daemon cannot ...". The log gets each cause once."""
    bug = None if isinstance(cause, str | OSError | SvaError) else cause
    text = repr(bug) if bug else str(cause)
    text = text.encode(errors="backslashreplace").decode().rstrip(".")  # A path may not be UTF-8.
    earlier = _current.setdefault(job_id, {}).get(what)
    if earlier is None or earlier.cause != text:
        since = earlier.since if earlier else timestamp()
        _current[job_id][what] = Trouble(what, text, since, job_id)
        job = f"Job {job_id}: " if job_id else ""
        log.warning("%sCannot %s: %s. The daemon keeps trying.", job, what, text, exc_info=bug)


def clear(what: str, job_id: str | None = None) -> None:
    if (troubles := _current.get(job_id)) is not None:
        troubles.pop(what, None)
        if not troubles:
            del _current[job_id]


def back_off() -> Iterator[float]:
    return chain((0, 0.01, 0.05, 0.25), repeat(1.0))


async def persist(write: Callable[[], Awaitable[T]], what: str, job_id: str | None = None) -> T:
    """Retry a write until it succeeds, and meanwhile report that the daemon cannot do `what`."""
    pauses = back_off()
    try:
        while True:
            try:
                return await write()
            except StorageError as error:
                report(what, error, job_id)
                await asyncio.sleep(next(pauses))
    finally:
        clear(what, job_id)


def current(unfinished: Iterable[Job]) -> list[Trouble]:
    """The daemon's own come first, so that a crowd of jobs cannot hide them."""
    groups = sorted(_current.items(), key=lambda group: group[0] is not None)
    reported = (each for _, group in groups for each in group.values())
    return list(islice(chain(reported, _crash_loops(unfinished)), _MAX_LISTED))


def _crash_loops(jobs: Iterable[Job]) -> Iterator[Trouble]:
    mended_if_up_since = timestamp(-_MENDED_AFTER)
    for job in jobs:
        if job.is_crash_looping and (job.started_at is None or job.started_at > mended_if_up_since):
            cause = f"it has crashed {job.crashes} times in a row. `sva logs {job.id}` may say why"
            since = job.crashing_since or job.created_at
            yield Trouble(f"keep the service {job.name} up", cause, since, job.id)


def holding_up(job: Job) -> str | None:
    """What a trouble makes this unfinished job wait for, in the words of `waiting_for`."""
    trouble = next(iter(_current.get(job.id, {}).values()), None)
    if trouble is None and job.state == "queued":
        trouble = _current.get(None, {}).get(START_QUEUED_JOBS)
    return f"the daemon, which cannot {trouble.what}: {trouble.cause}" if trouble else None
