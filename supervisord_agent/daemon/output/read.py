"""Reading a job's output files. All of it blocks, so the daemon runs it on a thread."""

import os
from collections.abc import Callable
from typing import NamedTuple

from supervisord_agent.files.job_folder import JobFolder, open_at_once
from supervisord_agent_client import text
from supervisord_agent_client.protocol.records import TAIL_BYTES

from .masking import NO_MASK, Mask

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


def read_slice(
    folder: JobFolder, stream: str, offset: int, limit: int, mask: Mask = NO_MASK
) -> Slice:
    """Never returns a hole's zeros: a slice stops before a hole, and the next starts after it."""
    with open(folder.file(stream), "rb", buffering=0, opener=open_at_once) as file:
        while True:
            size = os.fstat(file.fileno()).st_size
            # A secret can lie across either end.
            first, last = max(0, offset - mask.longest), min(size, offset + limit + mask.longest)
            data = os.pread(file.fileno(), max(0, last - first), first)
            # Check after reading, because the keeper records a hole before it makes it.
            holes = folder.read_holes(stream)
            ahead = [hole for hole in holes if hole.stop > offset]
            if not ahead or offset < ahead[0].start:
                break
            offset = ahead[0].stop
    if mask:
        data = mask.blank(data, offset - first, offset - first + limit, is_end=last == size)
    if ahead:
        data = data[: ahead[0].start - offset]
    return Slice(offset, data, max(size, holes[-1].stop if holes else 0))


def start_of_stretch(offset: int, holes: list[range]) -> int:
    """Where the unbroken output that leads up to `offset` begins."""
    return max((hole.stop for hole in holes if hole.stop <= offset), default=0)


def last_kept(size: int, holes: list[range]) -> tuple[int, int]:
    """The start and end of the last stretch of output that is still on disk."""
    stop = holes[-1].start if holes and holes[-1].stop >= size else size
    return start_of_stretch(stop, holes), stop


def read_tail(folder: JobFolder, mask: Mask, clean: Callable[[bytes], str] = text.clean) -> str:
    """The end of the output as clean text, with a first line that states any cut."""
    size, holes = output_size(folder), folder.read_holes("output")
    first, stop = last_kept(size, holes)
    for window in _TAIL_WINDOWS:
        start = max(first, stop - window)
        end = read_slice(folder, "output", start, stop - start, mask)
        cleaned = mask.text(clean(end.data)).encode()
        if start == first or len(cleaned) > TAIL_BYTES:
            break
    if end.offset == 0 and not holes and len(cleaned) <= TAIL_BYTES:
        return cleaned.decode()
    if holes and stop == holes[-1].start:
        lost = len(holes[-1])
        cut = f"output cut: the last {lost:,} of {end.size:,} bytes were dropped from disk"
    else:
        dropped = f", {sum(map(len, holes)):,} of them dropped from disk" if holes else ""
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
