"""Each owner's session: the directory, variables and functions that carry over between jobs."""

import asyncio
import json
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import asdict, replace

from supervisord_agent.files import sessions
from supervisord_agent.shell.prelude import Session
from supervisord_agent.shell.state import State
from supervisord_agent.store import queries, validation
from supervisord_agent.store.writer import Store
from supervisord_agent_client import Job
from supervisord_agent_client.protocol import wire

T = TypeVar("T")


def shell_name(owner: str, sandbox: wire.Sandbox | None) -> str:
    """Each sandbox has its own state, because a state is code that the next job runs."""
    if sandbox is None:
        return owner
    validation.check_sandbox_paths(sandbox.workspace, *sandbox.writable)
    return f"{owner}\0{msgspec.json.encode(sandbox).decode()}"


class Kept(NamedTuple):
    state: State
    version: int = 0
    """It differs after each change."""
    is_lost: bool = False
    """There was a state, but a clean-up or a power cut has taken it."""
    record: str = ""
    """Where a job that starts from this state records its own."""

    @property
    def session(self) -> Session:
        return Session(self.state, self.record)


class Change(NamedTuple):
    """The state after a job. Its changes are neither kept nor lost if they were taken before."""

    state: State
    is_kept: bool = False
    is_lost: bool = False


class ShellStates:
    def __init__(self, home: str, store: Store) -> None:
        self._home = home
        self._store = store
        self._changing = asyncio.Lock()
        self._logins: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def read(self, name: str) -> Kept:
        return await asyncio.to_thread(self._read, name)

    def logging_in(self, name: str) -> asyncio.Lock:
        return self._logins.setdefault(name, asyncio.Lock())

    async def begin(self, owner: str, spec: wire.JobSpec) -> Kept:
        """What a job starts with, if it is to record its own state."""
        name = shell_name(owner, wire.sandbox_of(spec))

        def begin() -> Kept:
            sessions.create(record := sessions.record_file(self._home, name, spec.key))
            return self._read(name)._replace(record=str(record))

        return await asyncio.to_thread(begin)

    async def name_for(self, job: Job) -> str:
        sandbox = job.sandbox and wire.sandbox_of(await self._store.read(queries.spec_of, job))
        return shell_name(job.owner, sandbox)

    async def keep(self, name: str, job: Job) -> Change:
        """Add what the job changed. If it is unfinished, give that up."""

        def keep() -> Change:
            record = sessions.take_record(sessions.record_file(self._home, name, job.key))
            old = self._read(name).state
            if not job.done:
                return Change(old)
            # A shell that was killed runs its trap too, but half-way through the script.
            ended_itself = job.state in ("succeeded", "failed") and job.signal is None
            new = old.after(record or "") if ended_itself else None
            if old.is_new or new not in (None, old):
                self._write(name, new or State())
            else:
                sessions.state_file(self._home, name).touch()  # Clean-up goes by its age.
            return Change(new, is_kept=True) if new else Change(old, is_lost=record is not None)

        return await asyncio.shield(self._change(keep))

    async def reset(self, name: str, only_cwd: bool) -> Kept:
        def reset() -> Kept:
            if only_cwd:
                self._write(name, replace(self._read(name).state, cwd=None))
            else:
                sessions.remove_all(self._home, name)
            return self._read(name)

        return await self._change(reset)

    async def _change(self, change: Callable[[], T]) -> T:
        async with self._changing:
            return await asyncio.to_thread(change)

    def _read(self, name: str) -> Kept:
        """Parse it with `json`, because msgspec refuses surrogate escapes."""
        file = sessions.state_file(self._home, name)
        try:
            stored = json.loads(file.read_bytes())
            return Kept(msgspec.convert(stored, State), stored.get("version", 0))
        except FileNotFoundError:
            return Kept(State(is_new=True))
        except ValueError:
            return Kept(State(is_new=True), file.stat().st_mtime_ns, is_lost=True)

    def _write(self, name: str, state: State) -> None:
        stored = json.dumps(asdict(state) | {"version": time.time_ns()})
        sessions.write(sessions.state_file(self._home, name), stored.encode())
