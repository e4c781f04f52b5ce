"""Claude Code's hooks. It wakes its model when an `asyncRewake` hook exits 2, and shows stderr."""

import asyncio
import fcntl
import os
import sys
from pathlib import Path

from supervisord_agent_client import AsyncClient
from supervisord_agent_client.tools import AgentTools, notification

from ..keeper.processes import Process, open_verified

WAKE = 2

# Claude Code shows 10,000 characters, and one more notification must fit after this many.
_FULL = 5_000
# A `job_wait` in progress hears of an ending at the same moment, and takes it within this time.
_FIRST_REFUSAL = 0.5


async def give_bearings(client: AsyncClient, tools: AgentTools) -> int:
    """Remind a new or compacted context of its jobs, if any are unfinished or unread."""
    if await client.list(state=["running", "queued"], limit=1) or await client.inbox():
        jobs = await tools.call("job_list")
        print(f"Your jobs in the sva tools:\n{jobs.structured['message']}")
        if jobs.endings:
            print("Some results are unread. Call job_wait for them.")
    return 0


async def wake_on_news(tools: AgentTools, harness: Process, lock: Path) -> int:
    """Wait until a job ends or asks for input. One hook waits for an owner, and others leave."""
    waiting = os.open(lock, os.O_CREAT | os.O_RDONLY, 0o600)
    try:
        fcntl.flock(waiting, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return 0
    if (pidfd := open_verified(harness.pid, harness.start_ticks)) is None:
        return 0
    delivery = asyncio.create_task(_deliver(tools))
    # Once the harness is gone, its results are for the next one.
    asyncio.get_running_loop().add_reader(pidfd, delivery.cancel)
    await asyncio.wait([delivery])
    asyncio.get_running_loop().remove_reader(pidfd)
    return 0 if delivery.cancelled() else delivery.result()


async def _deliver(tools: AgentTools) -> int:
    while await tools.wait_for_news(or_idle=True):
        await asyncio.sleep(_FIRST_REFUSAL)
        text, endings = "", []
        while len(text) < _FULL and (news := await tools.take_news(limit=1)):
            text += notification(news[0]) + "\n"
            endings += [job.id for job in news if job.done]
        if text:
            sys.stderr.write(text)
            sys.stderr.flush()
            await tools.acknowledge(endings)
            return WAKE
    return 0
