"""Finding out when a service is ready by its own conditions, though no client is asking."""

import asyncio
from functools import partial

import msgspec

from supervisord_agent.store import lifecycle
from supervisord_agent.store.writer import Store
from supervisord_agent_client import Job, SvaError
from supervisord_agent_client.protocol import wire

from .. import troubles
from ..backoff import persist
from . import readiness
from .live_job import LiveJob

_CHECK = "check whether it is ready"
# A service may never become ready, so after this long it is probed less often.
_EAGER_TIME = 60.0
_LAZY_PAUSE = 5.0


def own_conditions(job: Job) -> wire.WaitReady:
    return msgspec.convert({"id": job.id, **job.ready_when}, wire.WaitReady)


async def watch(live: LiveJob, store: Store) -> None:
    """Until the current attempt is ready, or has ended."""
    attempt, op = live.job.attempt, own_conditions(live.job)
    while live.job.attempt == attempt and not (live.job.done or live.job.ready):
        if not live.is_up:  # The log of a service that died while no daemon ran proves nothing.
            await asyncio.shield(live.changed)
            continue
        try:
            why_not = await readiness.wait_ready(live, op, _EAGER_TIME)
            if why_not is not None and live.job.attempt == attempt:
                why_not = await readiness.wait_ready(live, op, None, _LAZY_PAUSE)
        except (SvaError, OSError) as error:
            troubles.report(_CHECK, error, op.id)
            await asyncio.sleep(_LAZY_PAUSE)
            troubles.clear(_CHECK, op.id)
            continue
        if why_not is None and live.is_up:
            note = partial(store.run, lifecycle.note_ready, op.id, attempt)
            await persist(note, "record that it is ready", op.id)
