"""The requests that read and change an owner's shell state."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec.structs import asdict, replace

from supervisord_agent.files import sessions
from supervisord_agent.shell.prelude import Session
from supervisord_agent.shell.state import State
from supervisord_agent.store import queries
from supervisord_agent.store.writer import Store
from supervisord_agent_client import Job, ShellState

T = TypeVar("T")


class ShellStates:
    def __init__(self, home: str, store: Store) -> None:
        self._home = home
        self._store = store
        self._turn = asyncio.Lock()

    async def describe(self, owner: str) -> ShellState:
        return await asyncio.to_thread(lambda: self._read(owner).describe())

    async def begin(self, owner: str, key: str | None) -> Session:
        """What a job starts with. Given its key, the job records its own state."""

        def begin() -> Session:
            if key is None:
                return Session(self._read(owner), record="")
            sessions.create(record := sessions.record_file(self._home, owner, key))
            return Session(self._read(owner), str(record))

        return await asyncio.to_thread(begin)

    async def keep(self, owner: str, job_id: str) -> ShellState | None:
        job = await self._store.run(queries.find, owner, job_id)
        return await self._change(lambda: self._keep(job))

    async def reset(self, owner: str, only_cwd: bool) -> ShellState:
        def reset() -> ShellState:
            if only_cwd:
                self._write(owner, replace(self._read(owner), cwd=None))
            else:
                sessions.remove_all(self._home, owner)
            return self._read(owner).describe()

        return await self._change(reset)

    async def _change(self, change: Callable[[], T]) -> T:
        async with self._turn:
            return await asyncio.to_thread(change)

    def _keep(self, job: Job) -> ShellState | None:
        record = sessions.take_record(sessions.record_file(self._home, job.owner, job.key))
        if not job.done:
            return None
        old = self._read(job.owner)
        # A shell that was killed runs its trap too, but half-way through the script.
        ended_itself = job.state in ("succeeded", "failed") and job.signal is None
        new = old.after(record) if ended_itself else None
        if old.is_new or new not in (None, old):
            self._write(job.owner, new or State())
        else:
            sessions.create(sessions.state_file(self._home, job.owner))  # Clean-up goes by its age.
        return None if new is None else new.describe()

    def _read(self, owner: str) -> State:
        """Through `json`, because msgspec refuses surrogate escapes."""
        with suppress(FileNotFoundError, ValueError):  # A power cut can leave it empty.
            stored = json.loads(sessions.state_file(self._home, owner).read_bytes())
            return msgspec.convert(stored, State)
        return State(is_new=True)

    def _write(self, owner: str, state: State) -> None:
        sessions.write(sessions.state_file(self._home, owner), json.dumps(asdict(state)))
