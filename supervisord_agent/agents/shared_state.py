"""State that one owner's MCP server and hooks share through files."""

import fcntl
import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from supervisord_agent_client.wire import new_token

from . import state_folder

_JOBS_KEPT = 256


class SharedState:
    """A number for each job: the last prompt that the model saw, or how far it has read."""

    def __init__(self, folder: Path, owner_key: str) -> None:
        with state_folder.locked(folder):
            state_folder.prune(folder, state_folder.is_locked)
        self._file = folder / hashlib.sha256(os.fsencode(owner_key)).hexdigest()[:24]

    def try_lock_waiter(self) -> bool:
        """Return False if another hook is waiting. The lock is held until this process exits."""
        with state_folder.locked(self._file.parent):
            return state_folder.lock_until_exit(self._file.with_suffix(".lock"), fcntl.LOCK_EX)

    def get(self, job_id: str, /) -> int | None:
        return self._numbers().get(job_id)

    def __setitem__(self, job_id: str, number: int, /) -> None:
        others = [each for each in self._numbers().items() if each[0] != job_id]
        draft = self._file.with_suffix(f".{new_token()}")
        with suppress(OSError):  # On a full disk, something is shown twice.
            draft.write_text(json.dumps(dict([*others[-_JOBS_KEPT:], (job_id, number)])))
            draft.replace(self._file)

    def _numbers(self) -> dict[str, int]:
        try:
            return dict(json.loads(self._file.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}
