"""How far each owner's model has read, and which prompts it was shown.

An owner's file has one `Seen` on each line, and they add up. It is never synced: if a power cut
takes its end, the model is shown something twice, and misses nothing.
"""

import asyncio
from contextlib import suppress
from functools import lru_cache

import msgspec

from supervisord_agent.files import sessions
from supervisord_agent_client.protocol.conversation import Seen

_OWNERS_IN_MEMORY = 64
_ENTRIES_KEPT = 2000
_LARGEST_FILE = 1 << 20


class SeenFile:
    def __init__(self, file: str) -> None:
        self._file = file
        self._loaded = asyncio.ensure_future(asyncio.to_thread(self._load))
        self._writing = asyncio.Lock()

    async def read(self) -> Seen:
        """Requests go on in the order in which they came, so each sees the receipts before it."""
        return await asyncio.shield(self._loaded)

    async def add(self, more: Seen) -> None:
        (seen := await self.read()).add(more)
        _forget_oldest(seen)
        async with self._writing:
            with suppress(OSError):  # On a full disk, only a later daemon repeats something.
                line = b"\n" + msgspec.json.encode(more)
                if await asyncio.to_thread(sessions.write, self._file, line) > _LARGEST_FILE:
                    whole = msgspec.json.encode(seen)
                    await asyncio.to_thread(sessions.write_whole, self._file, whole)

    def _load(self) -> Seen:
        seen = Seen()
        with suppress(OSError), open(self._file, "rb") as lines:
            for line in lines:
                with suppress(msgspec.DecodeError):  # A crash has cut it short.
                    seen.add(msgspec.json.decode(line, type=Seen))
        _forget_oldest(seen)
        return seen


def _forget_oldest(seen: Seen) -> None:
    for entries in msgspec.structs.astuple(seen):
        while len(entries) > _ENTRIES_KEPT:
            del entries[next(iter(entries))]


@lru_cache(_OWNERS_IN_MEMORY)
def of_owner(home: str, owner: str) -> SeenFile:
    return SeenFile(f"{home}/seen/{sessions.name_for(owner)}")
