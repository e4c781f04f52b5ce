"""Reading a job's output: as bytes, as numbered lines, or as its tail. All of it blocks.

Lines are numbered as `grep -n` numbers them. Nobody knows how many were in a hole, so those
after the first one have no number. Nor do those past `MOST_COUNTED`.
"""

import io
import itertools
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from supervisord_agent.files.job_folder import JobFolder, open_at_once
from supervisord_agent_client import Line, text
from supervisord_agent_client.protocol.records import TAIL_BYTES

from .masking import NO_MASK, Mask

BLOCK = 256 << 10
MOST_COUNTED = 256 << 20
_CONTEXT_BYTES = 16 << 10
# Cleaning shrinks the text, so read more than a tail holds. If that is too little, read far more.
_TAIL_WINDOWS = (40 << 10, 256 << 10)


class Slice(NamedTuple):
    offset: int
    """Where `data` starts. If the offset asked for was in a hole, this is the hole's end."""
    data: bytes
    size: int


class Tail(NamedTuple):
    text: str
    is_partial: bool = False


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


class Block(NamedTuple):
    """A part of a log, with no hole in it."""

    log: "Log"
    offset: int
    data: bytes

    @property
    def end(self) -> int:
        return self.offset + len(self.data)

    def text(self) -> str:
        return self.log.mask.clean(self.data)

    def whole_lines(self) -> "Block":
        """Without its unfinished last line, unless it has no other."""
        return self._replace(data=self.data[: self.data.rfind(b"\n") + 1 or None])

    def lines(self, *, backward: bool = False, singly: bool = False) -> Iterator[Line]:
        """Equal lines in a row make one `Line`, unless they are wanted `singly`."""
        runs = self._runs(singly)
        for line, raw in reversed(list(runs)) if backward else runs:
            shown = self.log.mask.clean(raw.removesuffix(b"\n"))
            yield replace(line, text=shown.replace("\n", " "))  # A cursor can move down.

    def _runs(self, singly: bool) -> Iterator[tuple[Line, bytes]]:
        """Each `Line`, which has no text yet, and its bytes."""
        offset, number = self.offset, self.log.number_at(self.offset)
        for raw, run in itertools.groupby(io.BytesIO(self.data)):
            for count in [1 for _ in run] if singly else [len(list(run))]:
                end = offset + len(raw) * count
                yield Line(number, offset, end, "", count), raw
                offset, number = end, number and number + count


