"""Waiting on shared futures, for a limited time."""

import asyncio
import math
from collections.abc import Iterable
from typing import Any


async def any_of(futures: Iterable[asyncio.Future[Any]], seconds: float | None) -> None:
    """Wait for any of the futures. Others share them, so a time-out does not cancel them."""
    await asyncio.wait(futures, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)


class Deadline:
    """The end of a request's `wait`."""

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
        left = min(at_most, self.left)
        await any_of(futures, None if left == math.inf else left)
