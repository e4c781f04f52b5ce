"""What the daemon tells systemd: sd_notify(3) messages, and log lines for the journal."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from supervisord_agent_client import Status

_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM", "INVOCATION_ID")
_STATUS_INTERVAL = 1.0
_SYSLOG_LEVELS = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


def take_variables() -> dict[str, str]:
    """Remove what systemd meant for this process alone, so that no child inherits it."""
    return {name: os.environ.pop(name) for name in _VARIABLES if name in os.environ}


def log_format() -> logging.Formatter:
    stderr = os.fstat(sys.stderr.fileno())
    if os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}":
        return _JournalFormat()
    return logging.Formatter("%(asctime)s %(levelname)s %(message)s")


class _JournalFormat(logging.Formatter):
    """The journal adds the time, and takes each line's priority from a prefix."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"<{_SYSLOG_LEVELS.get(record.levelno, 7)}>"
        return "\n".join(prefix + line for line in super().format(record).splitlines())


class Notifier:
    """Create it before any child process. Outside systemd it does nothing, and sets no timer."""

    def __init__(self) -> None:
        given = take_variables()
        address = given.get("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        watched = given.get("WATCHDOG_PID") in (None, str(os.getpid()))
        self._watchdog = int(given.get("WATCHDOG_USEC", 0)) / 1e6 if watched else 0
        self.changed = asyncio.Event()

    @asynccontextmanager
    async def serving(self, status: Callable[[], Status]) -> AsyncIterator[None]:
        """Say that the daemon is ready, and keep the watchdog and the status line up to date."""
        if not self._address:
            yield
            return
        await self._send("READY=1")
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._report(status)), group.create_task(self._feed())]
            yield
            for task in tasks:
                task.cancel()
        await self._send("STOPPING=1\nSTATUS=Stopped. Jobs run on.")

    async def _feed(self) -> None:
        """This runs on the event loop, so the watchdog fires if the loop gets stuck."""
        while self._watchdog:
            await self._send("WATCHDOG=1")
            await asyncio.sleep(self._watchdog / 3)

    async def _report(self, status: Callable[[], Status]) -> None:
        while True:
            self.changed.clear()
            now = status()
            await self._send(f"STATUS={now.running} running, {now.queued} queued")
            await asyncio.sleep(_STATUS_INTERVAL)
            await self.changed.wait()

    async def _send(self, message: str) -> None:
        """Waits while systemd is busy. If systemd cannot be reached, the daemon serves on."""
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        with suppress(OSError), socket.socket(socket.AF_UNIX, kind) as manager:
            manager.connect(self._address)
            await asyncio.get_running_loop().sock_sendall(manager, message.encode())
