"""Long work on files, done so that it holds up neither a thread nor a shutdown."""

import asyncio
import time
from collections.abc import Iterator

_TURN = 0.02


async def run_in_steps(steps: Iterator[object]) -> None:
    """Exhaust a blocking iterator on the daemon's threads, taking turns with their other work."""

    def take_turn() -> bool:
        end = time.monotonic() + _TURN
        return any(time.monotonic() > end for _ in steps)

    while await asyncio.to_thread(take_turn):
        pass
