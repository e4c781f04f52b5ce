"""Printing jobs' logs: their last lines or those that match, and several jobs as one log."""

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
from threading import Thread, current_thread, main_thread
from typing import NamedTuple, TypeVar

import click

from supervisord_agent_client import Chunk, Client, Event, Invalid, Job, NotFound, OutputExpired
from supervisord_agent_client.protocol.records import Stream
from supervisord_agent_client.text import one_line, plain

from . import phrases
from .printing import print_bytes, tell
from .streaming import Gaps

T = TypeVar("T")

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


class Part(NamedTuple):
    """Which part of the output to print. The default is all of the last attempt that ran."""

    stderr: bool = False
    attempt: int | None = None
    tail: int | None = None
    pattern: re.Pattern[str] | None = None


def read_log(
    client: Client, job: Job, part: Part, follow: bool, gaps: Gaps, note: Callable[[str], None]
) -> Iterator[bytes]:
    """`note` gets remarks for the user."""
    is_between_attempts = job.attempt > 1 and job.started_at is None and job.pid is None
    first = part.attempt or (job.attempt - 1 if is_between_attempts else job.attempt)
    if part.attempt is None and first > 1:
        note(f"this is attempt {first}. `--attempt {first - 1}` prints the one before.")
    stream: Stream = "stderr" if part.stderr else "output"
    read = partial(client.read, job.id, stream=stream, attempt=first)
    offset = 0 if part.tail is None else _start_of_last_lines(read, part.tail)
    is_past_attempt = part.attempt is not None and part.attempt < job.attempt
    wait = None if follow and not is_past_attempt else 0
    chunks: Iterable[Chunk] = client.follow(job.id, offset, stream, wait, attempt=first)
    if part.attempt is not None:
        chunks = takewhile(lambda chunk: chunk.attempt == part.attempt, chunks)
    blocks = gaps.noting(chunks, first, note)
    return _matching(part.pattern, _whole_lines(blocks, _OVERLAP)) if part.pattern else blocks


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


def _prefixed(prefix: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    for block in _whole_lines(chunks, 0):
        lines = _LINE.findall(block if block.endswith(b"\n") else block + b"\n")
        yield prefix.encode().join([b"", *lines])


class Log:
    """The jobs' output as one. With `name_of`, each line starts with what that calls its job.

    When following, a thread reads each running job, and one more reads events. They all report
    through one short queue, and only the main thread prints. So lines never mix, and a slow stdout
    slows the readers.
    """

    def __init__(
        self, client: Client, jobs: Sequence[Job], part: Part, name_of: Callable[[Job], str] | None
    ) -> None:
        self.gaps = Gaps()
        self._client, self._jobs, self._part, self._name_of = client, jobs, part, name_of
        names = [one_line(name_of(job)) for job in jobs] if name_of else []
        self._width = max(map(len, names), default=0)
        coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        self._colours = dict(zip(names, cycle(_COLOURS))) if coloured else {}
        self._calls: Queue[Callable[[], object]] = Queue(maxsize=8)
        self._known = {job.id for job in jobs}
        self._queued: set[str] = set()
        self._readers: dict[str, Thread] = {}
        self._services = {
            (job.owner, job.name): job.id for job in jobs if job.is_service and job.name
        }
        """The newest job of each service, by owner and name."""
        self._restart_deadline = 0.0

    def print(self, follow: bool) -> None:
        """With `follow`, it returns once every job has ended and no service has been restarted."""
        # Subscribe before looking at the jobs again, so that no start or restart is missed.
        needs_events = follow and any(job.is_service or job.state == "queued" for job in self._jobs)
        events: Iterable[Event] = self._client.events() if needs_events else ()
        for job in self._jobs:
            if job.done or not follow:
                self._print_job(job, self._part, follow=False)
            elif job.state == "queued" and self._client.get(job.id).state == "queued":
                self._queued.add(job.id)  # There may be thousands, so they get no thread yet.
            else:
                self._start_reader(job, whole=job.state == "queued")
        if needs_events:
            for owner, name in list(self._services):
                self._on_change(self._client.for_owner(owner).get(name))
            self._spawn(partial(self._watch, events))
        with suppress(Empty):
            while self._readers or self._queued or time.monotonic() < self._restart_deadline:
                left = max(0, self._restart_deadline - time.monotonic())
                self._calls.get(timeout=None if self._readers or self._queued else left)()

    def _print_job(self, job: Job, part: Part, follow: bool) -> None:
        def note(remark: str) -> None:
            self._on_main(tell, f"job {phrases.label(job)}: {remark}" if self._name_of else remark)

        try:
            blocks = read_log(self._client, job, part, follow, self.gaps, note)
            if self._name_of:
                name = one_line(self._name_of(job))
                text, colour = f"{name:{self._width}} | ", self._colours.get(name)
                blocks = _prefixed(click.style(text, fg=colour) if colour else text, blocks)
            for block in blocks:
                self._on_main(print_bytes, block)
        except (Invalid, NotFound, OutputExpired) as error:
            if not self._name_of:
                raise
            self._on_main(tell, str(error))  # One job must not hide the others.
            self.gaps.found = True

    def _watch(self, events: Iterable[Event]) -> None:
        for event in events:
            self._on_main(self._on_change, event.job)

    def _on_change(self, job: Job) -> None:
        service = job.owner, job.name or ""
        if job.id in self._readers and job.state == "queued" and job.reason:
            tell(f"job {phrases.label(job)}: {job.reason}")  # It may have printed nothing.
        elif job.id in self._queued and job.state != "queued":
            self._queued.remove(job.id)
            self._start_reader(job, whole=True)
        elif job.is_service and service in self._services and job.id not in self._known:
            self._known.add(job.id)
            self._start_reader(job, whole=True, replaces=self._services[service])
            self._services[service] = job.id

    def _start_reader(self, job: Job, whole: bool, replaces: str = "") -> None:
        def read() -> None:
            if earlier := self._readers.get(replaces):
                earlier.join()
            if replaces:
                self._on_main(tell, f"{job.name} goes on as job {job.id}.")
            self._print_job(job, self._part._replace(tail=None) if whole else self._part, True)
            self._on_main(self._on_end, self._client.get(job.id))

        self._readers[job.id] = self._spawn(read)

    def _on_end(self, job: Job) -> None:
        del self._readers[job.id]
        if job.is_service:
            self._restart_deadline = time.monotonic() + _RESTART_TIMEOUT
        if job.done and (job.is_service or self._name_of):
            tell(phrases.named_summary(job))

    def _on_main(self, call: Callable[[T], object], argument: T) -> None:
        if current_thread() is main_thread():
            call(argument)
        else:
            self._calls.put(partial(call, argument))

    def _spawn(self, work: Callable[[], None]) -> Thread:
        def fail(error: Exception) -> None:
            raise error

        def run() -> None:
            try:
                work()
            except Exception as error:
                self._on_main(fail, error)

        thread = Thread(target=run, daemon=True)
        thread.start()
        return thread
