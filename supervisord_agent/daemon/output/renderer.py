"""Turning output into text where that is costly: a drawn screen, or thousands of cursor moves.

A worker does it, so that the daemon keeps its GIL and its threads. A job has one rendering at a
time, and all the readers who are waiting share the next one.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Job, Screen, SvaError, text

from ..worker import Worker
from . import screen
from .read import read_tail

T = TypeVar("T")
Args = TypeVarTuple("Args")

# Cleaning text with this many control characters takes a few milliseconds.
_CHEAP_CONTROLS = 5000

_worker = Worker("sva-render")
# Scans can take seconds, so they do not share a GIL with the tails that every reply waits for.
_scanner = Worker("sva-scan")
_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
_not_begun: dict[tuple[object, str], asyncio.Task[Any]] = {}


def cheap_tail(job: Job, folder: JobFolder) -> str | None:
    """The tail, or `None` if it is a case for `costly_tail`. It blocks."""
    if job.pty and screen.has_drawn(folder):
        return None
    with suppress(_Costly):
        return read_tail(folder, _clean_if_cheap)
    return None


class _Costly(Exception):
    pass


def _clean_if_cheap(raw: bytes) -> str:
    controls = sum(map(raw.count, b"\r\b\x1b"))
    if controls and controls + raw.count(b"\n") > _CHEAP_CONTROLS:
        raise _Costly
    return text.clean(raw)


async def costly_tail(job: Job, folder: JobFolder) -> str:
    with suppress(SvaError):
        return await _shared(screen.terminal_tail if job.pty else read_tail, folder)
    return await asyncio.to_thread(read_tail, folder)  # There is no worker just now.


async def read_screen(folder: JobFolder) -> Screen:
    return await _shared(screen.read_screen, folder)


async def read_prompt(job: Job, folder: JobFolder) -> str:
    shown = None
    with suppress(OSError, SvaError):
        if job.pty and job.stderr == "merged" and await asyncio.to_thread(screen.has_drawn, folder):
            shown = await _shared(screen.visible_tail, folder)
    return await asyncio.to_thread(screen.read_prompt, job, folder, shown)


async def scan(function: Callable[[*Args], T], *args: *Args) -> T:
    """Call a function that goes through much of a job's output."""
    with suppress(SvaError):
        return await _scanner.call(function, *args)
    return await asyncio.to_thread(function, *args)  # There is no worker just now.


async def _shared(render: Callable[[JobFolder], T], folder: JobFolder) -> T:
    """A rendering that has begun is not shared, because it may lack the newest output."""
    key = render, folder.path

    async def take_turn() -> T:
        async with _turns.setdefault(folder.path, asyncio.Lock()):
            del _not_begun[key]
            return await _worker.call(render, folder)

    if (task := _not_begun.get(key)) is None:
        task = _not_begun[key] = asyncio.create_task(take_turn())
        # Retrieve any error, or asyncio logs it when every reader has left.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
    result: T = await asyncio.shield(task)
    return result
