"""The requests that change how an unfinished job goes on: pause, resume, priority."""

import asyncio

from msgspec.structs import replace

from supervisord_agent.store import queues
from supervisord_agent.store.writer import Store
from supervisord_agent_client import Invalid, Job
from supervisord_agent_client.protocol import wire

from ..supervision.live_job import LiveJob


async def set_paused(live: LiveJob, paused: bool) -> Job:
    """The keeper decides, since it has the time limit. Its report is stored before it answers."""
    while not (job := live.job).done:
        if job.state == "running" and live.pid is None:
            await asyncio.shield(live.changed)
        elif job.state == "running" and live.keeper_steers:
            if (answer := await live.order("pause", wire.new_token(), paused=paused)) is None:
                continue
            if answer["refusal"]:
                raise Invalid(f"Job {job.id} was not paused: {answer['refusal']}", job.id)
            break
        elif not paused:
            break
        elif job.state == "queued":
            raise Invalid(
                f"Job {job.id} is queued, so it has no process to pause. Pause its queue, lower "
                "its priority, or cancel it.",
                job.id,
            )
        else:
            raise _older_keeper(job, "pause it. Let it finish, or restart it")
    return live.job


def check_first_signal(live: LiveJob) -> None:
    if live.job.state == "running" and live.pid is not None and not live.keeper_steers:
        raise _older_keeper(live.job, "give it a first signal. Signal it, and then cancel it")


def _older_keeper(job: Job, lack: str) -> Invalid:
    return Invalid(f"Job {job.id} runs under an older sva, which cannot {lack}.", job.id)


async def set_priority(store: Store, live: LiveJob, priority: int) -> Job:
    await store.run(queues.set_priority, live.job.id, priority)
    if not live.job.done:  # No event will update the live job.
        live.update(replace(live.job, priority=priority))
    return live.job
