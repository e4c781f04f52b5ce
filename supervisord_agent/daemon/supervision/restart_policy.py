"""Bringing a service back after an attempt has ended. `rules/restarts.py` says whether to.

The old processes are stopped before the commit that queues the next attempt. So if the daemon dies
in between, the next one finds the same ended attempt, and stops them itself.
"""

import time
from datetime import datetime
from functools import partial

from supervisord_agent.files.formats import ExitRecord
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent.files.tree import Walk
from supervisord_agent.rules import restarts, states
from supervisord_agent.store import lifecycle
from supervisord_agent.store.writer import Store

from ..backoff import persist
from ..steps import run_in_steps
from .kill_lost import stop_leftovers
from .live_job import LiveJob

_GRACE = 5.0


async def clear_the_way(folder: JobFolder, exit_record: ExitRecord) -> list[int]:
    """Stop what the attempt left, which may hold its port. Returns the processes that survived."""
    return await stop_leftovers([folder], _GRACE) if exit_record.get("leftover_pids") else []


def refusal(survivors: list[int]) -> str:
    pids = ", ".join(map(str, survivors[:10]))
    return f"It was not restarted, because its processes {pids} could not be killed."


async def after_exit(store: Store, live: LiveJob, exit_record: ExitRecord) -> None:
    state, reason = states.outcome(live.job, exit_record)
    cause = reason or f"Exit code {exit_record.get('exit_code')}."
    await _queue_again(store, live, cause, exit_record.get("duration", 0), state == "succeeded")


async def after_loss(store: Store, live: LiveJob, cause: str) -> None:
    began = datetime.fromisoformat(live.job.started_at or live.job.created_at)
    await _queue_again(store, live, cause, time.time() - began.timestamp(), ok=False)


async def _queue_again(store: Store, live: LiveJob, cause: str, lasted: float, ok: bool) -> None:
    if oldest := restarts.displaced_attempt(live.job):
        await run_in_steps(iter(Walk(live.folder(oldest).path, delete=True)))
    restart = partial(store.run, lifecycle.restart_by_policy, live.job.id, cause, lasted, ok)
    await persist(restart, "record its result", live.job.id)
