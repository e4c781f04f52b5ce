"""The end of a request's `wait`."""

import asyncio
import math
from typing import Any


class Deadline:
    def __init__(self, wait: float | None) -> None:
        self._clock = asyncio.get_running_loop().time
        self._at = math.inf if wait is None else self._clock() + wait

    @property
    def passed(self) -> bool:
        return self._clock() >= self._at

    @property
    def left(self) -> float:
        return max(0, self._at - self._clock())

    async def wait(self, *futures: asyncio.Future[Any], at_most: float = math.inf) -> None:
        """Wait for any of the futures. Others share them, so a time-out does not cancel them."""
        timeout = None if (left := min(at_most, self.left)) == math.inf else left
        await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
