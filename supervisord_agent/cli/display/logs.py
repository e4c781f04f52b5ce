"""Printing jobs' logs: their last lines or those that match, and several jobs as one log.

When following, a thread reads each running job, and one more reads events. They all report through
one short queue, and only the calling thread prints. So lines never mix, and a slow stdout slows the
readers.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import cycle, takewhile
from queue import Empty, Queue
from threading import Thread
from typing import NamedTuple

import click

from supervisord_agent_client import Chunk, Client, Event, Invalid, Job, NotFound, OutputExpired
from supervisord_agent_client.protocol.records import Stream
from supervisord_agent_client.text import one_line, plain

from . import phrases
from .printing import print_bytes, tell
from .streaming import Gaps

_BLOCK = 1 << 16
# A longer line is handled in parts, so that output with no newline cannot fill the memory.
_MAX_LINE = 1 << 20
# When searching, the parts overlap, so that a match can span the cut.
_OVERLAP = 4 << 10
# A lone carriage return ends a line too, because the text after it would overwrite the prefix.
_LINE = re.compile(rb"[^\r\n]*(?:\r*\n|\r+)")

# A restart ends one job and then accepts the next. This is how long we wait between the two.
_RESTART_TIMEOUT = 2.0
_COLOURS = ("cyan", "yellow", "green", "magenta", "blue")

Call = Callable[[], object]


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


def print_logs(
    client: Client,
    jobs: Sequence[Job],
    part: Part,
    follow: bool,
    name_of: Callable[[Job], str] | None,
) -> bool:
    """Print the jobs' output. Returns false if some of it could not be read.

    With `name_of`, each line starts with what that calls its job. With `follow`, it returns once
    every job has ended and no service has been restarted.
    """
    log = _Log(client, part, _prefixes(jobs, name_of) if name_of else None)
    if follow:
        _Follower(client, log).run(jobs)
    else:
        for job in jobs:
            log.print(job)
    return not log.gaps.found


def _prefixes(jobs: Sequence[Job], name_of: Callable[[Job], str]) -> Callable[[Job], bytes]:
    names = [one_line(name_of(job)) for job in jobs]
    width = max(map(len, names), default=0)
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    colours = dict(zip(names, cycle(_COLOURS))) if coloured else {}

    def prefix_of(job: Job) -> bytes:
        name = one_line(name_of(job))
        text = f"{name:{width}} | "
        return (click.style(text, fg=colours[name]) if name in colours else text).encode()

    return prefix_of


class _Log:
    def __init__(self, client: Client, part: Part, prefix: Callable[[Job], bytes] | None) -> None:
        self._client = client
        self._part = part
        self.prefix = prefix
        self.gaps = Gaps()

    def print(self, job: Job) -> None:
        for block in self.read(job, follow=False, note=tell):
            print_bytes(block)

    def read(
        self, job: Job, *, follow: bool, note: Callable[[str], None], whole: bool = False
    ) -> Iterator[bytes]:
        part = self._part._replace(tail=None) if whole else self._part
        if self.prefix is None:
            yield from read_log(self._client, job, part, follow, b"", self.gaps, note)
            return

        def note_with_job(remark: str) -> None:
            note(f"job {phrases.label(job)}: {remark}")

        try:
            prefix = self.prefix(job)
            yield from read_log(self._client, job, part, follow, prefix, self.gaps, note_with_job)
        except (Invalid, NotFound, OutputExpired) as error:  # One job must not hide the others.
            note(str(error))
            self.gaps.found = True


class _Follower:
    def __init__(self, client: Client, log: _Log) -> None:
        self._client = client
        self._log = log
        self._calls: Queue[Call] = Queue(maxsize=8)
        self._known: set[str] = set()
        self._queued: set[str] = set()
        self._readers: dict[str, Thread] = {}
        self._services: dict[tuple[str, str], str] = {}
        """The newest job of each service, by owner and name."""
        self._restart_deadline = 0.0

    def run(self, jobs: Sequence[Job]) -> None:
        # Subscribe before looking at the jobs again, so that no start or restart is missed.
        needs_events = any(job.is_service or job.state == "queued" for job in jobs)
        events: Iterable[Event] = self._client.events() if needs_events else ()
        for job in jobs:
            self._add(job)
        for owner, name in list(self._services):
            self._on_change(self._client.for_owner(owner).get(name))
        self._spawn(partial(self._on_change, event.job) for event in events)
        with suppress(Empty):
            while (busy := self._readers or self._queued) or self._restart_wait() > 0:
                self._calls.get(timeout=None if busy else self._restart_wait())()

    def _restart_wait(self) -> float:
        """How much longer a service that has ended may still be restarted."""
        return max(0, self._restart_deadline - time.monotonic())

    def _add(self, job: Job) -> None:
        self._known.add(job.id)
        if job.is_service and job.name:
            self._services[job.owner, job.name] = job.id
        if job.done:
            self._log.print(job)
        elif job.state == "queued" and self._client.get(job.id).state == "queued":
            self._queued.add(job.id)  # There may be thousands, so they get no thread yet.
        else:
            self._readers[job.id] = self._spawn(self._read(job, whole=job.state == "queued"))

    def _on_change(self, job: Job) -> None:
        service = job.owner, job.name or ""
        if job.id in self._readers and job.state == "queued" and job.reason:
            tell(f"job {phrases.label(job)}: {job.reason}")  # It may have printed nothing.
        elif job.id in self._queued and job.state != "queued":
            self._queued.remove(job.id)
            self._readers[job.id] = self._spawn(self._read(job, whole=True))
        elif job.is_service and service in self._services and job.id not in self._known:
            earlier = self._readers.get(self._services[service])
            self._known.add(job.id)
            self._services[service] = job.id
            self._readers[job.id] = self._spawn(self._read_restarted(job, earlier))

    def _ended(self, job: Job) -> None:
        del self._readers[job.id]
        if job.is_service:
            self._restart_deadline = time.monotonic() + _RESTART_TIMEOUT
        if job.done and (job.is_service or self._log.prefix):
            tell(phrases.named_summary(job))

    def _spawn(self, calls: Iterable[Call]) -> Thread:
        """Iterate in a new thread, and have the main thread make each call."""

        def fail(error: Exception) -> None:
            raise error

        def pass_on() -> None:
            try:
                for call in calls:
                    self._calls.put(call)
            except Exception as error:
                self._calls.put(partial(fail, error))

        thread = Thread(target=pass_on, daemon=True)
        thread.start()
        return thread

    # The rest runs on the readers' threads.

    def _read(self, job: Job, whole: bool) -> Iterator[Call]:
        for block in self._log.read(job, follow=True, note=self._note, whole=whole):
            yield partial(print_bytes, block)
        yield partial(self._ended, self._client.get(job.id))

    def _read_restarted(self, job: Job, earlier: Thread | None) -> Iterator[Call]:
        if earlier is not None:
            earlier.join()
        self._note(f"{job.name} goes on as job {job.id}.")
        yield from self._read(job, whole=True)

    def _note(self, remark: str) -> None:
        self._calls.put(partial(tell, remark))
