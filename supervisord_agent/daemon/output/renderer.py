"""Turning output into text where that is costly: a drawn screen, or thousands of cursor moves.

A worker does it, so that the daemon keeps its GIL and its threads. A job has one rendering at a
time, and all the readers who are waiting share the next one.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.store.database import out_of_descriptors
from supervisord_agent_client import Job, Screen, SvaError, text

from ..worker import Worker
from . import screen
from .masking import NO_MASK, Mask
from .read import Tail, read_tail

T = TypeVar("T")

# Cleaning text with this many control characters takes a few milliseconds.
_CHEAP_CONTROLS = 5000

_worker = Worker("sva-render")
_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
_not_begun: dict[tuple[object, str, Mask], asyncio.Task[Any]] = {}


class _Costly(Exception):
    """This is work for the worker."""


async def tail(job: Job, folder: JobFolder, mask: Mask = NO_MASK) -> Tail:
    """It never fails, because the job's result must get through."""
    try:
        awaits_retry = job.attempt > 1 and job.started_at is None
        if awaits_retry and not await asyncio.to_thread(folder.has, "exit"):
            folder = JobFolder(folder.home, job.id, job.attempt - 1)
        with suppress(_Costly):
            if not await _has_drawn(job, folder):
                return await asyncio.to_thread(read_tail, folder, mask, _clean_if_cheap)
        return await _shared(screen.terminal_tail if job.pty else read_tail, folder, mask)
    except (OSError, SvaError) as error:
        if isinstance(error, SvaError) or out_of_descriptors(error):
            return Tail(f"[the output cannot be read just now: {error}]\n", is_partial=True)
        gone = Tail(f"[the output is no longer in {job.dir}]\n", is_partial=True)
        return gone if job.output_bytes else Tail("")


async def _has_drawn(job: Job, folder: JobFolder) -> bool:
    return job.pty and await asyncio.to_thread(screen.has_drawn, folder)


def _clean_if_cheap(raw: bytes) -> str:
    controls = sum(map(raw.count, b"\r\b\x1b"))
    if controls and controls + raw.count(b"\n") > _CHEAP_CONTROLS:
        raise _Costly
    return text.clean(raw)


async def read_screen(folder: JobFolder, mask: Mask = NO_MASK) -> Screen:
    return await _shared(screen.read_screen, folder, mask)


async def read_prompt(job: Job, folder: JobFolder, mask: Mask) -> str:
    """As it was printed, unless it begins inside a secret, which nobody could then mask."""
    prompt = await _read_prompt(job, folder, NO_MASK)
    masked = await _read_prompt(job, folder, mask) if mask else prompt
    return prompt if mask.text(prompt) == masked else masked


async def _read_prompt(job: Job, folder: JobFolder, mask: Mask) -> str:
    shown = None
    with suppress(OSError, SvaError):
        if job.stderr == "merged" and await _has_drawn(job, folder):
            shown = await _shared(screen.visible_tail, folder, mask)
    return await asyncio.to_thread(screen.read_prompt, job, folder, shown, mask)


async def _shared(render: Callable[[JobFolder, Mask], T], folder: JobFolder, mask: Mask) -> T:
    """A rendering that has begun is not shared, because it may lack the newest output."""
    key = render, folder.path, mask

    async def take_turn() -> T:
        async with _turns.setdefault(folder.path, asyncio.Lock()):
            del _not_begun[key]
            return await _worker.call(render, folder, mask)

    if (task := _not_begun.get(key)) is None:
        task = _not_begun[key] = asyncio.create_task(take_turn())
        # Retrieve any error, or asyncio logs it when every reader has left.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
    result: T = await asyncio.shield(task)
    return result
