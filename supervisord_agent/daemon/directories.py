"""Using a job's directory on a network or FUSE mount, which may never answer.

A worker does it, one lookup at a time for each mount. So a hung mount ties up one of the worker's
threads, however many callers name it, and is usable again as soon as that lookup returns.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from supervisord_agent.store.validation import NeedsLookup, Submission, shown, unusable_directory
from supervisord_agent.store.writer import Store, Transaction
from supervisord_agent.system import mounts
from supervisord_agent_client import Invalid, SvaError

from .wait_deadline import Deadline
from .worker import Worker

T = TypeVar("T")

_TIMEOUT = 5.0


class MountHangs(Invalid):
    pass


worker = Worker("sva-lookup")
"""It also takes long work on mounts that have just answered, which holds up no lookup."""
_in_progress: dict[int, tuple[asyncio.Task[Any], Deadline]] = {}
"""The lookup on each mount, by the mount's id."""


async def submit(
    store: Store, work: Callable[[Transaction, Submission], T], submission: Submission
) -> T:
    """Run store work that may need the submission's directory. Most never needs a lookup."""
    with suppress(NeedsLookup):
        return await store.run(work, submission)
    directory: bytes | Invalid
    try:
        directory = await use(submission.cwd, partial(_visit, submission.cwd))
    except MountHangs as error:
        directory = error
    except OSError as error:
        directory = unusable_directory(submission.cwd, error)
    return await store.run(work, replace(submission, looked_up=directory))


async def why_unreachable(path: bytes) -> str | None:
    """Only if a mount hangs. Any other fault is left for whoever goes on to use the path."""
    try:
        await use(path, partial(_visit, path))
    except MountHangs as error:
        return str(error)
    except (OSError, SvaError):
        pass
    return None


async def use(path: bytes, call: Callable[[], T]) -> T:
    """Make a blocking call that touches `path`: on a thread, or in the worker if it could hang."""
    visit = partial(_call_unless_entering, call, path)
    remote = mounts.remote()
    avoid = set(remote)
    attempt: Awaitable[T] = asyncio.to_thread(visit, avoid)
    while True:
        try:
            return await attempt
        except mounts.EntersMount as entering:
            point, _ = entering.args
        avoid = avoid - {point}  # Try again, with leave to enter that mount.
        attempt = _look_up(remote[point], point, path, partial(visit, avoid))


async def _look_up(mount_id: int, point: bytes, path: bytes, call: Callable[[], T]) -> T:
    """Wait for any lookups that are ahead of this one, and then for this one."""

    def forget(task: asyncio.Task[T]) -> None:
        del _in_progress[mount_id]
        if not task.cancelled():
            task.exception()  # Its caller may have given up.

    ours = None
    while ours is None:
        if mount_id not in _in_progress:
            # Time spent behind the worker's other calls would be blamed on this mount.
            ours = asyncio.create_task(worker.call_at_once(call))
            ours.add_done_callback(forget)
            _in_progress[mount_id] = ours, Deadline(_TIMEOUT)
        task, deadline = _in_progress[mount_id]
        await deadline.wait(task)
        if not task.done():
            raise MountHangs(
                f"Cannot reach {shown(path)!r}: the file system at {shown(point)!r} has not "
                f"answered for {_TIMEOUT:g} s. Mend or unmount it, and try again."
            )
    return ours.result()


def _visit(path: bytes) -> bytes:
    """Resolve it, and ask the file system what `chdir` will ask."""
    found = mounts.real_directory(path, avoid=())
    os.access(found, os.X_OK)
    return found


def _call_unless_entering(call: Callable[[], T], path: bytes, avoid: set[bytes]) -> T:
    mounts.links_in(path, avoid)
    return call()
