"""Printing jobs' logs: their last lines or those that match, and several jobs as one log."""

import os
import re
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import cycle, takewhile
from queue import Empty, Queue
from typing import NamedTuple, TypeVar

import click

from supervisord_agent_client import Chunk, Client, Event, Invalid, Job, NotFound, OutputExpired
from supervisord_agent_client.protocol.records import Stream
from supervisord_agent_client.text import one_line, plain

from . import phrases
from .printing import print_bytes, tell
from .streaming import Gaps

T = TypeVar("T")

EARLIER_LINES = 10
"""How much to show of a job that was running before the user began to follow along."""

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


class Later(NamedTuple):
    """How to find the jobs that start after the selection was made."""

    events: Iterable[Event]
    """Subscribe to these before selecting the jobs, so that none is missed."""
    passes: Callable[[Job], bool]
    is_endless: bool
    """Whether to wait for more once every job has ended."""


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
    """Several jobs' output as one log. With `name_of`, each line starts with its job's name.

    When following, a thread reads each running job, and one more reads events. They all report
    through one short queue, and only the main thread prints. So lines never mix, and a slow stdout
    slows the readers.
    """

    def __init__(
        self,
        client: Client,
        jobs: Sequence[Job],
        part: Part,
        name_of: Callable[[Job], str] | None,
        later: Later | None = None,
    ) -> None:
        self.gaps = Gaps()
        self._client, self._jobs, self._part, self._name_of = client, jobs, part, name_of
        self._later = later
        self._width = max((len(one_line(name_of(job))) for job in jobs if name_of), default=0)
        self._is_coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        self._colours = defaultdict[str, str](cycle(_COLOURS).__next__)
        self._names: dict[str, str] = {}
        """What the lines of each job that is being read start with."""
        self._calls: Queue[Callable[[], object]] = Queue(maxsize=8)
        self._known = {job.id for job in jobs}
        self._queued: set[str] = set()
        self._readers: dict[str, threading.Thread] = {}
        self._unended = {job.id for job in jobs if later and not job.done}
        """We wait for each one's last event, so as to find every job that started before then."""
        self._services = {
            (job.owner, job.name): job.id for job in jobs if job.is_service and job.name
        }
        """The newest job of each service, by owner and name."""
        self._restart_deadline = 0.0

    def print(self, follow: bool) -> None:
        """With `follow`, it returns once every job has ended and no service has been restarted."""
        # Subscribe before looking at the jobs again, so that no start or restart is missed.
        may_change = follow and any(job.is_service or job.state == "queued" for job in self._jobs)
        events = self._later.events if self._later else None
        subscribes_now = events is None and may_change
        if subscribes_now:
            events = self._client.events()
        for job in self._jobs:
            if job.done or not follow:
                self._print_job(job, self._name(job), self._part, follow=False)
            elif job.state == "queued" and self._client.get(job.id).state == "queued":
                self._queued.add(job.id)  # There may be thousands, so they get no thread yet.
            else:
                self._start_reader(job, whole=job.state == "queued")
        if subscribes_now:  # A service may have been restarted since it was selected.
            for owner, name in list(self._services):
                self._on_change(self._client.for_owner(owner).get(name))
        if events is not None:
            self._spawn(partial(self._watch, events))
        with suppress(Empty):
            while self._expects_more() or time.monotonic() < self._restart_deadline:
                left = max(0, self._restart_deadline - time.monotonic())
                self._calls.get(timeout=None if self._expects_more() else left)()

    def _expects_more(self) -> bool:
        is_endless = self._later is not None and self._later.is_endless
        return is_endless or bool(self._readers or self._queued or self._unended)

    def _name(self, job: Job) -> str:
        """What the job's lines start with. A later job may have the name of one that still runs."""
        if self._name_of is None:
            return ""
        name = one_line(self._name_of(job))
        return job.id if name in self._names.values() else name

    def _prefix(self, name: str, mark: str) -> str:
        self._width = max(self._width, len(name))
        text = f"{name:{self._width}} {mark} "
        return click.style(text, fg=self._colours[name]) if self._is_coloured else text

    def _command(self, job: Job, name: str) -> bytes:
        """Commands are marked `$` and output `|`, so a job cannot print a fake command."""
        lines = [one_line(line) for line in job.command.strip("\n").split("\n")]
        if self._is_coloured:
            lines = [click.style(line, bold=True) for line in lines]
        if job.owner != self._client.owner:
            lines[0] += f"  # {job.owner}"
        continued = "\n" + self._prefix(name, ">")
        return f"{self._prefix(name, '$')}{continued.join(lines)}\n".encode()

    def _print_job(self, job: Job, name: str, part: Part, follow: bool) -> None:
        def note(remark: str) -> None:
            self._on_main(tell, f"job {phrases.label(job)}: {remark}" if self._name_of else remark)

        if self._later and not part.pattern:
            # A log that ends may feed a program, which expects only output on stdout.
            show = partial(print_bytes, to_stderr=not self._later.is_endless)
            self._on_main(show, self._command(job, name))
        try:
            blocks = read_log(self._client, job, part, follow, self.gaps, note)
            if self._name_of:
                blocks = _prefixed(self._prefix(name, "|"), blocks)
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
            if event.job.done:  # Print all of its output before a job that started after its end.
                handled = threading.Event()
                self._on_main(threading.Event.set, handled)
                handled.wait()
                if reader := self._readers.get(event.job.id):
                    reader.join()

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
        elif self._later and job.id not in self._known and self._later.passes(job):
            self._known.add(job.id)
            self._unended.add(job.id)
            if job.state == "queued":
                self._queued.add(job.id)
            else:
                self._start_reader(job, whole=not job.done)
        if job.done:
            self._unended.discard(job.id)

    def _start_reader(self, job: Job, whole: bool, replaces: str = "") -> None:
        self._names.pop(replaces, None)
        name = self._names[job.id] = self._name(job)
        part = self._part._replace(tail=None) if whole else self._part

        def read() -> None:
            if earlier := self._readers.get(replaces):
                earlier.join()
            if replaces:
                self._on_main(tell, f"{job.name} goes on as job {job.id}.")
            self._print_job(job, name, part, follow=True)
            self._on_main(self._on_end, self._client.get(job.id))

        self._readers[job.id] = self._spawn(read)

    def _on_end(self, job: Job) -> None:
        del self._readers[job.id]
        self._names.pop(job.id, None)
        if job.is_service:
            self._restart_deadline = time.monotonic() + _RESTART_TIMEOUT
        if job.done and (job.is_service or self._name_of):
            tell(phrases.named_summary(job))

    def _on_main(self, call: Callable[[T], object], argument: T) -> None:
        if threading.current_thread() is threading.main_thread():
            call(argument)
        else:
            self._calls.put(partial(call, argument))

    def _spawn(self, work: Callable[[], None]) -> threading.Thread:
        def fail(error: Exception) -> None:
            raise error

        def run() -> None:
            try:
                work()
            except Exception as error:
                self._on_main(fail, error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread
