"""Long work on files, done so that it holds up neither a thread nor a shutdown."""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import Executor

_TURN = 0.02


async def run_in_steps(steps: Iterator[object], threads: Executor | None = None) -> None:
    """Exhaust a blocking iterator, taking turns with the other work of the threads that run it."""

    def take_turn() -> bool:
        end = time.monotonic() + _TURN
        return any(time.monotonic() > end for _ in steps)

    while await asyncio.get_running_loop().run_in_executor(threads, take_turn):
        pass
