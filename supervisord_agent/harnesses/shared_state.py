"""State that one owner's MCP server and hooks share through files."""

import fcntl
import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from supervisord_agent_client.protocol.wire import new_token

from . import state_folder

_ENTRIES_KEPT = 2000
_LARGEST_FILE = 128 << 10
_ENTRY = re.compile(rb'("[^"\n]*"): (\d+)[,}]')


class SharedState:
    """Numbers by key, such as how far the model has read in each job's output.

    The file has a line such as `{"jq4n8w2c0e": 120}` for each change, and a key's last one counts.
    """

    def __init__(self, folder: Path, owner_key: str) -> None:
        with state_folder.locked(folder):
            state_folder.prune(folder, state_folder.is_locked)
        self._file = folder / hashlib.sha256(os.fsencode(owner_key)).hexdigest()[:24]

    def try_lock_waiter(self) -> bool:
        """Return False if another hook is waiting. The lock is held until this process exits."""
        with state_folder.locked(self._file.parent):
            return state_folder.lock_until_exit(self._file.with_suffix(".lock"), fcntl.LOCK_EX)

    def get(self, key: str, /) -> int | None:
        entries = self._read()
        start = entries.rfind(json.dumps(key).encode() + b": ")
        found = _ENTRY.match(entries, start) if start >= 0 else None
        return int(found[2]) if found else None

    def __setitem__(self, key: str, number: int, /) -> None:
        # Appending is cheap enough for every call, and two writers cannot undo each other.
        with suppress(OSError):  # On a full disk, something is shown twice.
            with self._file.open("ab") as file:
                file.write(json.dumps({key: number}).encode() + b"\n")
                size = file.tell()
            if size > _LARGEST_FILE:
                self._compact()

    def _compact(self) -> None:
        newest_first: dict[bytes, bytes] = {}
        for key, number in reversed(_ENTRY.findall(self._read())):
            newest_first.setdefault(key, b"{%s: %s}\n" % (key, number))
        draft = self._file.with_suffix(f".{new_token()}")
        draft.write_bytes(b"".join(reversed(list(newest_first.values())[:_ENTRIES_KEPT])))
        draft.replace(self._file)

    def _read(self) -> bytes:
        try:
            return self._file.read_bytes()
        except FileNotFoundError:
            return b""
