"""State that one owner's MCP server and hooks share through files."""

import fcntl
import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

_PROMPTS_KEPT = 256


class SharedState:
    """Maps a job id to the last prompt that the model saw, so no hook wakes it for that prompt."""

    def __init__(self, folder: Path, owner_key: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._file = folder / hashlib.sha256(os.fsencode(owner_key)).hexdigest()[:24]

    def try_lock_waiter(self) -> bool:
        """Return False if another hook is waiting. The lock is held until this process exits."""
        lock = os.open(self._file.with_suffix(".lock"), os.O_CREAT | os.O_RDONLY, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def get(self, job_id: str, /) -> int | None:
        return self._prompts().get(job_id)

    def __setitem__(self, job_id: str, number: int, /) -> None:
        others = [each for each in self._prompts().items() if each[0] != job_id]
        draft = self._file.with_suffix(f".{os.getpid()}")
        with suppress(OSError):  # On a full disk, a prompt is reported twice.
            draft.write_text(json.dumps(dict([*others[-_PROMPTS_KEPT:], (job_id, number)])))
            draft.replace(self._file)

    def _prompts(self) -> dict[str, int]:
        try:
            return dict(json.loads(self._file.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}
