"""Finding lines in a job's output.

Patterns come from users and models, so they must match in linear time. Searches have their
own threads and take turns on them, so a slow one delays only other searches.
"""

import asyncio
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Invalid, Matches, text

from ..steps import run_in_steps
from .linear_regexp import compile_linear
from .masking import Mask
from .read import Slice, read_slice
from .secrets import read_masked

_CHUNK = 64 << 10
_READ = 1 << 20
# A line longer than a chunk is searched in parts that overlap by this much.
_OVERLAP = 4 << 10
_MAX_LINE = 2000

_threads = ThreadPoolExecutor(2, "sva-search")


class _Scan(NamedTuple):
    lines: list[str]
    spans: list[tuple[int, int]]
    next_offset: int
    seen: int
    """Past `next_offset` when the last line is unfinished, and will be searched again."""


class Pattern:
    def __init__(self, what: str, source: str) -> None:
        """Compiling blocks, so the daemon calls `compile`."""
        try:
            self._regexp = compile_linear(source)
        except ValueError as error:
            raise Invalid(f"The {what} {source[:200]!r} cannot be used: {error}") from None

    @classmethod
    async def compile(cls, what: str, source: str) -> "Pattern":
        return await asyncio.get_running_loop().run_in_executor(_threads, cls, what, source)

    async def find(
        self, folder: JobFolder, offset: int, limit: int, mask: Mask
    ) -> tuple[Matches, int]:
        lines: list[str] = []
        spans: list[tuple[int, int]] = []
        seen = end = 0

        def steps() -> Iterator[None]:
            nonlocal offset, seen, end
            read = read_slice(folder, "output", offset, _READ)
            offset, end = read.offset, read.size  # Set once: the job may outrun the search.
            while True:
                at = offset - read.offset
                chunk = Slice(offset, read.data[at : at + _CHUNK], read.size)
                scan = self._scan(chunk, limit - len(lines))
                lines.extend(scan.lines)
                spans.extend(scan.spans)
                offset, seen = scan.next_offset, scan.seen
                if len(lines) >= limit or seen >= end:
                    return
                yield
                if offset + _CHUNK > read.offset + len(read.data):
                    read = read_slice(folder, "output", offset, _READ)
                    offset = read.offset

        await run_in_steps(steps(), _threads)
        if spans:
            masked = partial(self._masked, folder, lines, spans)
            in_turn = partial(asyncio.get_running_loop().run_in_executor, _threads, masked)
            lines = await read_masked(folder, mask, in_turn)
        return Matches(lines, offset, seen < end, spans), seen

    def _masked(
        self, folder: JobFolder, lines: list[str], spans: list[tuple[int, int]], mask: Mask
    ) -> list[str]:
        """Masking is slow, so the search goes through the raw output. Its lines are read again."""

        def line(start: int, stop: int) -> str:
            raw = read_slice(folder, "output", start, stop - start, mask).data
            shown = mask.text(text.plain(raw)).encode().removesuffix(b"\n")
            match = self._regexp.search(shown)  # There is none if it was in a secret.
            return _part_around(shown, match.start() if match else 0)

        return list(itertools.starmap(line, spans)) if mask else lines

    def _scan(self, chunk: Slice, limit: int) -> _Scan:
        start, data, size = chunk
        finished = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if start + len(data) < size:
            data = data[: finished or None]
            finished = finished or (len(data) - _OVERLAP if len(data) == _CHUNK else len(data))
        plain = text.plain_bytes(data)
        lines: list[str] = []
        spans: list[tuple[int, int]] = []
        row_starts: list[int] = []
        position = 0
        while position < len(plain) and (match := self._regexp.search(plain, position)):
            if match.start() == len(plain) and plain.endswith(b"\n"):
                break
            begins = plain.rfind(b"\n", 0, match.start()) + 1
            position = plain.find(b"\n", match.start()) + 1 or len(plain) + 1
            lines.append(_part_around(plain[begins : position - 1], match.start() - begins))
            row_starts = row_starts or _row_starts(start, data)
            row = plain.count(b"\n", 0, begins)
            spans.append((row_starts[row], row_starts[row + 1]))
            if len(lines) == limit or position > len(plain):
                return _Scan(lines, spans, spans[-1][1], spans[-1][1])
        return _Scan(lines, spans, start + finished, start + len(data))


def _part_around(line: bytes, position: int) -> str:
    start = max(0, position - _MAX_LINE // 2) if len(line) >= _MAX_LINE else 0
    return line[start : start + _MAX_LINE].decode(errors="ignore")


def _row_starts(start: int, data: bytes) -> list[int]:
    """The offset of each line that `text.plain` makes of `data`, and then of their end."""
    return list(itertools.accumulate(map(len, data.splitlines(keepends=True)), initial=start))
