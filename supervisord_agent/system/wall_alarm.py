"""A timer on the wall clock. An asyncio timer would be late by the time the box was paused."""

import asyncio
import ctypes
import os
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from .linux import check, libc  # `os` has the timerfd calls only from Python 3.13.

_TFD_TIMER_ABSTIME = 1


class WallAlarm:
    def __init__(self, ring: Callable[[], object]) -> None:
        self._ring = ring
        self._loop = asyncio.get_running_loop()
        self._timer = check(libc.timerfd_create(time.CLOCK_REALTIME, os.O_NONBLOCK | os.O_CLOEXEC))
        self._loop.add_reader(self._timer, self._on_expiry)

    def set(self, moment: str | None, later_by: float = 0) -> None:
        """Replaces the earlier setting. `None` turns it off."""
        microseconds = 0
        if moment is not None:  # Round up, so that it never rings before the moment.
            microseconds = int((datetime.fromisoformat(moment).timestamp() + later_by) * 1e6) + 2
        seconds, rest = divmod(microseconds, 10**6)
        setting = (ctypes.c_long * 4)(0, 0, seconds, rest * 1000)
        libc.timerfd_settime(self._timer, _TFD_TIMER_ABSTIME, setting, None)

    def close(self) -> None:
        self._loop.remove_reader(self._timer)
        os.close(self._timer)

    def _on_expiry(self) -> None:
        with suppress(BlockingIOError):  # The alarm was reset after it expired.
            os.read(self._timer, 8)
            self._ring()
