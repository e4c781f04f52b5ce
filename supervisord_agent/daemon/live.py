"""An unfinished job, as requests meet it: something to wait on, and a way to its keeper."""

import asyncio
from collections.abc import Iterable
from typing import Any

from supervisord_agent_client import Job

from ..keeper.formats import Ending
from .keepers import KeeperLink


async def any_of(futures: Iterable[asyncio.Future[Any]], seconds: float | None) -> None:
    """The futures are shared, so they are left as they are when this times out or is cancelled."""
    await asyncio.wait(futures, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)


class LiveJob:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[Job] = self._loop.create_future()
        self.spawned: asyncio.Future[int] = self._loop.create_future()
        self._news: asyncio.Future[dict[str, int]] = self._loop.create_future()
        self._link: KeeperLink | None = None
        # Orders are kept until they are answered, so that a keeper met later still gets them.
        self._grace: float | None = None
        self._signals: dict[str, tuple[int, asyncio.Future[None]]] = {}
        self._watches: dict[str, int] = {}

    @property
    def pid(self) -> int | None:
        return self.spawned.result() if self.spawned.done() else None

    async def settled(self, seconds: float) -> None:
        """Wait until the job has a process or an ending."""
        await any_of([self.spawned, self.ended], seconds)

    def stop(self, grace: float) -> None:
        self._grace = grace if self._grace is None else min(grace, self._grace)
        self._send("stop", grace=self._grace)

    def signal(self, number: int, token: str) -> asyncio.Future[None]:
        """Resolves once the keeper has sent it."""
        if token not in self._signals:
            self._signals[token] = (number, self._loop.create_future())
            self._send("signal", signal=number, token=token)
        return self._signals[token][1]

    def watch(self, stream: str, offset: int) -> asyncio.Future[dict[str, int]]:
        """Resolves when the stream has grown past `offset`, or sooner, with a stream's size."""
        if offset < self._watches.get(stream, offset + 1):
            self._watches[stream] = offset
            self._send("watch", stream=stream, offset=offset)
        return self._news

    def hang_up(self) -> None:
        if self._link is not None:
            self._link.close()

    async def follow(self, link: KeeperLink) -> tuple[Ending, bool] | None:
        """The ending and whether the keeper can be reused, or `None` if it has no more to say."""
        self._link = link
        try:
            self._send_orders()
            while True:
                match await link.receive():
                    case None | {"type": "refused"}:
                        return None
                    case {"type": "ended", "ending": ending, "reusable": reusable}:
                        return ending, reusable
                    case {"type": "running", "pid": pid} if not self.spawned.done():
                        self.spawned.set_result(pid)
                    case {"type": "signalled", "token": token} if token in self._signals:
                        self._signals.pop(token)[1].set_result(None)
                    case {"type": "output", "stream": stream, "size": size}:
                        self._watches.clear()
                        self._news.set_result({stream: size})
                        self._news = self._loop.create_future()
        finally:
            self._link = None

    def _send_orders(self) -> None:
        for token, (number, _) in self._signals.items():
            self._send("signal", signal=number, token=token)
        for stream, offset in self._watches.items():
            self._send("watch", stream=stream, offset=offset)
        if self._grace is not None:
            self._send("stop", grace=self._grace)

    def _send(self, kind: str, **fields: object) -> None:
        if self._link is not None:
            self._link.send(kind, **fields)
