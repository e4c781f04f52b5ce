"""Noticing that the daemon's lock, database or sockets have been deleted, moved or replaced."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from supervisord_agent.system import linux
from supervisord_agent_client.home import Home

log = logging.getLogger(__name__)

_CHECK_INTERVAL = 5.0  # Only for when the user has used up the kernel's file watches.


class HomeWatch:
    def __init__(self, home: Home, on_loss: Callable[[Path], None]) -> None:
        self._on_loss = on_loss
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._changes: int | None = None
        paths = (home.daemon_lock, home.database, *map(home.socket, ("control", "events")))
        self._files = {path: _inode(path) for path in paths}
        try:
            self._changes = linux.watch_for_removal(paths, (home.path, *home.path.parents))
            self._loop.add_reader(self._changes, self._check)
        except OSError as error:
            log.info("The home cannot be watched, so it is checked on a timer: %s", error)
        self._check()

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._changes is not None:
            self._loop.remove_reader(self._changes)
            os.close(self._changes)

    def _check(self) -> None:
        if self._changes is None:
            self._timer = self._loop.call_later(_CHECK_INTERVAL, self._check)
        else:
            with suppress(BlockingIOError):
                os.read(self._changes, 4096)
        for path, ours in self._files.items():
            with suppress(OSError):  # A file that cannot be looked at may still be ours.
                if ours is None or _inode(path) != ours:
                    self._on_loss(path)


def _inode(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        found = path.stat()
        return found.st_dev, found.st_ino
    return None
