"""Each owner's session: the directory, variables and functions that carry over between jobs."""

import glob
import json
import os
import threading
import time
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec.structs import asdict, replace

from supervisord_agent.files import sessions
from supervisord_agent.shell.prelude import Session
from supervisord_agent.shell.state import State
from supervisord_agent.store import validation
from supervisord_agent_client import Job
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire

_LARGEST_RECORD = 16 << 20
_changing = threading.Lock()


class StoredState:
    """A session's file, and beside it the records that its jobs write. The methods block."""

    def __init__(
        self, home: Home, owner: str, sandbox: wire.Sandbox | wire.Launcher | None
    ) -> None:
        if isinstance(sandbox, wire.Sandbox):
            validation.check_sandbox_paths(sandbox.workspace, *sandbox.writable)
        if sandbox:  # Each has its own state, because a state is code that the next job runs.
            owner += f"\0{msgspec.json.encode(sandbox).decode()}"
        self.path = f"{home}/sessions/{sessions.name_for(owner)}"

    def read(self) -> State:
        try:
            with open(self.path, "rb") as file:
                return msgspec.convert(json.load(file), State)  # msgspec refuses surrogate escapes.
        except FileNotFoundError:
            return State(is_new=True)
        except ValueError:
            return State(is_new=True, is_lost=True, version=os.stat(self.path).st_mtime_ns)

    def begin(self, key: str) -> Session:
        """Create the job's record here. If its shell did, the shell's umask would apply."""
        sessions.write(record := self._record(key), b"")
        return Session(self.read(), record)

    def keep(
        self, job: Job, even_if_stopped: bool = False
    ) -> tuple[State, Literal["kept", "lost", "none"]]:
        """The state after the job, and the fate of its changes. An unfinished job has none."""
        with _changing:
            record, old = _take(self._record(job.key)), self.read()
            if not job.done:
                return old, "none"
            # A shell that was stopped runs its trap too, but half-way through the script.
            is_whole = even_if_stopped or job.state in ("succeeded", "failed")
            new = old.after(record or "") if is_whole and job.signal is None else None
            if old.is_lost and new is None:  # The next command must still be refused.
                return old, "none"
            if old.is_new or new not in (None, old):
                self._write(new or State())
            else:
                os.utime(self.path)  # Clean-up goes by its age.
        return (new, "kept") if new else (old, "none" if record is None else "lost")

    def reset(self, only_cwd: bool) -> State:
        with _changing:
            if only_cwd:
                self._write(replace(self.read(), cwd=None))
            else:
                for file in glob.glob(f"{glob.escape(self.path)}*"):
                    with suppress(FileNotFoundError):
                        os.unlink(file)
            return self.read()

    def _record(self, key: str) -> str:
        return f"{self.path}.{sessions.name_for(key)}"

    def _write(self, state: State) -> None:
        stored = asdict(replace(state, is_lost=False, version=time.time_ns()))
        sessions.write_whole(self.path, json.dumps(stored).encode())


def _take(record: str) -> str | None:
    """Read and delete it. `None` if nothing was recorded, and "" if that cannot be used."""
    try:
        with suppress(PermissionError), open(record, "rb") as file:
            os.unlink(record)
            if os.fstat(file.fileno()).st_size <= _LARGEST_RECORD:
                return file.read().decode(errors="surrogateescape") or None
    except FileNotFoundError:
        return None
    return ""
