"""What a relay tells its fleet: the box's report, and its events, each once and in order.

The stream's last message from this box says where to go on. Each publish names the message that it
must follow, so the server refuses a repeat, however late it comes. After any failure we read the
last message again.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from msgspec.structs import astuple, replace
from nats.js.errors import APIError, NotFoundError
from nats.js.errors import Error as JetStreamError

from supervisord_agent.files import relay_cursor
from supervisord_agent.files.relay_cursor import Position, RelayCursor
from supervisord_agent.system.clock import timestamp
from supervisord_agent_client import AsyncClient, CursorInvalid, Event, Status, StorageError
from supervisord_agent_client._remote.nats import EVENTS, REPORTS, STREAM
from supervisord_agent_client._remote.nats.connection import Connection
from supervisord_agent_client.fleet import BoxReport, FleetEvent
from supervisord_agent_client.protocol import wire

log = logging.getLogger(__name__)

# Ids, times and the like are shorter than this many bytes.
_NEVER_CUT = 256

_LEAST_REPORT_INTERVAL = 1.0
# No event says that a schedule was added or that a grace period has ended.
_RECHECK_INTERVAL = 5.0
_REPEAT_INTERVAL = 60.0

_TOO_LARGE = 10054
_WRONG_LAST_MESSAGE = 10071


class Publisher:
    def __init__(self, daemon: AsyncClient, cursor: RelayCursor) -> None:
        self._daemon = daemon
        self._box = cursor.box
        self._saved = cursor
        self._sent = cursor.sent
        """The last event that the stream confirmed. We go on from it if the stream is emptied."""
        self._advanced = asyncio.Event()
        self._subject = f"{EVENTS}.{cursor.box}"
        self._last_message = 0
        self._last_report: BoxReport | None = None
        self._repeat_at = 0.0
        self._is_flushing = asyncio.Event()
        self._reported = asyncio.Event()

    async def flush(self) -> None:
        """Wait until the fleet has all the events so far, and a report from after them."""
        self._is_flushing.set()
        status = await self._daemon.status()
        while status.seq > (self._saved.sent.seq if self._saved.sent else 0):
            self._reported.clear()
            await self._reported.wait()

    async def send_reports(self, connection: Connection, home: str, control: bool) -> None:
        """Report, and save the cursor in the home, until something fails."""
        self._last_report = None
        while True:
            self._advanced.clear()
            cursor = replace(self._saved, sent=self._sent)
            # Saving the cursor lets the box be paused, so the fleet must first know `next_due`.
            await self._report(connection, control)
            if cursor != self._saved:
                await asyncio.to_thread(save, home, cursor)
                self._saved = cursor
                await self._report(connection, control)
            self._reported.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_flushing.wait(), _LEAST_REPORT_INTERVAL)
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_INTERVAL - _LEAST_REPORT_INTERVAL):
                    await self._advanced.wait()

    async def _report(self, connection: Connection, control: bool) -> None:
        def mask(sentence: str) -> Awaitable[str]:
            return self._daemon._request(wire.Mask(sentence, all_owners=True))

        status, idle = await self._daemon.status(), await self._daemon.idle()
        # These sentences have jobs' names and paths, though never their commands.
        idle = replace(idle, reasons=[await mask(reason) for reason in idle.reasons])
        troubles = [replace(each, cause=await mask(each.cause)) for each in status.troubles]
        report = BoxReport(self._box, "", replace(status, troubles=troubles), idle, control)
        if report != self._last_report or time.time() > self._repeat_at:
            data = msgspec.json.encode(replace(report, at=timestamp()))
            await connection.jetstream.publish(f"{REPORTS}.{self._box}", data)
            self._last_report, self._repeat_at = report, time.time() + _REPEAT_INTERVAL

    async def send_events(self, connection: Connection, tails: bool) -> None:
        """Publish until something fails."""
        refused_at = None
        while True:
            try:
                start = await self._resume(connection)
                events = self._daemon.events(start.seq, store_id=start.store_id)
                async with aclosing(events):
                    async for event in events:
                        await self._publish(connection, await self._with_box(event, tails))
            except CursorInvalid:
                pass  # The store has changed. `_resume` finds out how.
            except APIError as error:
                # Our last message may have aged out. A refusal that repeats is another matter.
                if error.err_code != _WRONG_LAST_MESSAGE or self._sent == refused_at:
                    raise
                refused_at = self._sent

    async def _resume(self, connection: Connection) -> Position:
        """Find our place, and publish a notice of any break between it and the daemon's events."""
        last = await self._read_last(connection) or self._sent
        status = await self._daemon.status()
        if last is None or await self._is_ours(last, status):
            start = self._sent = last or Position(status.store_id, 0)
            self._advanced.set()
        else:
            # On a disk that was rolled back, our own cursor went back with the events.
            seq = self._sent.seq if self._sent and await self._is_ours(self._sent, status) else 0
            rebuilt = FleetEvent(self._box, status.store_id, seq, "box.rebuilt", timestamp())
            log.warning("This box was rebuilt or rolled back, or another one has its name.")
            start = await self._publish(
                connection, replace(rebuilt, previous_store_id=last.store_id)
            )
        if (lost := status.oldest_cursor - start.seq) > 0:
            seq = status.oldest_cursor
            log.warning("%d events were cleaned away before they could be sent.", lost)
            gap = FleetEvent(self._box, status.store_id, seq, "box.events_lost", timestamp())
            start = await self._publish(connection, replace(gap, lost=lost))
        return start

    async def _read_last(self, connection: Connection) -> Position | None:
        """A replica may give an old answer, but then the next publish is refused."""
        try:
            message = await connection.jetstream.get_last_msg(STREAM, self._subject, direct=True)
        except NotFoundError:
            self._last_message = 0
            return None
        self._last_message = int(message.seq or 0)
        try:
            return _position_of(msgspec.json.decode(message.data or b"", type=FleetEvent))
        except msgspec.DecodeError:
            return None  # Somebody else published it.

    async def _is_ours(self, position: Position, status: Status) -> bool:
        """Whether the daemon's events lead up to this position, as far as it still has them."""
        if position.store_id != status.store_id or position.seq > status.seq:
            return False
        if position.at is None or position.seq <= status.oldest_cursor:
            return True
        events = self._daemon.events(position.seq - 1, store_id=position.store_id)
        async with aclosing(events):
            return (await anext(events)).at == position.at

    async def _with_box(self, event: Event, tails: bool) -> FleetEvent:
        op = wire.MaskJob(event.job.id, tails and event.type == "job.finished", event.seq)
        job = await self._daemon._request(op)  # Masked before `encode` can cut it.
        return FleetEvent(self._box, event.store_id, event.seq, event.type, event.at, job)

    async def _publish(self, connection: Connection, event: FleetEvent) -> Position:
        position = _position_of(event)
        headers = {
            "Nats-Expected-Last-Subject-Sequence": str(self._last_message),
            # A cluster's new leader checks the header above too early, while the first copy may
            # still be on its way to the stream. This id is checked later, though only for minutes.
            "Nats-Msg-Id": " ".join(map(str, (self._box, self._last_message, *astuple(position)))),
        }
        data = encode(event, connection.max_payload)
        while True:
            try:
                stored = await connection.jetstream.publish(self._subject, data, headers=headers)
                break
            except APIError as error:  # A box may not ask for the stream's limit.
                refused, data = data, encode(event, len(data) - 1)
                if error.err_code != _TOO_LARGE or data == refused:
                    raise
        if stored.duplicate:  # That does not prove that the stream still has the first copy.
            raise JetStreamError("it took an event for a repeat")
        self._last_message, self._sent = stored.seq, position
        self._advanced.set()
        return position


def save(home: str, cursor: RelayCursor) -> None:
    try:
        relay_cursor.write(home, cursor)
    except OSError as error:
        raise StorageError(
            f"Cannot write {home}/relay.json: {error.strerror}. Check the disk."
        ) from None


def _position_of(event: FleetEvent) -> Position:
    return Position(event.store_id, event.seq, event.at if event.job else None)


def encode(event: FleetEvent, limit: int) -> bytes:
    """Halve the job's largest field until the event fits, or it would block all later ones."""
    while len(data := msgspec.json.encode(event)) > limit and event.job is not None:
        fields = msgspec.structs.asdict(event.job)
        name = max(fields, key=lambda each: len(msgspec.json.encode(fields[each])))
        if len(msgspec.json.encode(fields[name])) < _NEVER_CUT:
            break
        job = replace(event.job, **{name: _half(fields[name], keep_end=name == "tail")})
        event = replace(event, job=job, shortened=sorted({*event.shortened, name}))
    return data


def _half(value: Any, keep_end: bool) -> Any:
    if isinstance(value, dict):
        return dict(list(value.items())[: len(value) // 2])
    return value[len(value) // 2 :] if keep_end else value[: len(value) // 2]
