"""A job's output as numbered lines, a block at a time. All of it blocks.

Lines are numbered as `grep -n` numbers them. Nobody knows how many were in a hole, so those
after the first one have no number. Nor do those past `MOST_COUNTED`.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Line, text

from .masking import NO_MASK, Mask
from .read import last_kept, read_slice, start_of_stretch

BLOCK = 256 << 10
MOST_COUNTED = 256 << 20
_CONTEXT_BYTES = 16 << 10
# Room for a line's number and its newline, and for the note that says how often it repeats.
_LINE_OVERHEAD = 10
_REPEAT_OVERHEAD = 45


class Block(NamedTuple):
    """Whole lines, unless one is longer than a block or a hole cuts it."""

    offset: int
    number: int | None
    data: bytes
    mask: Mask = NO_MASK

    @property
    def end(self) -> int:
        return self.offset + len(self.data)

    def lines(self) -> Iterator[Line]:
        return itertools.starmap(self._cleaned, self._runs())

    def lines_backward(self) -> Iterator[Line]:
        return itertools.starmap(self._cleaned, reversed(list(self._runs())))

    def _cleaned(self, line: Line, raw: bytes) -> Line:
        return replace(
            line, text=self.mask.clean(raw).replace("\n", " ")
        )  # A cursor can move down.

    def _runs(self) -> Iterator[tuple[Line, bytes]]:
        """Each run of equal lines, as one `Line` that has no text yet, and its bytes."""
        offset, number = self.offset, self.number
        *finished, unfinished = self.data.split(b"\n")
        for raw, run in itertools.groupby(finished):
            count = len(list(run))
            end = offset + (len(raw) + 1) * count
            yield Line(number, offset, end, "", count), raw
            offset, number = end, number and number + count
        if unfinished:
            yield Line(number, offset, self.end, ""), unfinished


class Log:
    """The output as it was when this was made, however much the job adds."""

    def __init__(self, folder: JobFolder, mask: Mask = NO_MASK) -> None:
        self._folder = folder
        self.mask = mask
        self.size = read_slice(folder, "output", 0, 0).size
        self.holes = folder.read_holes("output")
        self.counted_to = min(self.holes[0].start if self.holes else self.size, MOST_COUNTED)
        self._numbers = [1]  # The line at each multiple of BLOCK, as far as has been counted.

    def read(self, start: int, stop: int, mask: Mask = NO_MASK) -> bytes:
        """Fewer bytes, or none, if there is a hole among them."""
        found = read_slice(self._folder, "output", start, min(stop, self.size) - start, mask)
        return found.data if found.offset == start else b""

    def number_at(self, offset: int) -> int | None:
        if offset > self.counted_to:
            return None
        index = offset // BLOCK
        for start in range((len(self._numbers) - 1) * BLOCK, index * BLOCK, BLOCK):
            self._numbers.append(self._numbers[-1] + self.read(start, start + BLOCK).count(b"\n"))
        return self._numbers[index] + self.read(index * BLOCK, offset).count(b"\n")

    def blocks(self, offset: int, mask: Mask) -> Iterator[Block]:
        """Masking is slow, so it is only for blocks that will be shown."""
        while offset < self.size:
            offset, data, _ = read_slice(self._folder, "output", offset, BLOCK, mask)
            if not (data := data[: max(0, self.size - offset)]):
                return
            if len(data) == BLOCK:
                data = data[: data.rfind(b"\n") + 1 or None]
            yield Block(offset, self.number_at(offset), data, mask)
            offset += len(data)

    def last_block(self, offset: int = 0) -> Block:
        """The end of what is on disk, from `offset` at the earliest."""
        first, stop = last_kept(self.size, self.holes)
        start = max(first, offset, stop - BLOCK)
        data = self.read(start, stop, self.mask)
        if start > max(first, offset):
            partial = data.find(b"\n", 0, BLOCK // 2) + 1
            start, data = start + partial, data[partial:]
        return Block(start, self.number_at(start), data, self.mask)

    def neighbours(self, offset: int) -> tuple[Iterator[Line], Iterator[Line]]:
        """The lines before the one at `offset`, nearest first, and the lines from that one on."""
        start = max(offset - _CONTEXT_BYTES, start_of_stretch(offset, self.holes))
        data = self.read(start, offset + _CONTEXT_BYTES, self.mask)
        begins = data.rfind(b"\n", 0, offset - start) + 1
        if start and not begins:  # The line is too long to find its start.
            begins = offset - start
        earlier, later = data[:begins], data[begins:]
        if start:
            earlier = earlier[earlier.find(b"\n") + 1 or len(earlier) :]
        if len(data) == offset + _CONTEXT_BYTES - start:
            later = later[: later.rfind(b"\n") + 1 or None]
        number = self.number_at(start + begins)
        first_number = number and number - earlier.count(b"\n")
        before = Block(start + begins - len(earlier), first_number, earlier, self.mask)
        return before.lines_backward(), Block(start + begins, number, later, self.mask).lines()

    def dropped(self, start: int, stop: int) -> tuple[int, int] | None:
        """From the start of the first hole in that range to the end of the last."""
        met = [hole for hole in self.holes if start < hole.stop and hole.start <= stop]
        return (met[0].start, met[-1].stop) if met else None


def cost(line: Line) -> int:
    """The most characters that it takes to show the line."""
    once = len(line.text) + _LINE_OVERHEAD
    return once * line.count if line.count <= 2 else once + _REPEAT_OVERHEAD


def shortened(line: Line, width: int) -> Line:
    if len(line.text) <= width:
        return line
    return replace(line, text=text.shorten(line.text, width), shortened=True)


def first_shortened(lines: list[Line]) -> int | None:
    return next((line.offset for line in lines if line.shortened), None)


def within(lines: Iterable[Line], budget: int, width: int) -> list[Line]:
    """The first lines that fit in `budget` characters, once they are shortened to `width`."""
    taken = []
    for line in lines:
        if (budget := budget - cost(short := shortened(line, width))) < 0:
            break
        taken.append(short)
    return taken
