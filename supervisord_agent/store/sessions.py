"""Each owner's session: the directory, variables and functions that carry over between jobs."""

import glob
import json
import os
import threading
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import asdict, replace

from supervisord_agent.files import sessions
from supervisord_agent.files.job_folder import encode_launch_spec
from supervisord_agent.shell.prelude import Session, inheriting
from supervisord_agent.shell.state import State, unkept
from supervisord_agent_client import Job
from supervisord_agent_client.home import Home
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.protocol.conversation import Fate

from . import queries, validation
from .writer import Transaction

_LARGEST_RECORD = 16 << 20
_changing = threading.Lock()


class StoredState:
    """A session's file, and beside it the records that its jobs write. The methods block.

    A job that outlasts its call also has a `.late` file, which tells what the session was when the
    job began. Once it has ended, its record gives way to a `.changes` file. When the session takes
    those, both give way to a `.taken` file, which has only digests.
    """

    def __init__(
        self, home: Home | str, owner: str, sandbox: wire.Sandbox | wire.Launcher | None
    ) -> None:
        if isinstance(sandbox, wire.Sandbox):
            validation.check_sandbox_paths(sandbox.workspace, *sandbox.writable)
        if sandbox:  # Each has its own state, because a state is code that the next job runs.
            owner += f"\0{msgspec.json.encode(sandbox).decode()}"
        self.path = f"{home}/sessions/{sessions.name_for(owner)}"
        self.unkept: list[str] = []
        """The shell options that jobs have set, but that `keep` does not carry over."""

    def read(self) -> State:
        try:
            return _load(self.path)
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
            if self._file(job.id, "late").exists():
                return self.read(), "none"
            record, old = _take(self._record(job.key)), self.read()
            if not job.done:
                return old, "none"
            # A shell that was stopped runs its trap too, but half-way through the script.
            is_whole = even_if_stopped or job.state in ("succeeded", "failed")
            new = old.after(record or "") if is_whole and job.signal is None else None
            self.unkept += unkept(record or "")
            if old.is_lost and new is None:  # The next command must still be refused.
                return old, "none"
            if old.is_new or new not in (None, old):
                self._write(new or State())
            else:
                os.utime(self.path)  # Clean-up goes by its age.
        return (new, "kept") if new else (old, "none" if record is None else "lost")

    def outlasts_its_call(self, job: Job, began_with: State) -> None:
        if not (late := self._file(job.id, "late")).exists():
            sessions.write(str(late), " ".join(began_with.marks()).encode())

    def changes_of(self, job: Job) -> State | None:
        """Those of a finished job that outlasted its call, even if it was stopped half-way."""
        with _changing, suppress(OSError, ValueError):
            late, path = self._file(job.id, "late"), self._file(job.id, "changes")
            if late.exists() and (changes := State().after(_take(self._record(job.key)) or "")):
                _save(str(path), changes)
            return _load(str(path))
        return None

    def took_before(self, earlier: Job, later: Job) -> bool:
        """Whether the session had one job's changes already when another was given."""
        with suppress(OSError):
            taken_at = self._file(earlier.id, "taken").stat().st_mtime
            return taken_at < datetime.fromisoformat(later.created_at).timestamp()
        return False

    def collect(
        self, job: Job, is_awaited: bool, has_dependants: bool
    ) -> tuple[State, Fate | None]:
        """Take the changes of a job that outlasted its call, unless the session has moved on.

        A result that nobody awaits can arrive between two commands, so then any command counts as
        moving on. Returns the state, and the fate of the changes if there are any that matter.
        """
        changes, late = self.changes_of(job), self._file(job.id, "late")
        with _changing:
            if taken := self._marks_in(job.id, "taken"):  # Its result is shown once more.
                return (state := self.read()), "took" if taken <= state.marks() else None
            if not late.exists() or (state := self.read()).is_new or job.pid is None:
                return State(), None
            if changes is None:
                return state, "lost"
            marks, inherited = changes.marks(), (self._marks_in(it, "taken") for it in job.after)
            known_to_job = marks.union(self._marks_in(job.id, "late"), *inherited)
            was_used_since = os.path.getmtime(self.path) > os.path.getmtime(late)
            if state.marks() - known_to_job or (was_used_since and not is_awaited):
                return state, None if marks <= state.marks() else "did_not_take"
            self._write(state := state.plus(changes))
            sessions.write(str(self._file(job.id, "taken")), " ".join(marks).encode())
            late.unlink()
            if not has_dependants:  # No job will need the file, and it may hold secrets.
                self._file(job.id, "changes").unlink()
        return state, "took" if marks else None

    def reset(self, only_cwd: bool) -> State:
        with _changing:
            if only_cwd:
                self._write(replace(self.read(), cwd=None))
            else:
                for file in glob.glob(f"{glob.escape(self.path)}*"):
                    with suppress(FileNotFoundError):
                        os.unlink(file)
            return self.read()

    def _file(self, job_id: str, kind: Literal["late", "changes", "taken"]) -> Path:
        return Path(f"{self.path}.{job_id}.{kind}")

    def _marks_in(self, job_id: str, kind: Literal["late", "taken"]) -> set[str]:
        with suppress(FileNotFoundError):
            return set(self._file(job_id, kind).read_text().split())
        return set()

    def _record(self, key: str) -> str:
        return f"{self.path}.{sessions.name_for(key)}"

    def _write(self, state: State) -> None:
        _save(self.path, replace(state, is_lost=False, version=time.time_ns()))


def of_job(tx: Transaction, job: Job) -> StoredState:
    sandbox = job.sandbox and wire.sandbox_of(queries.spec_of(tx, job))
    return StoredState(tx.home, job.owner, job.launcher or sandbox)


def with_inheritance(tx: Transaction, job: Job, launch_spec: bytes) -> bytes:
    """A job in a session begins with what the jobs in its `after` have left."""
    if not (job.after and queries.spec_of(tx, job).session):
        return launch_spec
    stored, spec = of_job(tx, job), json.loads(launch_spec)
    for earlier in filter(None, (queries.by_id_if_known(tx, each) for each in job.after)):
        is_lacking = earlier.done and not stored.took_before(earlier, job)
        if is_lacking and (changes := stored.changes_of(earlier)):
            if earlier.cwd != job.cwd:  # This job was given a directory of its own.
                changes = replace(changes, cwd=None)
            spec["prelude"] = inheriting(spec["prelude"], changes)
    return encode_launch_spec(spec)


def _load(path: str) -> State:
    with open(path, "rb") as file:
        return msgspec.convert(json.load(file), State)  # msgspec refuses surrogate escapes.


def _save(path: str, state: State) -> None:
    sessions.write_whole(path, json.dumps(asdict(state)).encode())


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
