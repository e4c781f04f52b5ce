"""Running the functions that a user gave to a client, from the client's own threads."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress

from ..protocol.errors import Invalid

_NEEDS_A_LOOP = "Client cannot await a coroutine. Use AsyncClient, or give a plain function."


class Callbacks:
    """A plain function runs on a thread of its own, and a coroutine on the caller's event loop."""

    def __init__(self, *functions: object, can_await: bool) -> None:
        if not can_await and any(map(inspect.iscoroutinefunction, functions)):
            raise Invalid(_NEEDS_A_LOOP)
        self._can_await = can_await
        self._loop: asyncio.AbstractEventLoop | None = None

    def note_caller(self) -> None:
        if self._can_await:
            self._loop = _running_loop() or self._loop

    def start(self, function: Callable[..., object], *arguments: object) -> Future[object]:
        """Cancelling the future cancels a coroutine, and leaves a thread to finish alone."""
        outcome = Future[object]()

        def run() -> None:
            with suppress(InvalidStateError):  # It was cancelled.
                try:
                    result = function(*arguments)
                    if inspect.isawaitable(result):
                        awaited = self._on_the_loop(result)
                        outcome.add_done_callback(lambda _: awaited.cancel())
                        result = awaited.result()
                except CancelledError:  # This must not cancel whoever awaits the outcome.
                    outcome.set_exception(RuntimeError("It was cancelled."))
                except Exception as error:
                    outcome.set_exception(error)
                else:
                    outcome.set_result(result)

        threading.Thread(target=run, name="sva-callback", daemon=True).start()
        return outcome

    def _on_the_loop(self, awaitable: Awaitable[object]) -> Future[object]:
        async def result() -> object:
            return await awaitable

        if self._loop is None or self._loop.is_closed():
            if inspect.iscoroutine(awaitable):
                awaitable.close()
            raise RuntimeError("Its loop has closed.") if self._loop else Invalid(_NEEDS_A_LOOP)
        return asyncio.run_coroutine_threadsafe(result(), self._loop)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
