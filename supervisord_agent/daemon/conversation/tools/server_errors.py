"""The errors that an owner's servers log, which its model would otherwise have to look for."""

import asyncio
import re
from contextlib import suppress

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Job, SvaError, text
from supervisord_agent_client.protocol.conversation import LoggedError

from ...api.table import Daemon
from ...output.masking import NO_MASK, Mask
from ...output.read import Log, output_size
from ...output.suspects import is_marked, shape_of
from ...supervision.live_job import LiveJob
from .reading import Marks

_MOST_JOBS = 10
_NEW_BYTES = 32 << 10
_OLD_BYTES = 128 << 10
_WIDTH = 300
# An error that has come with this many different names in it is routine.
_MOST_VARIANTS = 3
_EXCEPTION = re.compile(r"[\w.]+(Error|Exception)\b")  # Each edit can bring another.
_NUMBER_OR_ID = re.compile(r"\b(?=\w*\d)\w+")


async def new_errors(
    daemon: Daemon, jobs: list[LiveJob], marks: Marks, masked: bool
) -> list[LoggedError]:
    """One for each server that has any. A task counts as a server if it listens on a port."""
    found = []
    for live in [each for each in jobs if each.is_up and not each.job.needs_input][:_MOST_JOBS]:
        job, folder = live.job, live.folder()
        start = max(marks.position(job), marks.get(key := f"{job.id}/{job.attempt}/errors"))
        with suppress(OSError, SvaError):
            if await asyncio.to_thread(output_size, folder) <= start:
                continue
            if not await _is_server(daemon, job):
                marks.shown.positions[key] = await asyncio.to_thread(output_size, folder)
                continue
            mask = await daemon.supervisor.secrets.of(job.owner, job) if masked else NO_MASK
            lines, marks.shown.positions[key] = await asyncio.to_thread(_look, folder, mask, start)
            if lines:  # The last one, as a traceback ends with its cause.
                name, line = mask.text(job.name or job.id), text.shorten(lines[-1], _WIDTH)
                found.append(LoggedError(name, line, has_others=len(lines) > 1))
    return found


async def _is_server(daemon: Daemon, job: Job) -> bool:
    if job.is_service or job.ready:
        return True
    (view,) = await daemon.views.many([job], measured=True)
    return bool(view.usage and view.usage.ports)


def _look(folder: JobFolder, mask: Mask, start: int) -> tuple[list[str], int]:
    """The errors that are new, and where the look ended."""
    log = Log(folder, mask)
    start = max(start, log.size - _NEW_BYTES)
    block = log.block(start, _NEW_BYTES).whole_lines()
    if not (errors := _errors_in(block.text())):
        return [], block.end
    known: dict[str, set[str]] = {}
    for line in _errors_in(log.block(max(0, start - _OLD_BYTES), min(start, _OLD_BYTES)).text()):
        known.setdefault(shape_of(line := _NUMBER_OR_ID.sub("", line)), set()).add(line)
    new = {}
    for line in errors:
        variants = known.get(shape_of(variant := _NUMBER_OR_ID.sub("", line)), set())
        if variant not in variants and (len(variants) < _MOST_VARIANTS or _EXCEPTION.match(line)):
            new[variant] = line
    return [*new.values()], block.end


def _errors_in(output: str) -> list[str]:
    return [line.strip() for line in output.splitlines() if is_marked(line)]
