"""The part of one job's output that `sva logs` prints: its last lines, or those that match."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from io import BytesIO
from itertools import takewhile
from typing import NamedTuple

from supervisord_agent_client import Chunk, Client, Job
from supervisord_agent_client.protocol.records import Stream
from supervisord_agent_client.text import plain

from .streaming import Gaps

_BLOCK = 1 << 16
# A longer line is handled in parts, so that output with no newline cannot fill the memory.
_MAX_LINE = 1 << 20
# When searching, the parts overlap, so that a match can span the cut.
_OVERLAP = 4 << 10
# A lone carriage return ends a line too, because the text after it would overwrite the prefix.
_LINE = re.compile(rb"[^\r\n]*(?:\r*\n|\r+)")


class Part(NamedTuple):
    """Which part of the output to print. The default is all of the last attempt that ran."""

    stream: Stream = "output"
    attempt: int | None = None
    tail: int | None = None
    pattern: re.Pattern[str] | None = None


def read_log(
    client: Client,
    job: Job,
    part: Part,
    follow: bool,
    prefix: bytes,
    gaps: Gaps,
    note: Callable[[str], None],
) -> Iterator[bytes]:
    """With a prefix or a pattern, it yields whole lines. `note` gets remarks for the user."""
    is_between_attempts = job.attempt > 1 and job.started_at is None and job.pid is None
    first = part.attempt or (job.attempt - 1 if is_between_attempts else job.attempt)
    if part.attempt is None and first > 1:
        note(f"this is attempt {first}. `--attempt {first - 1}` prints the one before.")
    read = partial(client.read, job.id, stream=part.stream, attempt=first)
    offset = 0 if part.tail is None else _start_of_last_lines(read, part.tail)
    is_past_attempt = part.attempt is not None and part.attempt < job.attempt
    wait = None if follow and not is_past_attempt else 0
    chunks: Iterable[Chunk] = client.follow(job.id, offset, part.stream, wait, attempt=first)
    if part.attempt is not None:
        chunks = takewhile(lambda chunk: chunk.attempt == part.attempt, chunks)
    blocks: Iterator[bytes] = gaps.noting(chunks, first, note)
    if part.pattern is not None:
        blocks = _matching(part.pattern, _whole_lines(blocks, _OVERLAP))
    elif prefix:
        blocks = _whole_lines(blocks, 0)
    return (_prefixed(prefix, block) for block in blocks) if prefix else blocks


def _start_of_last_lines(read: Callable[[int, int], Chunk], count: int) -> int:
    size = read(0, 0).size
    end = size - 1  # Skip a final newline, which does not start a new line.
    while count and end > 0:
        start = max(0, end - _BLOCK)
        block = read(start, end - start)
        begins = start + block.dropped
        position = max(0, end - begins)
        while count and (position := block.rfind(b"\n", 0, position)) >= 0:
            count -= 1
        if not count:
            return begins + position + 1
        if block.dropped:
            return start
        end = start
    return 0 if count else size


def _whole_lines(chunks: Iterable[bytes], overlap: int) -> Iterator[bytes]:
    """Regroup the output into blocks that end where a line does."""
    unfinished = bytearray()
    for chunk in chunks:
        if len(unfinished) > _MAX_LINE:
            yield bytes(unfinished) + b"\n"
            del unfinished[: len(unfinished) - overlap]
        if end := chunk.rfind(b"\n") + 1:
            yield bytes(unfinished) + chunk[:end]
            unfinished.clear()
        unfinished += chunk[end:]
    if unfinished:
        yield bytes(unfinished)


def _matching(pattern: re.Pattern[str], blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The lines that match, either as they are or with their escape sequences removed."""

    def matches(line: bytes) -> bool:
        text = line.decode(errors="replace").rstrip("\r\n")
        if pattern.search(text):
            return True
        return not text.isprintable() and any(map(pattern.search, plain(line).splitlines()))

    for block in blocks:
        if found := b"".join(line for line in BytesIO(block) if matches(line)):
            yield found


def _prefixed(prefix: bytes, block: bytes) -> bytes:
    lines = _LINE.findall(block if block.endswith(b"\n") else block + b"\n")
    return prefix + prefix.join(lines)
