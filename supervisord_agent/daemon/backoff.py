"""Retrying after a failure whose end no event announces, such as a full disk."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from supervisord_agent_client import StorageError

T = TypeVar("T")

log = logging.getLogger(__name__)


def back_off() -> Iterator[float]:
    yield from (0, 0.01, 0.05, 0.25)
    while True:
        yield 1.0


async def persist(write: Callable[[], Awaitable[T]]) -> T:
    """Retry a write until it succeeds. Meanwhile the job's folder or its keeper has the facts."""
    pauses = back_off()
    while True:
        try:
            return await write()
        except StorageError as error:
            if (pause := next(pauses)) == 0:
                log.error("%s The daemon keeps trying.", error)
            await asyncio.sleep(pause)
