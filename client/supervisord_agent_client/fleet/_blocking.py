"""`Fleet`, which blocks the calling thread during each call."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import CancelledError
from typing import Any, Self, TypeVar

from .._client.blocking import Client
from .._client.link import REMOTE_TIMEOUT
from ..protocol.errors import Unavailable
from ..units import Duration
from ._asynchronous import CLOSED, AsyncFleet
from ._records import BoxReport, FleetEvent

T = TypeVar("T")


class Fleet:
    """A connection to a fleet's NATS servers, which any number of threads can share.

    `AsyncFleet` describes the calls.
    """

    def __init__(self, url: str, *, patience: Duration = REMOTE_TIMEOUT) -> None:
        self._fleet = AsyncFleet(url, patience=patience)
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._is_closed = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run_thread, name="sva-fleet", daemon=True)
        self._thread.start()

    def host(self, box: str) -> str:
        return self._fleet.host(box)

    def client(self, box: str, owner: str | None = None, **options: Any) -> Client:
        return Client(owner, host=self.host(box), **options)

    def boxes(self) -> list[BoxReport]:
        return self._block_on(self._fleet.boxes)

    def events(
        self, durable: str, *, redeliver_after: Duration = 30.0
    ) -> Generator[FleetEvent, None, None]:
        events = self._fleet.events(durable, redeliver_after=redeliver_after)
        while True:  # The event loop closes `events` once this generator has let go of it.
            yield self._block_on(events.__anext__)

    def ack(self, event: FleetEvent) -> None:
        self._block_on(lambda: self._fleet.ack(event))

    def close(self) -> None:
        """Calls in progress raise `Unavailable`. Clients from `client` stay open."""
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _block_on(self, call: Callable[[], Awaitable[T]]) -> T:
        async def run() -> T:
            return await call()

        with self._lock:
            if self._is_closed:
                raise Unavailable(CLOSED)
            outcome = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return outcome.result()
        except CancelledError:
            raise Unavailable(CLOSED) from None
        finally:
            outcome.cancel()  # After a Ctrl-C, the call is still running.

    def _run_thread(self) -> None:
        async def serve() -> None:
            async with self._fleet:
                await self._closing.wait()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())
