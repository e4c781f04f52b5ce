"""Finding lines in a job's output.

Patterns come from users and models, so they must match in linear time. Searches have their
own threads and go a chunk at a time, so a slow one delays only other searches.
"""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Invalid, Matches, text

from .linear_regexp import compile_linear
from .read import read_slice

_CHUNK = 64 << 10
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
    size: int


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

    async def find(self, folder: JobFolder, offset: int, limit: int) -> tuple[Matches, int]:
        loop = asyncio.get_running_loop()
        lines: list[str] = []
        spans: list[tuple[int, int]] = []
        end = None
        while True:
            wanted = limit - len(lines)
            scan = await loop.run_in_executor(_threads, self._scan, folder, offset, wanted)
            lines, spans, offset = lines + scan.lines, spans + scan.spans, scan.next_offset
            end = scan.size if end is None else end  # Set once: the job may outrun the search.
            if len(lines) >= limit or scan.seen >= end:
                return Matches(lines, offset, scan.seen < end, spans), scan.seen

    def _scan(self, folder: JobFolder, offset: int, limit: int) -> _Scan:
        start, data, size = read_slice(folder, "output", offset, _CHUNK)
        finished = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if start + len(data) < size:
            data = data[: finished or None]
            finished = finished or (len(data) - _OVERLAP if len(data) == _CHUNK else len(data))
        plain = text.plain(data).encode()
        lines: list[str] = []
        spans: list[tuple[int, int]] = []
        row_starts: list[int] = []
        position = 0
        while position < len(plain) and (match := self._regexp.search(plain, position)):
            if match.start() == len(plain) and plain.endswith(b"\n"):
                break
            begins = plain.rfind(b"\n", 0, match.start()) + 1
            position = plain.find(b"\n", match.start()) + 1 or len(plain) + 1
            if position - begins > _MAX_LINE:
                begins = max(begins, match.start() - _MAX_LINE // 2)
            lines.append(plain[begins : position - 1][:_MAX_LINE].decode(errors="ignore"))
            row_starts = row_starts or _row_starts(start, data)
            row = plain.count(b"\n", 0, begins)
            spans.append((row_starts[row], row_starts[row + 1]))
            if len(lines) == limit or position > len(plain):
                return _Scan(lines, spans, spans[-1][1], spans[-1][1], size)
        return _Scan(lines, spans, start + finished, start + len(data), size)


def _row_starts(start: int, data: bytes) -> list[int]:
    """The offset of each line that `text.plain` makes of `data`, and then of their end."""
    return list(itertools.accumulate(map(len, data.splitlines(keepends=True)), initial=start))