class Log:
    """A stream as it was when this was made, however much the job adds.

    What it returns is masked. That is slow, so ask for `raw` bytes if they will not be shown.
    """

    def __init__(self, folder: JobFolder, mask: Mask = NO_MASK, stream: str = "output") -> None:
        self.folder, self._stream = folder, stream
        on_disk = os.stat(folder.file(stream)).st_size
        # After taking the size, because a job records a secret before it can print it.
        self.mask = mask.with_gains(folder)
        self.holes = holes = folder.read_holes(stream)
        self.size = max(on_disk, holes[-1].stop if holes else 0)
        stop = holes[-1].start if holes and holes[-1].stop == self.size else self.size
        self.last_stretch = range(self._start_of_stretch(stop), stop)
        """The last unbroken output that is still on disk."""
        self.counted_to = min(holes[0].start if holes else self.size, MOST_COUNTED)
        self._numbers = [1]  # The line at each multiple of BLOCK, as far as has been counted.

    def block(self, offset: int, limit: int, *, raw: bool = False) -> Block:
        """As with `read_slice`, it starts after a hole or stops before one."""
        limit, mask = max(0, min(limit, self.size - offset)), NO_MASK if raw else self.mask
        offset, data, _ = read_slice(self.folder, self._stream, offset, limit, mask)
        return Block(self, offset, data[: max(0, self.size - offset)])

    def read(self, start: int, stop: int, *, raw: bool = False) -> bytes:
        """Fewer bytes, or none, if there is a hole among them."""
        found = self.block(start, stop - start, raw=raw)
        return found.data if found.offset == start else b""

    def streamed(self, offset: int, limit: int) -> tuple[int, bytes, int]:
        """Where it starts, about `limit` bytes with their masks spelled out, and where it stops."""
        reach = self.mask.longest
        _, start, data = self.block(offset, limit + reach, raw=True)
        # A secret's label may have been streamed already.
        before = self.read(max(start - reach, self._start_of_stretch(start)), start, raw=True)
        at = len(before)
        shown, stop = self.mask.stream(before + data, at + min(limit, len(data)), at)
        return start, shown, start + stop - at

    def last_bytes(self, most: int) -> Block:
        start = max(self.last_stretch.start, self.last_stretch.stop - most)
        return self.block(start, self.last_stretch.stop - start)

    def first_lines(self, offset: int, *, raw: bool = False) -> Block:
        block = self.block(offset, BLOCK, raw=raw)
        return block.whole_lines() if len(block.data) == BLOCK else block

    def last_lines(self, offset: int) -> Block:
        """The end of what is on disk, from `offset` at the earliest."""
        _, start, data = self.last_bytes(min(BLOCK, self.last_stretch.stop - offset))
        is_cut = start > max(self.last_stretch.start, offset)
        partial = data.find(b"\n", 0, BLOCK // 2) + 1 if is_cut else 0
        return Block(self, start + partial, data[partial:])

    def neighbours(self, offset: int) -> tuple[Block, Block]:
        """The lines before the one at `offset`, and the lines from that one on."""
        start = max(offset - _CONTEXT_BYTES, self._start_of_stretch(offset))
        data = self.read(start, offset + _CONTEXT_BYTES)
        begins = data.rfind(b"\n", 0, offset - start) + 1
        if start and not begins:  # The line is too long to find its start.
            begins = offset - start
        partial = (data.find(b"\n", 0, begins) + 1 or begins) if start else 0
        later = Block(self, start + begins, data[begins:])
        if later.end == offset + _CONTEXT_BYTES:
            later = later.whole_lines()
        return Block(self, start + partial, data[partial:begins]), later

    def number_at(self, offset: int) -> int | None:
        if offset > self.counted_to:
            return None
        index = offset // BLOCK
        for start in range((len(self._numbers) - 1) * BLOCK, index * BLOCK, BLOCK):
            newlines = self.read(start, start + BLOCK, raw=True).count(b"\n")
            self._numbers.append(self._numbers[-1] + newlines)
        return self._numbers[index] + self.read(index * BLOCK, offset, raw=True).count(b"\n")

    def _start_of_stretch(self, offset: int) -> int:
        """Where the unbroken output that leads up to `offset` begins."""
        return max((hole.stop for hole in self.holes if hole.stop <= offset), default=0)


def read_tail(folder: JobFolder, mask: Mask, clean: Callable[[bytes], str] = text.clean) -> Tail:
    """The end of the output as clean text, with a first line that states any cut."""
    log = Log(folder, mask)
    for window in _TAIL_WINDOWS:
        end = log.last_bytes(window)
        shown = log.mask.text(clean(end.data))
        if len(log.last_stretch) <= window or len(shown.encode()) > TAIL_BYTES:
            break
    cut = f"earlier output cut: this is the end of {log.size:,} bytes"
    if lost := log.size - log.last_stretch.stop:
        cut = f"output cut: the last {lost:,} of {log.size:,} bytes were dropped from disk"
    elif log.holes:
        cut += f", {sum(map(len, log.holes)):,} of them dropped from disk"
    return within_tail(folder, shown, cut, is_whole=end.offset == 0 and not log.holes)


def within_tail(folder: JobFolder, shown: str, cut: str, is_whole: bool = True) -> Tail:
    """`cut` is what the first line says, if anything is missing."""
    if len(encoded := shown.encode()) <= TAIL_BYTES and is_whole:
        return Tail(shown)
    notice = f"[{cut}; see {folder.file('output')}]\n"
    kept = encoded[-(TAIL_BYTES - len(notice.encode())) :]
    # Drop the partial first line, unless it is a long one.
    if len(kept) < len(encoded):
        kept = kept[kept.find(b"\n", 0, min(1000, len(kept) - 1)) + 1 :]
    return Tail(notice + kept.decode(errors="ignore"), is_partial=True)
