"""When a task has been silent for so long that it may be stuck."""

import asyncio
import math

from supervisord_agent_client import Usage

from ...supervision import usage
from ...supervision.live_job import LiveJob
from ...wait_deadline import Deadline
from .turn import Turn, ends_by_itself

# Each report makes the next wait longer, so a job that is quiet by nature costs few calls.
_GROWTH = 3
_CPU_SAMPLE = 0.3
_BUSY = 5  # Percent of a core.
ENDS_A_WAIT = 20


async def first_silent(
    turn: Turn, jobs: list[LiveJob], least: float, *, once: bool = False, patient: bool = False
) -> tuple[LiveJob | None, float]:
    """A task that has been silent for `least` seconds. If none has, how soon one may have.

    `once` is for waking a model: each task does so once at most, and a server or watcher never.
    A model that is `patient` expects slow work, so a task that computes gets longer.
    """
    tasks = [it for it in jobs if ends_by_itself(it.job) and not (it.job.ready or it.job.paused)]
    if not tasks:
        return None, math.inf
    # A queued job can start at any moment, and any job can begin to print.
    soonest, silent = least, {}
    silences = await asyncio.to_thread(lambda: list(map(usage.silence, tasks)))
    for live, (quiet, has_printed) in zip(tasks, silences, strict=True):
        job = live.job
        told = max(each.silences.get(job.id, 0) for each in (turn.marks.saved, turn.marks.unsaved))
        if job.state != "running" or (once and told >= least):
            continue
        if (left := max(least, 0 if once else _GROWTH * told) - quiet) > 0:
            soonest = min(soonest, left)
        elif has_printed or "|" in job.command:
            silent[live] = has_printed
    uses = await _usage_now([*silent]) if silent else {}
    for live, has_printed in silent.items():
        if (use := uses.get(live.job.id)) and (has_printed or use.held_by):
            is_serving = once and (use.ports or use.watches_files)
            is_working = use.cpu_percent >= _BUSY and use.quiet_seconds < _GROWTH * least
            if not (is_serving or (patient and is_working)):
                return live, 0
    return None, soonest


async def _usage_now(jobs: list[LiveJob]) -> dict[str, Usage]:
    """Measure twice, because each look gives the CPU's use since the one before."""
    await asyncio.to_thread(usage.measure, jobs)
    await asyncio.sleep(_CPU_SAMPLE)
    return await asyncio.to_thread(usage.measure, jobs)


async def falls_silent(turn: Turn, live: LiveJob, deadline: Deadline) -> bool:
    """Wait until it does, or ends."""
    while not (live.job.done or deadline.passed):
        changed = live.changed
        silent, soonest = await first_silent(turn, [live], ENDS_A_WAIT, patient=True)
        if silent:
            return not live.job.done
        await deadline.wait(changed, at_most=soonest)
    return False
