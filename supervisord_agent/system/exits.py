"""Waiting on the event loop for a process to exit, though it may not be our child."""

import asyncio
import os
from contextlib import suppress

from . import linux
from .processes import Process

_CHECK_INTERVAL = 0.25  # Only for a kernel that has no pidfds.


async def exits_within(process: Process, seconds: float | None) -> bool:
    """If it is our child, this also reaps it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await _exit_of(process)
        with suppress(ChildProcessError):
            os.waitpid(process.pid, os.WNOHANG)  # noqa: ASYNC222
        return True
    return False


async def _exit_of(process: Process) -> None:
    loop, exited = asyncio.get_running_loop(), asyncio.Event()
    with suppress(OSError), linux.pidfd_open(process.pid) as pidfd:
        if process.is_alive():
            loop.add_reader(pidfd, exited.set)
            try:
                await exited.wait()
            finally:
                loop.remove_reader(pidfd)
    while process.is_alive():  # noqa: ASYNC110
        await asyncio.sleep(_CHECK_INTERVAL)
