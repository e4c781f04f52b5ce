"""Copying a job's output to our own, as it comes."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from supervisord_agent_client import Chunk, Client, Job, OutputExpired, SvaError
from supervisord_agent_client.protocol.records import TAIL_BYTES, Stream

from .printing import print_bytes, tell

Show = Callable[[bytes], None]


class Gaps:
    """Tells the user where output is missing, and remembers that for the exit code."""

    def __init__(self) -> None:
        self.found = False

    def noting(
        self, chunks: Iterable[Chunk], attempt: int | None, note: Callable[[str], None] = tell
    ) -> Iterator[Chunk]:
        """Yield the chunks. It also says where an attempt after `attempt` begins."""
        for chunk in chunks:
            if attempt is not None and chunk.attempt != attempt:
                note(f"attempt {chunk.attempt} starts here.")
                attempt = chunk.attempt
            if chunk.dropped:
                self.found = True
                note(f"{chunk.dropped:,} bytes were dropped here, by max_output or a full disk.")
            yield chunk


def tail_has_a_gap(client: Client, job: Job) -> bool:
    """Whether the end of the output, which is all that some commands print, is not on disk."""
    try:
        offset = max(0, job.output_bytes - TAIL_BYTES)
        chunks = client.follow(job.id, offset) if job.ok and job.dropped_bytes else ()
        return any(chunk.dropped for chunk in chunks)
    except OutputExpired:
        return True


def stream(
    client: Client, job: Job, wait: float, show: Show, gaps: Gaps, offset: int = 0, *, pace: bool
) -> Job:
    """Show the output from `offset`. If the returned job is done, all that is kept was shown."""
    reached: dict[Stream, tuple[int, int]] = {"output": (job.attempt, offset)}
    if job.stderr == "separate":
        reached["stderr"] = (job.attempt, 0)
    failures: list[Exception] = []

    def copy(name: Stream, wait: float) -> None:
        attempt, offset = reached[name]
        chunks = client.follow(job.id, offset, name, wait, attempt=attempt, pace=pace)
        with closing(chunks):  # After a failure, the job must not go on waiting for us.
            for chunk in gaps.noting(chunks, attempt if name == "output" else None):
                if name == "output":
                    show(chunk)
                else:
                    print_bytes(chunk, to_stderr=True)
                reached[name] = (chunk.attempt, chunk.next_offset)

    def copy_stderr() -> None:
        try:
            copy("stderr", wait)
        except (SvaError, OSError) as error:
            failures.append(error)

    stderr_thread = threading.Thread(target=copy_stderr, daemon=True)
    try:
        if "stderr" in reached:
            stderr_thread.start()
        copy("output", wait)
        if "stderr" in reached:
            stderr_thread.join()
        if failures:
            raise failures[0]
        if not job.done:
            job = client.get(job.id)
            if job.done and wait != math.inf:  # It may have ended after the wait ran out.
                for name in list(reached):
                    copy(name, 0)
    except OutputExpired as error:
        job = client.wait(job.id, wait)
        if job.output_bytes or not job.done or job.attempt > 1 or "stderr" in reached:
            gaps.found = True
            tell(str(error))
    return job
