"""Finding lines in a job's output.

Patterns come from users and models, so they must match in linear time. Searches have their
own threads and take turns on them, so a slow one delays only other searches.
"""

import asyncio
import itertools
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Invalid, Matches, text

from ..steps import run_in_steps
from .masking import Mask
from .read import Slice, read_slice
from .secrets import read_masked

_CHUNK = 64 << 10
_READ = 1 << 20
# A line longer than a chunk is searched in parts that overlap by this much.
_OVERLAP = 4 << 10
_MAX_LINE = 2000
_MAX_INSTRUCTIONS = 5000
# Texts separated by `|`, each with optional anchors. Python's `re` reads these as RE2 does, and has
# nothing to backtrack over. Their length is limited because `re` holds the GIL while it searches.
_TEXT = r"\^?(?:[^\\.*+?()\[\]{}|^$\n]|\\[ -/:-@\[-`{-~])*\$?"
_PLAIN = re.compile(rf"{_TEXT}(?:\|{_TEXT})*")
_MAX_PLAIN_BYTES = 200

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


def compile_linear(source: str) -> Any:
    """The result matches bytes within a line. A `ValueError` gives the cause and the next step."""
    pattern = b"(?m)" + source.encode()
    try:
        import re2  # Most daemons never need its memory.
    except ModuleNotFoundError:  # It has no wheel for musl, so it is not installed there.
        if len(source.encode()) <= _MAX_PLAIN_BYTES and _PLAIN.fullmatch(source):
            return re.compile(pattern)
        raise ValueError(
            "it needs RE2, which the daemon's Python lacks. Run `pip install google-re2` there "
            f"(on Alpine that compiles it), or give up to {_MAX_PLAIN_BYTES} bytes of plain texts "
            "separated by |, as in error|FAILED, and escape . ( [ * + ? with \\."
        ) from None
    options = re2.Options()
    options.log_errors, options.never_nl, options.never_capture = False, True, True
    try:
        regexp = re2.compile(pattern, options)
        if regexp.programsize <= _MAX_INSTRUCTIONS:
            return regexp
        cause = "it is too large"
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").replace("(?m)", "")
    raise ValueError(
        f"{cause[:300]}. Write a regular expression without look-around or back-references, "
        "and escape ( [ * + with \\."
    )


def _part_around(line: bytes, position: int) -> str:
    start = max(0, position - _MAX_LINE // 2) if len(line) >= _MAX_LINE else 0
    return line[start : start + _MAX_LINE].decode(errors="ignore")


def _row_starts(start: int, data: bytes) -> list[int]:
    """The offset of each line that `text.plain` makes of `data`, and then of their end."""
    return list(itertools.accumulate(map(len, data.splitlines(keepends=True)), initial=start))
