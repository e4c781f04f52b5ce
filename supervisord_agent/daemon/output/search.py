"""Finding lines in a job's output.

Patterns come from users and models, so they must match in linear time. Searches have their
own threads and take turns on them, so a slow one delays only other searches.
"""

import asyncio
import itertools
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Invalid, Matches, text

from ..worker import run_in_steps
from .masking import Mask
from .read import Block, Log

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


class Pattern:
    def __init__(self, regexp: Any) -> None:
        self._regexp = regexp

    @classmethod
    async def compile(cls, what: str, source: str) -> "Pattern":
        loop = asyncio.get_running_loop()
        try:
            return cls(await loop.run_in_executor(_threads, compile_linear, source))
        except ValueError as error:
            raise Invalid(f"The {what} {source[:200]!r} cannot be used: {error}") from None

    async def find(
        self, folder: JobFolder, offset: int, limit: int, mask: Mask
    ) -> tuple[Matches, int]:
        """Also returns how far it looked. An unfinished line there will be searched again."""
        lines: list[str] = []
        spans: list[tuple[int, int]] = []
        seen = size = 0

        def steps() -> Iterator[None]:
            nonlocal offset, seen, size
            log = Log(folder, mask)
            read, size = Block(log, offset, b""), log.size
            while True:
                if offset + _CHUNK > read.end:
                    read = log.block(offset, _READ, raw=True)
                chunk, offset = _chunk_at(read, offset)
                seen = chunk.end
                for start, stop in self._spans(chunk):
                    lines.append(self._line(chunk, start, stop))
                    spans.append((start, stop))
                    if len(lines) == limit:
                        offset = seen = stop
                        return
                    offset = max(offset, stop)
                if seen >= size or not chunk.data:  # The file may have been cut short since.
                    return
                yield

        await run_in_steps(steps(), _threads)
        return Matches(lines, offset, seen < size, spans), seen

    def _spans(self, chunk: Block) -> Iterator[tuple[int, int]]:
        """The start and end of each line that matches."""
        plain, position = text.plain_bytes(chunk.data), 0
        while position < len(plain) and (match := self._regexp.search(plain, position)):
            if match.start() == len(plain) and plain.endswith(b"\n"):
                break
            if not position:  # `splitlines` breaks where `text.plain` does.
                lengths = map(len, chunk.data.splitlines(keepends=True))
                starts = list(itertools.accumulate(lengths, initial=chunk.offset))
            row = plain.count(b"\n", 0, match.start())
            yield starts[row], starts[row + 1]
            position = plain.find(b"\n", match.start()) + 1 or len(plain)

    def _line(self, chunk: Block, start: int, stop: int) -> str:
        """Masking is slow, so the search goes through raw output. Only its lines are masked."""
        log, at = chunk.log, chunk.offset
        data = log.read(start, stop) if log.mask else chunk.data[start - at : stop - at]
        line = log.mask.text(text.plain(data)).encode().removesuffix(b"\n")
        match = len(line) >= _MAX_LINE and self._regexp.search(line)  # None if it was in a secret.
        first = max(0, match.start() - _MAX_LINE // 2) if match else 0
        return line[first : first + _MAX_LINE].decode(errors="ignore")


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


def _chunk_at(read: Block, offset: int) -> tuple[Block, int]:
    """Whole lines where that can be, and the offset at which the search is to go on."""
    offset = max(offset, read.offset)
    data = read.data[offset - read.offset : offset - read.offset + _CHUNK]
    finished = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    if offset + len(data) < read.log.size:
        data = data[: finished or None]
        finished = finished or (len(data) - _OVERLAP if len(data) == _CHUNK else len(data))
    return Block(read.log, offset, data), offset + finished
