"""Running a coroutine for a blocking method."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")


def block_on(coroutine: Coroutine[Any, Any, T]) -> T:
    """`PlainShell` has no blocking form, and an `AsyncClient` works on any loop."""

    def run() -> T:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(coroutine)

    if not _has_a_loop():
        return run()
    with ThreadPoolExecutor(1) as thread:  # This one has a loop already, as in a notebook.
        return thread.submit(copy_context().run, run).result()


def _has_a_loop() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
