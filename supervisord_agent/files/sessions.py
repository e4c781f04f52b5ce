"""The files in `sessions/`: each owner's shell state, and what its running jobs record.

They hold secrets. `seen/` has how far each owner's model has read. All of this blocks.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

_LARGEST_RECORD = 16 << 20


def state_file(home: str, name: str) -> Path:
    return Path(home, "sessions", _digest(name))


def record_file(home: str, name: str, key: str) -> Path:
    return state_file(home, name).with_suffix(f".{_digest(key)}")


def seen_file(home: str, owner: str) -> Path:
    return Path(home, "seen", _digest(owner))


def create(file: Path) -> None:
    """Create or touch a private file. If a job's shell created it, its umask would apply."""
    file.parent.mkdir(mode=0o700, exist_ok=True)
    file.touch(mode=0o600)


def write(file: Path, content: bytes) -> None:
    create(draft := file.with_suffix(".new"))
    draft.write_bytes(content)
    draft.replace(file)


def take_record(file: Path) -> str | None:
    """Read and delete it. `None` if nothing was recorded, and "" if that cannot be used."""
    try:
        with file.open("rb") as record:
            file.unlink()
            if os.fstat(record.fileno()).st_size <= _LARGEST_RECORD:
                return record.read().decode(errors="surrogateescape") or None
    except FileNotFoundError:
        return None
    except PermissionError:
        pass
    return ""


def remove_all(home: str, name: str) -> None:
    for file in Path(home, "sessions").glob(f"{_digest(name)}*"):
        file.unlink(missing_ok=True)


def remove_unused(home: str, seconds: float) -> None:
    """A state stays as an empty file, so that a conversation which resumes learns of the loss."""
    for file in [*Path(home, "sessions").glob("*"), *Path(home, "seen").glob("*")]:
        with suppress(FileNotFoundError):
            if (found := file.stat()).st_mtime > time.time() - seconds:
                continue
            if file.suffix or file.parent.name == "seen":
                file.unlink()
            elif found.st_size:
                os.truncate(file, 0)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
