"""Passing our stdin on to a job."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from supervisord_agent_client import Client, Invalid, Job, SvaError
from supervisord_agent_client.protocol import wire

from ..display.printing import print_bytes, tell
from ..display.streaming import Show


def read_stdin() -> Iterator[bytes]:
    """Read without `sys.stdin`, because Python cannot exit while a thread holds its lock."""
    return iter(lambda: os.read(0, wire.MAX_SEND), b"")


@contextmanager
def feeding(job: Job, feed: Callable[[], None]) -> Iterator[threading.Thread]:
    """Run `feed` on a thread. Warn the user if it fails before the `with` block ends."""
    leaving = threading.Event()

    def run() -> None:
        try:
            feed()
        except Invalid:
            pass  # The job has ended or closed its input, as `head` does.
        except (SvaError, OSError) as error:
            if not leaving.is_set():
                tell(f"input no longer reaches job {job.id}: {error}")

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        leaving.set()


@contextmanager
def stdin_forwarded(client: Client, job: Job) -> Iterator[Show]:
    """Send all of stdin to the job, and then close the job's input."""

    def feed() -> None:
        for data in read_stdin():
            client.send(job.id, data)
        client.send(job.id, eof=True)

    with feeding(job, feed):
        yield print_bytes
