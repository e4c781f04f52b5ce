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

    `once` is for waking a model. One silence is worth that, and a server's or watcher's is not.
    A model that is `patient` expects slow work, so a task that computes gets longer.
    """
    soonest = math.inf
    for live in jobs:
        job = live.job
        told = max(each.silences.get(job.id, 0) for each in (turn.marks.saved, turn.marks.unsaved))
        if not ends_by_itself(job) or job.ready or job.paused or (once and told >= least):
            continue
        quiet, has_printed = await asyncio.to_thread(usage.silence, live)
        left = least  # A queued job can start at any moment, and any job can begin to print.
        if job.state == "running" and (has_printed or "|" in job.command):  # It may be held back.
            left = max(least, 0 if once else _GROWTH * told) - quiet
        if left <= 0 and (use := await _usage_now(live)):
            is_serving = once and (use.ports or use.watches_files)
            is_working = patient and use.cpu_percent >= _BUSY and quiet < _GROWTH * least
            if not (is_serving or is_working):
                return live, 0
        soonest = min(soonest, left if left > 0 else least)
    return None, soonest


async def _usage_now(live: LiveJob) -> Usage | None:
    """The first look would give the CPU's use since some earlier one."""
    await asyncio.to_thread(usage.measure, [live])
    await asyncio.sleep(_CPU_SAMPLE)
    return (await asyncio.to_thread(usage.measure, [live])).get(live.job.id)


async def falls_silent(turn: Turn, live: LiveJob, deadline: Deadline) -> bool:
    """Wait until it does, or ends."""
    while not (live.job.done or deadline.passed):
        changed = live.changed
        silent, soonest = await first_silent(turn, [live], ENDS_A_WAIT, patient=True)
        if silent:
            return not live.job.done
        await deadline.wait(changed, at_most=soonest)
    return False
