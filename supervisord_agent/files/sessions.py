"""The private files of conversations. All of this blocks.

`sessions/` has each owner's shell state and what its running jobs record, which hold secrets.
`seen/` has how far each owner's model has read.
"""

import hashlib
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path


def name_for(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def write(file: str, content: bytes, mode: str = "ab") -> int:
    """Returns the file's size."""
    with suppress(FileExistsError):
        os.mkdir(os.path.dirname(file), 0o700)
    with open(file, mode, opener=partial(os.open, mode=0o600)) as opened:
        opened.write(content)
        return opened.tell()


def write_whole(file: str, content: bytes) -> None:
    write(draft := f"{file}.new", content, "wb")
    os.replace(draft, file)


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
