"""Runs a command in a Temporal activity, so that a retry gets the first attempt's result."""

import asyncio
from collections.abc import Sequence
from typing import Unpack

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError

from supervisord_agent_client import AsyncClient, Invalid, Job, KeyConflict, KeySealed, Options

__all__ = ["run_once"]

_HEARTBEAT_SECONDS = 1.0
# The event loop keeps only weak references to tasks, and these can outlive their attempts.
_waits: set[asyncio.Task[Job]] = set()


async def run_once(
    client: AsyncClient, command: str | Sequence[str], **options: Unpack[Options]
) -> Job:
    """Call this in an async activity. It sends heartbeats, and returns the finished job.

    Every attempt must reach the same box, as the same owner. `options` are those of `start`. A
    `key` counts only within the activity: give one to each command if it runs several.
    """
    info = activity.info()
    # Activity ids start again in each run. A run's id is a UUID, so it needs no namespace.
    run_id = info.workflow_run_id or info.activity_run_id
    key = options["key"] = f"temporal/{run_id}/{info.activity_id}/{options.get('key') or ''}"
    wait = asyncio.create_task(_finish(client, command, options))
    _waits.add(wait)
    wait.add_done_callback(_forget)
    try:
        while not wait.done():
            activity.heartbeat(*info.heartbeat_details)
            await asyncio.wait([wait], timeout=_HEARTBEAT_SECONDS)
        return wait.result()
    except (Invalid, KeyConflict, KeySealed) as error:
        raise ApplicationError(str(error), type=type(error).__name__, non_retryable=True) from error
    except asyncio.CancelledError:
        # The seal stops a start that is still on its way.
        if await _is_called_off(info) and (job := await client.pick_up(key, seal=True)):
            await client.cancel(job.id, by="Temporal")
            await client.ack([job.id])
        raise


async def _finish(client: AsyncClient, command: str | Sequence[str], options: Options) -> Job:
    """Acknowledging before Temporal has the result is safe, because the key finds it again."""
    job = await client.run(command, wait=None, **options)
    await client.ack([job.id])
    return job


def _forget(wait: asyncio.Task[Job]) -> None:
    _waits.discard(wait)
    if not wait.cancelled():
        wait.exception()  # Or asyncio would log the error of an attempt that has been given up.


async def _is_called_off(info: activity.Info) -> bool:
    """Temporal also cancels an attempt that has timed out, or whose worker is shutting down."""
    details = activity.cancellation_details()
    if details and details.cancel_requested:
        return True
    if info.workflow_id is None:
        return False
    run = activity.client().get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id)
    return (await run.describe()).status != WorkflowExecutionStatus.RUNNING
