"""Runs a command in a Temporal activity, so that a retry gets the first attempt's result.

Only the box that took a key knows it. So before a command starts, its key is claimed in Temporal,
and other boxes then refuse it. The claim is a workflow that no worker runs. A heartbeat would not
do: its details belong to the activity's own code, a reset clears them, and local activities have
none.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from hashlib import sha256
from typing import Any, Unpack

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus, WorkflowHandle
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError

from supervisord_agent_client import AsyncClient, Invalid, Job, KeyConflict, KeySealed, Options

__all__ = ["run_once"]

_HEARTBEAT_SECONDS = 1.0
# A claim that nobody closes lasts as long as a box remembers a key.
_CLAIM_LIFETIME = timedelta(days=30)
# The event loop keeps only weak references to tasks, and these can outlive their attempts.
_waits: set[asyncio.Task[Job]] = set()


async def run_once(
    client: AsyncClient, command: str | Sequence[str], **options: Unpack[Options]
) -> Job:
    """Call this in an async activity. It sends heartbeats, and returns the finished job.

    An attempt that reaches another box than the first, or as another owner, fails with a retryable
    error of the type `WrongBox`. `options` are those of `start`. A `key` counts only within the
    activity: give one to each command if it runs several.
    """
    info = activity.info()
    key = options["key"] = f"temporal/{_identity(info)}/{options.get('key') or ''}"
    wait = asyncio.create_task(_finish(client, key, command, options))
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


def _identity(info: activity.Info) -> str:
    """What all attempts of an activity share. A run's id is a UUID, so it needs no namespace."""
    if not info.in_workflow:
        return f"{info.activity_run_id}/{info.activity_id}"
    if info.is_local:  # It gets a new `scheduled_time` if its worker dies.
        return f"{info.workflow_run_id}/{info.activity_id}"
    # A run can use an activity id again, once the first activity with that id has ended.
    return f"{info.workflow_run_id}/{info.activity_id}@{info.scheduled_time:%Y%m%dT%H%M%S.%f}"


async def _finish(
    client: AsyncClient, key: str, command: str | Sequence[str], options: Options
) -> Job:
    """Acknowledging before Temporal has the result is safe, because the key finds it again."""
    claim = await _claim(client, key)
    try:
        job = await client.start(command, **options)
    except (Invalid, KeySealed):
        await _close(claim)
        raise
    if claim:
        with suppress(RPCError):  # An earlier attempt may have closed it.
            await claim.signal("started")
    job = await client.wait(job.id)
    await client.ack([job.id])
    await _close(claim)
    return job


async def _claim(client: AsyncClient, key: str) -> WorkflowHandle[Any, Any] | None:
    """Returns once Temporal has stored the claim. Raises if the command may not run on this box."""
    try:
        temporal = activity.client()
    except RuntimeError:  # A unit test's `ActivityEnvironment` has no server, and never retries.
        return None
    claim = temporal.get_workflow_handle(f"sva-claim-{sha256(key.encode()).hexdigest()}")
    if await client.pick_up(key):
        return claim
    status = await client.status()
    here = f"the owner {client.owner!r} on the box with the store_id {status.store_id}"
    try:
        await temporal.start_workflow(
            "sva-claim",
            id=claim.id,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            memo={"key": key, "holder": here},
            task_queue="sva-claims",
            execution_timeout=_CLAIM_LIFETIME,
            start_delay=_CLAIM_LIFETIME,  # Or its task would stay in a queue that nobody polls.
        )
        return claim
    except WorkflowAlreadyStartedError:
        holder = await (await claim.describe()).memo_value("holder")
    if holder == here:
        # Copies of a home share its store_id. But if the command started, the original has its key.
        events = (await claim.fetch_history()).events
        if not any(
            each.HasField("workflow_execution_signaled_event_attributes") for each in events
        ):
            return claim
        here = "a copy of that box, which does not have the command"
    raise ApplicationError(
        f"The command was not started here, because it could run twice. An earlier attempt gave it "
        f"to {holder}, and this worker reaches {here}. Give every worker the same `owner`, and the "
        "same `host` or `via`. If the first box is gone, reset the workflow to run it anew.",
        type="WrongBox",
    )


async def _close(claim: WorkflowHandle[Any, Any] | None) -> None:
    """A closed claim still counts, for as long as the namespace retains it."""
    if claim:
        with suppress(RPCError):  # It is closed already, or will end by itself.
            await claim.terminate(reason="The command is over.")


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
