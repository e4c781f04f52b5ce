"""Keeping the box's report in the fleet's bucket, and the relay's cursor in the home."""

import asyncio
import logging
import time
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from supervisord_agent.files import relay_cursor
from supervisord_agent.files.relay_cursor import RelayCursor
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import AsyncClient, StorageError, __version__
from supervisord_agent_client._remote.nats import subjects
from supervisord_agent_client._remote.nats.connection import Connection
from supervisord_agent_client.fleet import BoxReport
from supervisord_agent_client.protocol import wire

from .events import Publisher

log = logging.getLogger(__name__)

_LEAST_INTERVAL = 1.0
# No event says that a schedule was added or that a grace period has ended.
_RECHECK_INTERVAL = 5.0
_REPEAT_INTERVAL = 60.0


class Reporter:
    def __init__(self, daemon: AsyncClient, home: str, cursor: RelayCursor, control: bool) -> None:
        self._daemon = daemon
        self._home = home
        self._cursor = cursor
        self._control = control
        self._last: BoxReport | None = None
        self._repeat_at = 0.0

    async def run(self, connection: Connection, publisher: Publisher) -> None:
        """Report until something fails."""
        self._last = None
        while True:
            publisher.advanced.clear()
            cursor = replace(self._cursor, sent=publisher.sent)
            # Saving the cursor lets the box be paused, so the fleet must first know `next_due`.
            await self._report(connection)
            if cursor != self._cursor:
                await asyncio.to_thread(save, self._home, cursor)
                self._cursor = cursor
                await self._report(connection)
            await asyncio.sleep(_LEAST_INTERVAL)
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_INTERVAL - _LEAST_INTERVAL):
                    await publisher.advanced.wait()

    async def _report(self, connection: Connection) -> None:
        box = self._cursor.box
        status, idle = await self._daemon.status(), await self._daemon.idle()
        if self._last is None and status.version != __version__:
            log.warning(
                "The daemon is of version %s, so it may call this box idle before its results are "
                "sent. Run `sva shutdown`, which leaves jobs running.",
                status.version,
            )
        # These sentences have jobs' names and paths, though never their commands.
        idle = replace(idle, reasons=[await self._mask(reason) for reason in idle.reasons])
        troubles = [replace(each, cause=await self._mask(each.cause)) for each in status.troubles]
        status = replace(status, troubles=troubles)
        report = BoxReport(box, "", status, idle, self._control)
        if report != self._last or time.time() > self._repeat_at:
            data = msgspec.json.encode(replace(report, at=timestamp()))
            await connection.jetstream.publish(f"{subjects.REPORTS}.{box}", data)
            self._last, self._repeat_at = report, time.time() + _REPEAT_INTERVAL

    async def _mask(self, sentence: str) -> str:
        masked: str = await self._daemon._request(wire.Mask(sentence, all_owners=True))
        return masked


def save(home: str, cursor: RelayCursor) -> None:
    try:
        relay_cursor.write(home, cursor)
    except OSError as error:
        raise StorageError(
            f"Cannot write {home}/relay.json: {error.strerror}. Check the disk."
        ) from None
