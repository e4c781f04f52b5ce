"""Notes that survive their writer: one JSON object a line, one `write` a note."""

import json
import os


def note(path, **fields):
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    # The line break comes first, so that a note cut short by a kill does not spoil the next.
    os.write(descriptor, b"\n" + json.dumps(fields).encode())
    os.close(descriptor)


def notes(path, last_bytes=None):
    if not os.path.exists(path):
        return []
    with open(path, "rb") as file:
        if last_bytes is not None:
            file.seek(max(0, os.path.getsize(path) - last_bytes))
        _, *lines = file.read().split(b"\n")
    return [json.loads(line) for line in lines if line.endswith(b"}")]
