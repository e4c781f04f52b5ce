"""Trying again at what no event will announce, such as free disk space."""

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
    """Write until it works. Meanwhile the facts are safe in the folder or with the keeper."""
    pauses = back_off()
    while True:
        try:
            return await write()
        except StorageError as error:
            if (pause := next(pauses)) == 0:
                log.error("%s The daemon keeps trying.", error)
            await asyncio.sleep(pause)
