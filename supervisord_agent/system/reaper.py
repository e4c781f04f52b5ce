"""Reaping a child of the daemon, with no signal handler and no thread."""

import asyncio
import os

from . import processes

_CHECK_INTERVAL = 1.0  # Only a kernel without pidfds needs checks.

_reapers: set[asyncio.Task[None]] = set()


async def _exit_of(process: processes.Process) -> None:
    if not processes.HAS_PIDFD:
        while processes.is_alive(process.pid, process.start_ticks):  # noqa: ASYNC110
            await asyncio.sleep(_CHECK_INTERVAL)
    elif (pidfd := processes.open_verified(process.pid, process.start_ticks)) is not None:
        loop, exited = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(pidfd, exited.set)
        try:
            await exited.wait()
        finally:
            loop.remove_reader(pidfd)
            os.close(pidfd)


def reap_later(pid: int) -> None:
    async def reap(child: processes.Process) -> None:
        await _exit_of(child)
        os.waitpid(pid, 0)

    if (child := processes.inspect(pid)) is not None:
        task = asyncio.create_task(reap(child))
        _reapers.add(task)
        task.add_done_callback(_reapers.discard)
