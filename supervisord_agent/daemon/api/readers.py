"""The readers that set a job's pace. Each holds a `pace` request open for as long as it lives."""

import asyncio
from typing import NamedTuple

from supervisord_agent_client.protocol import wire

from ..supervision.supervisor import Supervisor

# A daemon that is stopping drops its requests too, and must be gone before this has passed.
_LEAST_LINGER = 1.0


class _Reader(NamedTuple):
    op: wire.Pace
    has_moved_on: asyncio.Event

    @property
    def place(self) -> tuple[int, int]:
        return self.op.attempt, self.op.offset


class Readers:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._by_job: dict[str, dict[str, _Reader]] = {}

    async def pace(self, op: wire.Pace) -> None:
        """Returns when the reader's next request takes the place of this one."""
        readers, reader = self._by_job.setdefault(op.id, {}), _Reader(op, asyncio.Event())
        if (earlier := readers.get(op.token)) is not None:
            if earlier.place > reader.place:
                return
            earlier.has_moved_on.set()
        readers[op.token] = reader
        self._tell_keeper(op)
        try:
            await reader.has_moved_on.wait()
        except asyncio.CancelledError:
            linger = max(_LEAST_LINGER, op.linger)
            asyncio.get_running_loop().call_later(linger, self._forget, reader)
            raise

    def _forget(self, reader: _Reader) -> None:
        op = reader.op
        if self._by_job.get(op.id, {}).get(op.token) is reader:
            del self._by_job[op.id][op.token]
            self._tell_keeper(op)
            if not self._by_job[op.id]:
                del self._by_job[op.id]

    def _tell_keeper(self, op: wire.Pace) -> None:
        if (live := self._supervisor.live.get(op.id)) is not None:
            places = (r.place for r in self._by_job[op.id].values() if r.op.stream == op.stream)
            live.pace(op.stream, min(places, default=None))
