"""One line on the terminal that says how a job is doing while we wait for it."""

import os
import time

from supervisord_agent_client import Client, Job
from supervisord_agent_client.text import one_line

from . import phrases
from .printing import print_bytes

_INTERVAL = 1.0
# With wrapping off, the terminal cuts a long line itself, whatever its characters' widths.
_REDRAW = "\r\x1b[K\x1b[?7l{}\x1b[?7h\r"


def is_visible() -> bool:
    """Whether stderr is a terminal that is not dumb, and this process is in its foreground."""
    try:
        return os.tcgetpgrp(2) == os.getpgrp() and os.environ.get("TERM") != "dumb"
    except OSError:
        return False


def wait(client: Client, job: Job, seconds: float, or_input: bool) -> Job:
    deadline = time.monotonic() + seconds
    try:
        while not (job.done or (or_input and job.needs_input)):
            if (left := deadline - time.monotonic()) <= 0:
                break
            _draw(_describe(job))
            job = client.wait(job.id, min(left, _INTERVAL), or_input=or_input)
    finally:
        _draw("")
    return job


def _describe(job: Job) -> str:
    status = f"{job.name or job.id} {phrases.state(job)} {phrases.took(job)}".rstrip()
    printed = "" if job.needs_input else phrases.last_line(job.tail or "")
    return one_line(" · ".join(filter(None, (status, phrases.note(job), printed)))[:500])


def _draw(line: str) -> None:
    if is_visible():
        print_bytes(_REDRAW.format(line).encode(), to_stderr=True)
