"""Reaping a child of the daemon, with no signal handler and no thread."""

import asyncio
import os

from . import linux


def reap_later(pid: int) -> None:
    loop, pidfd = asyncio.get_running_loop(), linux.pidfd_open(pid)

    def reap() -> None:
        loop.remove_reader(pidfd)
        os.close(pidfd)
        os.waitpid(pid, 0)

    loop.add_reader(pidfd, reap)
