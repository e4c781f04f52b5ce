"""Retrying after a failure whose end no event announces, such as a full disk."""

import asyncio
import errno
import os
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from supervisord_agent_client import StorageError

from . import troubles

T = TypeVar("T")

_SHORTAGES = ("EAGAIN", "ENOMEM", "ENOBUFS", "EMFILE", "ENFILE", "ENOSPC", "EDQUOT")


def is_shortage(cause: str) -> bool:
    """Whether waiting may help. It goes by the text, as that is all that the launcher tells."""
    return any(os.strerror(getattr(errno, name)) in cause for name in _SHORTAGES)


def back_off() -> Iterator[float]:
    yield from (0, 0.01, 0.05, 0.25)
    while True:
        yield 1.0


async def persist(
    write: Callable[[], Awaitable[T]],
    what: str = "write to the database",
    job_id: str | None = None,
) -> T:
    """Retry a write until it succeeds, and meanwhile report that the daemon cannot do `what`."""
    pauses = back_off()
    try:
        while True:
            try:
                return await write()
            except StorageError as error:
                troubles.report(what, error, job_id)
                await asyncio.sleep(next(pauses))
    finally:
        troubles.clear(what, job_id)
