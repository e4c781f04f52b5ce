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
from supervisord_agent.store import queries, sandboxes
from supervisord_agent.store.writer import Store
from supervisord_agent_client import Job, ShellState
from supervisord_agent_client.protocol import wire

T = TypeVar("T")


def shell_name(owner: str, sandbox: wire.Sandbox | None) -> str:
    """Each sandbox has its own state, because a state is code that the next job runs."""
    if sandbox is None:
        return owner
    sandboxes.check_paths(sandbox.workspace, *sandbox.writable)
    return f"{owner}\0{msgspec.json.encode(sandbox).decode()}"


class ShellStates:
    def __init__(self, home: str, store: Store) -> None:
        self._home = home
        self._store = store
        self._turn = asyncio.Lock()

    async def describe(self, name: str) -> ShellState:
        return await asyncio.to_thread(lambda: self._read(name).describe())

    async def begin(self, owner: str, spec: wire.JobSpec, *, records: bool) -> Session | None:
        """What a job starts with. With `records`, the job records its own state."""
        if not spec.session:
            return None
        name = shell_name(owner, wire.sandbox_of(spec))

        def begin() -> Session:
            if not records:
                return Session(self._read(name), record="")
            sessions.create(record := sessions.record_file(self._home, name, spec.key))
            return Session(self._read(name), str(record))

        return await asyncio.to_thread(begin)

    async def keep(self, owner: str, job_id: str) -> ShellState | None:
        job = await self._store.read(queries.find, owner, job_id)
        sandbox = job.sandbox and wire.sandbox_of(await self._store.run(queries.spec_of, job))
        return await self._change(lambda: self._keep(shell_name(job.owner, sandbox), job))

    async def reset(self, name: str, only_cwd: bool) -> ShellState:
        def reset() -> ShellState:
            if only_cwd:
                self._write(name, replace(self._read(name), cwd=None))
            else:
                sessions.remove_all(self._home, name)
            return self._read(name).describe()

        return await self._change(reset)

    async def _change(self, change: Callable[[], T]) -> T:
        async with self._turn:
            return await asyncio.to_thread(change)

    def _keep(self, name: str, job: Job) -> ShellState | None:
        record = sessions.take_record(sessions.record_file(self._home, name, job.key))
        if not job.done:
            return None
        old = self._read(name)
        # A shell that was killed runs its trap too, but half-way through the script.
        ended_itself = job.state in ("succeeded", "failed") and job.signal is None
        new = old.after(record) if ended_itself else None
        if old.is_new or new not in (None, old):
            self._write(name, new or State())
        else:
            sessions.create(sessions.state_file(self._home, name))  # Clean-up goes by its age.
        return None if new is None else new.describe()

    def _read(self, name: str) -> State:
        """Parse it with `json`, because msgspec refuses surrogate escapes."""
        with suppress(FileNotFoundError, ValueError):  # A power cut can leave it empty.
            stored = json.loads(sessions.state_file(self._home, name).read_bytes())
            return msgspec.convert(stored, State)
        return State(is_new=True)

    def _write(self, name: str, state: State) -> None:
        sessions.write(sessions.state_file(self._home, name), json.dumps(asdict(state)))
