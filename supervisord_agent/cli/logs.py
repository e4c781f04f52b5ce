"""`sva logs`: a job's raw output."""

import re
from collections.abc import Iterable, Iterator

import click

from supervisord_agent_client import Chunk, Client, Invalid
from supervisord_agent_client.records import Stream

from .common import print_bytes, tell, with_client

_BLOCK = 1 << 16


def _noting_drops(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        if chunk.dropped:
            tell(f"{chunk.dropped:,} bytes were dropped here, by max_output or a full disk.")
        yield chunk


def copy_out(chunks: Iterable[Chunk], *, to_stderr: bool = False) -> int:
    """Returns the offset reached."""
    offset = 0
    for chunk in _noting_drops(chunks):
        print_bytes(chunk, to_stderr=to_stderr)
        offset = chunk.next_offset
    return offset


@click.command()
@click.argument("id")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@click.option(
    "-n", "--tail", type=click.IntRange(min=0), metavar="N", help="Start N lines before the end."
)
@click.option("--grep", metavar="RE", help="Only lines that match this regular expression.")
@click.option("--stderr", is_flag=True, help="Print stderr, of a job that keeps it separate.")
@with_client
def logs(
    client: Client, id: str, follow: bool, tail: int | None, grep: str | None, stderr: bool
) -> None:
    """Print a job's output, byte for byte."""
    try:
        pattern = None if grep is None else re.compile(grep)
    except (re.error, OverflowError) as error:
        raise Invalid(f"--grep {grep!r} is not a regular expression: {error}. Fix it.") from None
    stream: Stream = "stderr" if stderr else "output"
    job_id = client.get(id).id
    offset = 0 if tail is None else _start_of_last_lines(client, job_id, stream, tail)
    chunks = client.follow(job_id, offset, stream, wait=None if follow else 0)
    if pattern is None:
        copy_out(chunks)
        return
    for line in _lines(chunks):
        if pattern.search(line.decode(errors="replace").rstrip("\r\n")):
            print_bytes(line)


def _start_of_last_lines(client: Client, job_id: str, stream: Stream, count: int) -> int:
    size = client.read(job_id, limit=0, stream=stream).size
    end = size - 1  # A final newline ends the last line, and starts no other.
    while count and end > 0:
        start = max(0, end - _BLOCK)
        block = client.read(job_id, start, end - start, stream)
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
    for chunk in _noting_drops(chunks):
        *complete, rest = chunk.split(b"\n")
        for line in complete:
            yield bytes(unfinished) + line + b"\n"
            unfinished.clear()
        unfinished += rest
    if unfinished:
        yield bytes(unfinished)
