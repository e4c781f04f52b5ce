"""Recording how an attempt ended. A service comes back instead, if `rules/restarts.py` says so.

Its old processes are stopped before the commit that queues the next attempt. So if the daemon dies
in between, the next one finds the same ended attempt, and stops them itself.
"""

import asyncio
import time
from contextlib import suppress

from supervisord_agent.files.formats import ExitRecord
from supervisord_agent.files.tree import Walk
from supervisord_agent.rules import restarts, states
from supervisord_agent.shell import failed_stages
from supervisord_agent.store import lifecycle, queries
from supervisord_agent_client import FailedStage

from ..output import artifacts
from ..output.read import output_size
from ..worker import run_in_steps
from .kill_lost import is_another_home, kill_processes_of, stop_leftovers
from .live_job import LiveJob

_GRACE = 5.0


async def record(live: LiveJob, ending: ExitRecord, this_boot: bool = True) -> None:
    job, folder, files, remark = live.job, live.folder(), None, None
    if ending["why"] == "cancelled":  # It may have had no keeper, or one of an older release.
        ending.setdefault("cancellation", live.cancellation)
    state, reason = states.outcome(job, ending)
    live.note_ending(ending)
    if restarts.is_restarted(job, ending, this_boot):
        # What the attempt left may hold its port.
        survivors = await stop_leftovers([folder], _GRACE) if ending.get("leftover_pids") else []
        if not survivors:
            cause = reason or f"Exit code {ending.get('exit_code')}."
            await _restart(live, cause, ending.get("duration", 0), state == "succeeded")
            return
        remark = _not_restarted(survivors)
    if ending.get("artifacts") and not states.is_retried(job, state):
        files = await artifacts.collect(folder, live.store.run(queries.spec_of, job), ending)
    await live.record("its result", lifecycle.finish, ending, files, remark, await _stages(live))


async def lose(live: LiveJob, this_boot: bool) -> None:
    job, folder, marker, survivors = live.job, live.folder(), None, []
    with suppress(OSError):  # The job's processes can be found without it.
        marker = await asyncio.to_thread(folder.read_marker)
    started_in = marker["home"] if marker else folder.home
    if not this_boot:
        cause = "The machine restarted"
    elif await asyncio.to_thread(is_another_home, started_in, folder):
        cause = f"It started in {started_in}, of which this home is a copy"
    else:
        cause = (
            "Its keeper was killed, alone or with its container, or its folder was deleted "
            "before it started"
        )
        survivors = await asyncio.to_thread(kill_processes_of, folder, marker)
    pid = marker["pid"] if marker else live.pid
    size = await asyncio.to_thread(output_size, folder)
    dropped = await asyncio.to_thread(folder.count_dropped)
    await asyncio.to_thread(folder.tidy)
    if job.restart and not survivors:
        await _restart(live, f"{cause}.", time.time() - live.start_time, ok=False)
        return
    sequel = _not_restarted(survivors) if job.restart else "It will not be run again."
    reason = f"{cause}, so nobody knows how it ended. {sequel}"
    await live.record("its result", lifecycle.lose, reason, pid, size, dropped, await _stages(live))


async def _stages(live: LiveJob) -> list[FailedStage]:
    if "|" not in live.job.command:
        return []
    return await asyncio.to_thread(failed_stages.read, live.folder(), live.job.command)


def _not_restarted(survivors: list[int]) -> str:
    pids = ", ".join(map(str, survivors[:10]))
    return f"It was not restarted, because its processes {pids} could not be killed."


async def _restart(live: LiveJob, cause: str, lasted: float, ok: bool) -> None:
    if oldest := restarts.displaced_attempt(live.job):
        await run_in_steps(iter(Walk(live.folder(oldest).path, delete=True)))
    await live.record("its result", lifecycle.restart_by_policy, cause, lasted, ok)
