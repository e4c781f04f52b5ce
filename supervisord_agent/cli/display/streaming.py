"""Copying a job's output to our own, as it comes."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from supervisord_agent_client import Chunk, Client, Job, OutputExpired, SvaError
from supervisord_agent_client.records import Stream

from .printing import print_bytes, tell

Show = Callable[[bytes], None]


def noting_gaps(
    chunks: Iterable[Chunk], attempt: int | None, note: Callable[[str], None] = tell
) -> Iterator[Chunk]:
    """Yield the chunks, and tell the user where bytes are missing or a later attempt begins."""
    for chunk in chunks:
        if attempt is not None and chunk.attempt != attempt:
            note(f"attempt {chunk.attempt} starts here.")
            attempt = chunk.attempt
        if chunk.dropped:
            note(f"{chunk.dropped:,} bytes were dropped here, by max_output or a full disk.")
        yield chunk


def stream(client: Client, job: Job, wait: float, show: Show, offset: int = 0) -> Job:
    """Show the output from `offset`. If the returned job is done, all its output was shown."""
    reached: dict[Stream, tuple[int, int]] = {"output": (job.attempt, offset)}
    if job.stderr == "separate":
        reached["stderr"] = (job.attempt, 0)

    def copy(name: Stream, wait: float) -> None:
        attempt, offset = reached[name]
        chunks = client.follow(job.id, offset, name, wait, attempt=attempt)
        for chunk in noting_gaps(chunks, attempt if name == "output" else None):
            if name == "output":
                show(chunk)
            else:
                print_bytes(chunk, to_stderr=True)
            reached[name] = (chunk.attempt, chunk.next_offset)

    def copy_stderr() -> None:
        with suppress(SvaError):  # The main thread gets the same error, and reports it.
            copy("stderr", wait)

    stderr_thread = threading.Thread(target=copy_stderr, daemon=True)
    try:
        if "stderr" in reached:
            stderr_thread.start()
        copy("output", wait)
        if "stderr" in reached:
            stderr_thread.join()
        if not job.done:
            job = client.get(job.id)
            if job.done and wait != math.inf:  # It may have ended after the wait ran out.
                for name in list(reached):
                    copy(name, 0)
    except OutputExpired as error:
        tell(str(error))
        return client.wait(job.id, wait)
    return job
