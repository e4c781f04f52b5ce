"""`sva logs`: a job's raw output."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import takewhile

import click

from supervisord_agent_client import Chunk, Client, Invalid
from supervisord_agent_client.records import Stream

from ..completion import id_argument
from ..display.printing import print_bytes, tell
from ..display.streaming import noting_gaps
from ..options import with_client

_BLOCK = 1 << 16


@click.command()
@id_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@click.option(
    "-n", "--tail", type=click.IntRange(min=0), metavar="N", help="Start N lines before the end."
)
@click.option("--grep", metavar="RE", help="Only lines that match this regular expression.")
@click.option("--stderr", is_flag=True, help="Print stderr, of a job that keeps it separate.")
@click.option(
    "--attempt", type=click.IntRange(min=1), metavar="N", help="Print this attempt, not the newest."
)
@click.option("--screen", is_flag=True, help="Print what the job's terminal shows, as text.")
@with_client
def logs(
    client: Client,
    id: str,
    follow: bool,
    tail: int | None,
    grep: str | None,
    stderr: bool,
    attempt: int | None,
    screen: bool,
) -> None:
    """Print a job's output, byte for byte."""
    if screen:
        if follow or stderr or (tail, grep, attempt) != (None, None, None):
            raise click.UsageError("--screen prints one whole screen. Leave out the other flags.")
        print_bytes(client.screen(id).text.rstrip().encode() + b"\n")
        return
    try:
        pattern = None if grep is None else re.compile(grep)
    except (re.error, OverflowError) as error:
        raise Invalid(f"--grep {grep!r} is not a regular expression: {error}. Fix it.") from None
    stream: Stream = "stderr" if stderr else "output"
    job = client.get(id)
    first = attempt or job.attempt
    if attempt is None and job.attempt > 1:
        tell(f"this is attempt {job.attempt}. `--attempt {job.attempt - 1}` prints the one before.")
    read = partial(client.read, job.id, stream=stream, attempt=first)
    offset = 0 if tail is None else _start_of_last_lines(read, tail)
    wait = None if follow and first >= job.attempt else 0
    chunks: Iterable[Chunk] = client.follow(job.id, offset, stream, wait, attempt=first)
    if attempt is not None:
        chunks = takewhile(lambda chunk: chunk.attempt == attempt, chunks)
    chunks = noting_gaps(chunks, first)
    for piece in chunks if pattern is None else _lines(chunks):
        if pattern is None or pattern.search(piece.decode(errors="replace").rstrip("\r\n")):
            print_bytes(piece)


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


def _lines(chunks: Iterable[Chunk]) -> Iterator[bytes]:
    unfinished = bytearray()
    for chunk in chunks:
        *complete, rest = chunk.split(b"\n")
        for line in complete:
            yield bytes(unfinished) + line + b"\n"
            unfinished.clear()
        unfinished += rest
    if unfinished:
        yield bytes(unfinished)
