"""Reading a job's output files. All of it blocks, so the daemon runs it on a thread."""

import os
from collections.abc import Callable
from typing import NamedTuple

from supervisord_agent.files.job_folder import JobFolder, open_at_once
from supervisord_agent_client import text

TAIL_BYTES = 30_000
# Cleaning shrinks the text, so read more than a tail holds. If that is too little, read far more.
_TAIL_WINDOWS = (40 << 10, 256 << 10)


class Slice(NamedTuple):
    offset: int
    """Where `data` starts. If the offset asked for was in a hole, this is the hole's end."""
    data: bytes
    size: int


def output_size(folder: JobFolder) -> int:
    try:
        return os.stat(folder.file("output")).st_size
    except OSError:
        return 0


def read_slice(folder: JobFolder, stream: str, offset: int, limit: int) -> Slice:
    """Never returns a hole's zeros: a slice stops before a hole, and the next starts after it."""
    with open(folder.file(stream), "rb", buffering=0, opener=open_at_once) as file:
        while True:
            size = os.fstat(file.fileno()).st_size
            data = os.pread(file.fileno(), max(0, min(limit, size - offset)), offset)
            # Check after reading, because the keeper records a hole before it makes it.
            hole = folder.read_hole(stream)
            if offset not in hole:
                break
            offset = hole.stop
    if hole and offset < hole.start:
        data = data[: hole.start - offset]
    return Slice(offset, data, max(size, hole.stop))


def last_kept(size: int, hole: range) -> tuple[int, int]:
    """The start and end of the last stretch of output that is still on disk."""
    return (0, hole.start) if hole and hole.stop >= size else (hole.stop, size)


def read_tail(folder: JobFolder, clean: Callable[[bytes], str] = text.clean) -> str:
    """The end of the output as clean text, with a first line that states any cut."""
    size, hole = output_size(folder), folder.read_hole("output")
    first, stop = last_kept(size, hole)
    for window in _TAIL_WINDOWS:
        start = max(first, stop - window)
        end = read_slice(folder, "output", start, stop - start)
        cleaned = clean(end.data).encode()
        if start == first or len(cleaned) > TAIL_BYTES:
            break
    if end.offset == 0 and not hole and len(cleaned) <= TAIL_BYTES:
        return cleaned.decode()
    if hole and stop == hole.start:
        cut = f"output cut: the last {len(hole):,} of {end.size:,} bytes were dropped from disk"
    else:
        dropped = f", {len(hole):,} of them dropped from disk" if hole else ""
        cut = f"{text.EARLIER_CUT}: this is the end of {end.size:,} bytes{dropped}"
    return _cut(folder, cleaned, cut)


def within_tail(folder: JobFolder, shown: str) -> str:
    encoded = shown.encode()
    return shown if len(encoded) <= TAIL_BYTES else _cut(folder, encoded, text.EARLIER_CUT)


def _cut(folder: JobFolder, cleaned: bytes, why: str) -> str:
    notice = f"[{why}; see {folder.file('output')}]\n"
    kept = cleaned[-(TAIL_BYTES - len(notice.encode())) :]
    # Drop the partial first line, unless it is a long one.
    line_end = kept.find(b"\n", 0, min(1000, len(kept) - 1))
    if len(kept) < len(cleaned) and line_end >= 0:
        kept = kept[line_end + 1 :]
    return notice + kept.decode(errors="ignore")
